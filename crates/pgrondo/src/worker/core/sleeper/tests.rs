use std::collections::VecDeque;

use super::Command::*;
use super::*;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

struct Script {
    sleeper: Sleeper,
    now: Duration,
    room: bool,
}

impl Script {
    fn listening() -> Self {
        let mut script = Self {
            sleeper: Sleeper::new(),
            now: SECOND,
            room: true,
        };
        assert_eq!(script.on(Event::Listening), [Claim]);
        script
    }

    fn asleep() -> Self {
        let mut script = Self::listening();
        assert_eq!(script.on(empty()), [FallAsleep]);
        script.settle();
        script
    }

    /// Answers a `FallAsleep`, and the claim after it.
    fn settle(&mut self) {
        assert_eq!(self.on(Event::WillRing(true)), [Claim]);
        assert_eq!(self.on(empty()), []);
        assert!(self.sleeper.is_asleep());
    }

    fn commands(&mut self) -> Vec<Command> {
        std::iter::from_fn(|| self.sleeper.poll(self.now, self.room)).collect()
    }

    fn on(&mut self, event: Event) -> Vec<Command> {
        self.sleeper.handle(self.now, event);
        self.commands()
    }

    /// Moves on to the deadline.
    fn wait(&mut self) -> (Duration, Vec<Command>) {
        let pause = self.sleeper.deadline().expect("a deadline") - self.now;
        self.now += pause;
        (pause, self.commands())
    }

    /// Rings until the sleeper takes the queue for busy.
    fn busy() -> Self {
        let mut script = Self::asleep();
        for _ in 0..STREAK {
            assert_eq!(script.on(Event::Bell), [Claim]);
            assert_eq!(script.on(found(1)), [Claim]);
            assert_eq!(script.on(empty()), []);
            script.now += 2 * MS;
        }
        assert_eq!(script.on(Event::Bell), [Claim]);
        assert_eq!(script.on(found(1)), [WakeUp]);
        script
    }
}

fn empty() -> Event {
    Event::Claimed(Answer::default())
}

fn found(jobs: usize) -> Event {
    Event::Claimed(Answer {
        jobs,
        more: true,
        ..Answer::default()
    })
}

fn held(hold: Hold, wait: Option<Duration>) -> Event {
    Event::Claimed(Answer {
        held: Some(hold),
        wait,
        ..Answer::default()
    })
}

#[test]
fn it_sleeps_only_after_an_empty_claim_under_the_lock_and_then_has_no_deadline() {
    assert_eq!(Script::asleep().sleeper.deadline(), None);
}

#[test]
fn it_takes_no_lock_without_a_listener() {
    let mut script = Script {
        sleeper: Sleeper::new(),
        now: SECOND,
        room: true,
    };
    assert_eq!(script.commands(), [Claim]);
    assert_eq!(script.on(found(1)), [Claim]);
    assert_eq!(script.on(empty()), []);
    assert!(!script.sleeper.is_asleep());
    assert_eq!(script.on(Event::Polled), [Claim]);
}

#[test]
fn after_a_rare_job_it_keeps_the_lock_and_one_empty_claim_puts_it_back_to_sleep() {
    let mut script = Script::asleep();
    for _ in 0..20 {
        script.now += 50 * MS;
        assert_eq!(script.on(Event::Bell), [Claim]);
        assert_eq!(script.on(found(1)), [Claim]);
        assert_eq!(script.on(empty()), []);
        assert!(script.sleeper.is_asleep());
    }
}

#[test]
fn a_job_that_another_worker_won_costs_one_claim_and_nothing_else() {
    let mut script = Script::asleep();
    assert_eq!(script.on(Event::Bell), [Claim]);
    assert_eq!(script.on(empty()), []);
    assert!(script.sleeper.is_asleep());
}

#[test]
fn it_gives_a_winner_time_to_commit_before_it_looks_again() {
    for (claim_takes, pause) in [
        (MS / 10, FIRST_PAUSE),
        (5 * MS, 10 * MS),
        (SECOND, LONGEST_RACE),
    ] {
        let mut script = Script::asleep();
        assert_eq!(script.on(Event::Bell), [Claim]);
        script.now += claim_takes;
        assert_eq!(script.on(found(0)), []);
        assert_eq!(script.wait(), (pause, vec![Claim]));
    }
}

#[test]
fn it_lets_go_of_the_lock_if_bells_come_often_even_though_others_win_the_jobs() {
    let mut script = Script::asleep();
    for _ in 0..STREAK {
        assert_eq!(script.on(Event::Bell), [Claim]);
        assert_eq!(script.on(empty()), []);
    }
    assert_eq!(script.on(Event::Bell), [Claim]);
    assert_eq!(script.on(empty()), [WakeUp]);
}

