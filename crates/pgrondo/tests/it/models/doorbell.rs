//! The worker's real `Sleeper`, against the steps of `03_doorbell.sql` taken one lock at a time.

use std::collections::VecDeque;
use std::time::Duration;

use pgrondo::worker::sleeper::{Answer, Command, Event, Sleeper};
use stateright::{Checker, HasDiscoveries, Model, Property};

const NO_LOST_WAKE_UP: &str = "no wake-up is lost";

// The clock has two readings, so any wait may end between any two steps, and states repeat.
const NOW: Duration = Duration::ZERO;
const MUCH_LATER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protection {
    ProducerHoldsSilent,
    ProducerTestsAgain,
    WorkerLocksBeforeItTests,
    ReconnectIsReported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Producer {
    Inserted,
    FoundNobodyAsleep,
    TookSilent,
    Quiet,
    Ringing { holds_silent: bool },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Call {
    TakeAsleep,
    TestSilent { is_heeded: bool },
    LetGo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Link {
    #[default]
    Listening,
    Down,
    QueueDropped,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Worker {
    sleeper: Sleeper,
    link: Link,
    calls: VecDeque<Call>,
    asleep_locks: u8,
    claiming: bool,
    // On their way back, in any order.
    bell: bool,
    will_ring: Option<bool>,
    claimed: Option<Event>,
}

impl Worker {
    /// Nothing that is under way will bring it to another claim.
    fn is_still(&self) -> bool {
        self.calls.is_empty()
            && !(self.claiming || self.bell || self.will_ring.is_some() || self.claimed.is_some())
            && self.sleeper.deadline().is_none()
    }

    fn stop_listening(&mut self, link: Link) {
        (self.link, self.bell, self.will_ring) = (link, false, None);
        for call in &mut self.calls {
            if let Call::TestSilent { is_heeded } = call {
                *is_heeded = false;
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    ready: u8,
    producers: Vec<Producer>,
    workers: Vec<Worker>,
    mishaps: u8,
    waits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Produce(usize),
    /// Another session's probe holds a lock just then, so the producer rings.
    Collide(usize),
    RollBack(usize),
    Work(usize, Step),
    Suffer(usize, Mishap),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    RunCall,
    RunClaim,
    /// One call for many queues stands in for the claim, and takes no job.
    RunLook,
    HearBell,
    HearWillRing,
    HearClaim,
    EndWait,
    Listen,
    AddQueue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Disconnect,
    DropQueue,
    FailClaim,
}

#[derive(Clone, Copy, Debug)]
struct Doorbell {
    workers: usize,
    producers: usize,
    mishaps: u8,
    /// How many of the sleepers' pauses may end, in all.
    waits: u8,
    /// Whether the workers have just been through a streak of work, and so linger.
    busy: bool,
    without: Option<Protection>,
}

impl Doorbell {
    fn lacks(&self, protection: Protection) -> bool {
        self.without == Some(protection)
    }

    fn tell(&self, worker: &mut Worker, event: Event) {
        worker.sleeper.handle(NOW, event);
        self.obey(worker, NOW);
    }

    fn obey(&self, worker: &mut Worker, now: Duration) {
        let test = Call::TestSilent { is_heeded: true };
        while let Some(command) = worker.sleeper.poll(now, true) {
            match command {
                Command::Claim => worker.claiming = true,
                Command::FallAsleep if self.lacks(Protection::WorkerLocksBeforeItTests) => {
                    worker.calls.extend([test, Call::TakeAsleep]);
                }
                Command::FallAsleep => worker.calls.extend([Call::TakeAsleep, test]),
                Command::WillRing => worker.calls.push_back(test),
                Command::WakeUp => worker.calls.push_back(Call::LetGo),
            }
        }
    }

    fn produce(&self, state: &mut State, producer: Producer) -> Option<Producer> {
        let is_anyone_asleep = state.workers.iter().any(|worker| worker.asleep_locks > 0);
        Some(match producer {
            Producer::Inserted if is_anyone_asleep => Producer::Ringing {
                holds_silent: false,
            },
            Producer::Inserted => Producer::FoundNobodyAsleep,
            Producer::FoundNobodyAsleep => Producer::TookSilent,
            Producer::TookSilent
                if is_anyone_asleep && !self.lacks(Protection::ProducerTestsAgain) =>
            {
                Producer::Ringing { holds_silent: true }
            }
            Producer::TookSilent => Producer::Quiet,
            Producer::Quiet | Producer::Ringing { .. } => {
                state.ready += 1;
                for worker in &mut state.workers {
                    worker.bell |= producer != Producer::Quiet && worker.link == Link::Listening;
                }
                Producer::Ended
            }
            Producer::Ended => return None,
        })
    }

    fn is_silent_free(&self, state: &State) -> bool {
        let holds = |producer: &Producer| match *producer {
            Producer::TookSilent | Producer::Quiet => true,
            Producer::Ringing { holds_silent } => holds_silent,
            _ => false,
        };
        self.lacks(Protection::ProducerHoldsSilent) || !state.producers.iter().any(holds)
    }

    fn work(&self, state: &mut State, index: usize, step: Step) -> Option<()> {
        let is_silent_free = self.is_silent_free(state);
        let worker = &mut state.workers[index];
        match step {
            Step::RunCall => match worker.calls.pop_front()? {
                Call::TakeAsleep => worker.asleep_locks += 1,
                Call::TestSilent { is_heeded } => {
                    worker.will_ring = is_heeded.then_some(is_silent_free);
                }
                Call::LetGo => worker.asleep_locks = worker.asleep_locks.saturating_sub(1),
            },
            Step::RunClaim => {
                std::mem::take(&mut worker.claiming).then_some(())?;
                worker.claimed = Some(Event::Claimed(found(
                    std::mem::take(&mut state.ready).into(),
                )));
            }
            // One that sees nothing is an empty claim.
            Step::RunLook => {
                (std::mem::take(&mut worker.claiming) && state.ready > 0).then_some(())?;
                worker.claimed = Some(Event::Sighted);
            }
            Step::HearBell => {
                std::mem::take(&mut worker.bell).then_some(())?;
                self.tell(worker, Event::Bell);
            }
            Step::HearWillRing => {
                let is_sure = worker.will_ring.take()?;
                self.tell(worker, Event::WillRing(is_sure));
            }
            Step::HearClaim => {
                let answer = worker.claimed.take()?;
                self.tell(worker, answer);
            }
            Step::EndWait => {
                worker.sleeper.deadline()?;
                state.waits = state.waits.checked_sub(1)?;
                self.obey(worker, MUCH_LATER);
            }
            Step::Listen if worker.link == Link::Down && worker.calls.is_empty() => {
                worker.link = Link::Listening;
                if !self.lacks(Protection::ReconnectIsReported) {
                    self.tell(worker, Event::Listening);
                }
            }
            Step::AddQueue if worker.link == Link::QueueDropped => {
                worker.link = Link::Down;
                self.tell(worker, Event::Added);
            }
            Step::Listen | Step::AddQueue => return None,
        }
        Some(())
    }

    fn suffer(&self, worker: &mut Worker, mishap: Mishap) -> Option<()> {
        match mishap {
            Mishap::Disconnect if worker.link == Link::Listening => {
                worker.stop_listening(Link::Down);
                worker.calls.clear();
                worker.asleep_locks = 0;
                self.tell(worker, Event::Deaf);
            }
            Mishap::DropQueue if worker.link != Link::QueueDropped => {
                worker.stop_listening(Link::QueueDropped);
                self.tell(worker, Event::Dropped);
            }
            Mishap::FailClaim if worker.claiming => {
                worker.claiming = false;
                self.tell(worker, Event::ClaimFailed);
            }
            _ => return None,
        }
        Some(())
    }
}

fn found(jobs: usize) -> Answer {
    Answer {
        jobs,
        more: jobs > 0,
        ..Answer::default()
    }
}

impl Model for Doorbell {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut worker = Worker {
            sleeper: Sleeper::new(),
            ..Worker::default()
        };
        self.tell(&mut worker, Event::Listening);
        let full = Answer {
            full: true,
            ..found(1)
        };
        for _ in 0..if self.busy { 5 } else { 0 } {
            self.tell(&mut worker, Event::Claimed(full));
        }
        vec![State {
            ready: 0,
            producers: vec![Producer::Inserted; self.producers],
            workers: vec![worker; self.workers],
            mishaps: self.mishaps,
            waits: self.waits,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use {Mishap::*, Step::*};
        for i in (0..self.producers).filter(|&i| state.producers[i] != Producer::Ended) {
            actions.extend([Action::Produce(i), Action::RollBack(i)]);
            if state.producers[i] == Producer::FoundNobodyAsleep {
                actions.push(Action::Collide(i));
            }
        }
        for (i, worker) in state.workers.iter().enumerate() {
            let steps = [
                (RunCall, !worker.calls.is_empty()),
                (RunClaim, worker.claiming),
                (RunLook, worker.claiming),
                (HearBell, worker.bell),
                (HearWillRing, worker.will_ring.is_some()),
                (HearClaim, worker.claimed.is_some()),
                (EndWait, worker.sleeper.deadline().is_some()),
                (Listen, worker.link == Link::Down),
                (AddQueue, worker.link == Link::QueueDropped),
            ];
            let possible = steps.into_iter().filter(|(_, can)| *can);
            actions.extend(possible.map(|(step, _)| Action::Work(i, step)));
            if state.mishaps > 0 {
                actions.extend([Disconnect, DropQueue, FailClaim].map(|m| Action::Suffer(i, m)));
            }
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Produce(i) => {
                state.producers[i] = self.produce(&mut state, last.producers[i])?;
            }
            Action::Collide(i) => {
                state.producers[i] = Producer::Ringing {
                    holds_silent: false,
                };
            }
            Action::RollBack(i) => state.producers[i] = Producer::Ended,
            Action::Work(i, step) => self.work(&mut state, i, step)?,
            Action::Suffer(i, mishap) => {
                state.mishaps -= 1;
                self.suffer(&mut state.workers[i], mishap)?;
            }
        }
        // Producers are alike, so their order makes no new state.
        state.producers.sort();
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NO_LOST_WAKE_UP, |_, state: &State| {
                let sleeps = |worker: &Worker| worker.link == Link::Listening && worker.is_still();
                state.ready == 0 || !state.workers.iter().any(sleeps)
            }),
            Property::always("only a sleeper makes others ring", |_, state: &State| {
                let mut still = state.workers.iter().filter(|worker| worker.is_still());
                still.all(|worker| worker.asleep_locks == u8::from(worker.sleeper.is_asleep()))
            }),
            Property::sometimes("a bell wakes a sleeper", |_, state: &State| {
                (state.workers.iter()).any(|worker| worker.bell && worker.sleeper.is_asleep())
            }),
        ]
    }
}

#[test]
fn no_interleaving_loses_a_wake_up() {
    let deeper = std::env::var("PGRONDO_MODEL_DEEPER").map_or(0, |more| more.parse().unwrap());
    for (workers, producers, mishaps, waits, busy) in [
        (1, 2, 2, 2, false),
        (1, 2, 1, 6, true),
        (2, 2, 0, 0, false),
        (2, 1, 1, 0, false),
    ] {
        let model = Doorbell {
            workers,
            producers,
            mishaps: mishaps + deeper,
            waits,
            busy,
            without: None,
        };
        let checker = model.checker().threads(2).spawn_bfs().join();
        println!("{model:?}: {} states", checker.unique_state_count());
        checker.assert_properties();
    }
}

#[test]
fn a_wake_up_is_lost_without_each_protection() {
    for protection in [
        Protection::ProducerHoldsSilent,
        Protection::ProducerTestsAgain,
        Protection::WorkerLocksBeforeItTests,
        Protection::ReconnectIsReported,
    ] {
        let model = Doorbell {
            workers: 1,
            producers: 2,
            mishaps: 1,
            waits: 1,
            busy: false,
            without: Some(protection),
        };
        let until_lost = HasDiscoveries::AnyOf([NO_LOST_WAKE_UP].into());
        let checker = model.checker().finish_when(until_lost).spawn_bfs().join();
        assert!(
            checker.discovery(NO_LOST_WAKE_UP).is_some(),
            "{protection:?}"
        );
    }
}