#[test]
fn a_look_that_saw_work_leaves_the_claim_owed() {
    let mut script = Script::asleep();
    assert_eq!(script.on(Event::Bell), [Claim]);
    script.room = false;
    assert_eq!(script.on(Event::Sighted), [WakeUp]);
    script.room = true;
    assert_eq!(script.commands(), [Claim]);
}

#[test]
fn without_room_it_lets_go_of_the_lock_and_keeps_the_bell() {
    let mut script = Script::asleep();
    script.room = false;
    assert_eq!(script.on(Event::Bell), [WakeUp]);
    script.room = true;
    assert_eq!(script.commands(), [Claim]);
}

#[test]
fn bells_during_a_claim_fold_into_one_more_claim() {
    let mut script = Script::listening();
    for _ in 0..3 {
        assert_eq!(script.on(Event::Bell), []);
    }
    assert_eq!(script.on(empty()), [FallAsleep, Claim]);
    assert!(!script.on(empty()).contains(&Claim));
}

#[test]
fn while_bells_come_often_it_polls_a_few_times_before_it_sleeps_and_never_pauses_long() {
    let mut script = Script::busy();
    for _ in 0..LINGER {
        assert_eq!(script.wait(), (MS, vec![Claim]));
        assert_eq!(script.on(empty()), []);
    }
    assert_eq!(script.wait(), (MS, vec![Claim]));
    assert_eq!(script.on(empty()), [FallAsleep]);
    assert_eq!(script.on(Event::WillRing(false)), [Claim]);
    assert_eq!(script.on(empty()), []);
    assert_eq!(script.wait(), (MS, vec![WillRing]));
}

#[test]
fn a_slow_claim_is_followed_by_a_pause_all_the_same() {
    let mut script = Script::busy();
    script.wait();
    for _ in 0..100 {
        script.now += 3 * MS;
        assert_eq!(script.on(found(8)), []);
        assert_eq!(script.wait(), (GATHER_PER_JOB * 8, vec![Claim]));
    }
}

#[test]
fn under_steady_load_it_never_takes_the_lock_and_gathers_jobs() {
    let mut script = Script::busy();
    script.wait();
    for _ in 0..100 {
        assert_eq!(script.on(found(50)), []);
        assert_eq!(script.wait(), (LONGEST_GATHER, vec![Claim]));
    }
    assert_eq!(script.on(found(PLENTY)), [Claim]);
}

#[test]
fn it_polls_up_to_a_cap_while_a_producer_will_not_ring() {
    let mut script = Script::listening();
    assert_eq!(script.on(empty()), [FallAsleep]);
    let mut pauses = Vec::new();
    for _ in 0..12 {
        assert_eq!(script.on(Event::WillRing(false)), [Claim]);
        assert_eq!(script.on(empty()), []);
        let (pause, commands) = script.wait();
        assert_eq!(commands, [WillRing]);
        pauses.push(pause);
    }
    assert!(pauses.is_sorted());
    assert_eq!((pauses[0], pauses[11]), (FIRST_PAUSE, LONGEST_PAUSE));
    script.settle();
}

#[test]
fn a_locked_ticket_keeps_it_polling() {
    let mut script = Script::asleep();
    assert_eq!(script.on(Event::Polled), [Claim]);
    assert_eq!(script.on(found(0)), []);
    assert_eq!(script.wait(), (FIRST_PAUSE, vec![Claim]));
}

#[test]
fn a_failed_claim_is_owed_again_and_a_reconnect_brings_it_at_once() {
    let mut script = Script::asleep();
    assert_eq!(script.on(Event::Bell), [Claim]);
    assert_eq!(script.on(Event::ClaimFailed), [WakeUp]);
    assert_eq!(script.wait(), (FIRST_RETRY, vec![Claim]));
    assert_eq!(script.on(Event::ClaimFailed), []);
    assert_eq!(script.on(Event::Deaf), []);
    assert_eq!(script.on(Event::Listening), [Claim]);
}

#[test]
fn a_timer_wakes_it() {
    let mut script = Script::asleep();
    script.on(Event::Polled);
    let wait = Some(3600 * SECOND);
    assert_eq!(
        script.on(Event::Claimed(Answer {
            wait,
            ..Answer::default()
        })),
        []
    );
    assert_eq!(script.wait(), (3600 * SECOND, vec![Claim]));
}

#[test]
fn a_paused_queue_holds_no_lock_and_ignores_bells_until_it_changes() {
    let mut script = Script::asleep();
    assert_eq!(script.on(Event::Changed), [Claim]);
    assert_eq!(script.on(held(Hold::Paused, Some(SECOND))), [WakeUp]);
    assert_eq!(script.on(Event::Bell), []);
    assert_eq!(script.sleeper.deadline(), None);
    assert_eq!(script.on(Event::Changed), [Claim]);
}

#[test]
fn a_resume_that_overtakes_the_news_of_the_pause_is_not_lost() {
    let mut script = Script::listening();
    assert_eq!(script.on(Event::Changed), []);
    assert!(script.on(held(Hold::Paused, None)).contains(&Claim));
}

#[test]
fn a_rate_limited_queue_sleeps_until_its_token_whatever_rings() {
    let mut script = Script::asleep();
    script.on(Event::Bell);
    assert_eq!(script.on(held(Hold::RateLimit, Some(SECOND))), [WakeUp]);
    assert_eq!(script.on(Event::Bell), []);
    assert_eq!(script.wait(), (SECOND, vec![Claim]));
}

#[test]
fn dropping_a_queue_resets_its_lock_and_its_pending_bell() {
    let mut script = Script::asleep();
    script.sleeper.handle(script.now, Event::Bell);
    assert_eq!(script.on(Event::Dropped), [WakeUp]);
    assert_eq!(script.on(Event::Bell), []);
    assert_eq!(script.on(Event::Added), [Claim]);
    assert_eq!(script.on(Event::Listening), []);
    assert_eq!(script.on(empty()), [FallAsleep, Claim]);
}

/// One worker, its two connections and some producers, which take turns at random.
#[derive(Default)]
struct World {
    sleeper: Sleeper,
    now: Duration,
    jobs: usize,
    /// For each producer in flight, whether it will ring.
    producers: Vec<bool>,
    listening: bool,
    locks: u32,
    calls: VecDeque<Command>,
    heard: VecDeque<Event>,
    claim_sent: bool,
    answer: Option<Event>,
}

impl World {
    fn step(&mut self, choice: u32, room: bool) {
        match choice {
            0 => self.producers.push(self.locks > 0),
            1 => {
                self.listening = false;
                (self.locks, self.calls, self.heard) = Default::default();
                self.sleeper.handle(self.now, Event::Deaf);
            }
            2 if std::mem::take(&mut self.claim_sent) => self.answer = Some(Event::ClaimFailed),
            3 if !std::mem::replace(&mut self.listening, true) => {
                self.heard.push_back(Event::Listening)
            }
            4 if !self.producers.is_empty() => {
                self.jobs += 1;
                if self.producers.remove(0) && self.listening {
                    self.heard.push_back(Event::Bell);
                }
            }
            5 => self.call(),
            6 if std::mem::take(&mut self.claim_sent) => {
                let (jobs, more) = (self.jobs.min(2), self.jobs > 0);
                self.jobs -= jobs;
                let answer = Answer {
                    jobs,
                    more,
                    full: jobs == 2,
                    ..Answer::default()
                };
                self.answer = Some(Event::Claimed(answer));
            }
            7 => self
                .answer
                .take()
                .into_iter()
                .for_each(|event| self.sleeper.handle(self.now, event)),
            8 => self
                .heard
                .pop_front()
                .into_iter()
                .for_each(|event| self.sleeper.handle(self.now, event)),
            9 => self.now = self.sleeper.deadline().unwrap_or(self.now + MS),
            _ => {}
        }
        while let Some(command) = self.sleeper.poll(self.now, room) {
            match command {
                Claim => self.claim_sent = true,
                call => self.calls.push_back(call),
            }
        }
    }

    fn call(&mut self) {
        match self.calls.pop_front() {
            Some(FallAsleep) => self.locks += 1,
            Some(WillRing) => {}
            Some(_) => return self.locks -= 1,
            None => return,
        }
        assert_eq!(self.locks, 1);
        self.heard
            .push_back(Event::WillRing(!self.producers.contains(&false)));
    }
}

#[test]
fn in_any_interleaving_it_ends_asleep_with_no_job_left() {
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World {
            sleeper: Sleeper::new(),
            ..World::default()
        };
        for _ in 0..random.u32(..200) {
            // Faults and new producers are rarer than the rest.
            let first = if random.u32(..3) == 0 { 0 } else { 3 };
            world.step(random.u32(first..10), random.u32(..8) > 0);
        }
        for choice in (3..10).cycle().take(7 * 60) {
            world.step(choice, true);
        }
        assert_eq!((world.jobs, world.locks), (0, 1), "seed {seed}");
        assert!(world.sleeper.is_asleep(), "seed {seed}");
    }
}
