//! When to claim from one queue, and when to sleep. A pure state machine: events and the time go
//! in, commands come out. It is public so that a model checker can drive it.
//!
//! A worker may sleep only after a claim that found nothing, and that began while it held the
//! queue's `ASLEEP` lock and knew of no producer in flight that will not ring. Every job is then
//! either seen by that claim or rung for.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// The longest pause between polls, while a producer is in flight or a ticket stays locked.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The longest wait to see whether a worker that won a job has really taken it.
const LONGEST_RACE: Duration = Duration::from_millis(50);

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Work comes often when it is found this soon after the last, [`STREAK`] times in a row.
const OFTEN: Duration = Duration::from_millis(10);
const STREAK: u8 = 4;

/// How many empty polls a busy queue gets before the worker sleeps again. They do not back off,
/// since a longer pause would be the tail of the pick-up latency.
const LINGER: u8 = 4;

/// A claim costs about the same for one job as for many. So while jobs trickle in fast, the next
/// claim waits this long for each job that the last one found, and finds more. The wait counts from
/// the answer: on a busy server claims are slow, and without a pause they would starve producers.
const GATHER_PER_JOB: Duration = Duration::from_micros(250);
const LONGEST_GATHER: Duration = Duration::from_millis(8);

/// A claim of this many was worth its cost, so the next does not wait.
const PLENTY: usize = 256;

/// Something that the sleeper must know of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// A new session, which holds no lock, listens to the queue's doorbell.
    Listening,
    /// That session is gone, and its lock with it. None of its answers may follow.
    Deaf,
    /// The doorbell rang.
    Bell,
    /// A poll says that the queue is worth a claim.
    Polled,
    /// The queue was paused, resumed or configured.
    Changed,
    /// The answer to [`Command::FallAsleep`] or [`Command::WillRing`].
    WillRing(bool),
    /// The answer to [`Command::Claim`].
    Claimed(Answer),
    /// A look was made in place of the claim, and saw work, so the claim is still owed. One that
    /// sees none counts as an empty claim.
    Sighted,
    /// The claim failed, or its answer was lost.
    ClaimFailed,
    /// The worker no longer serves the queue. Poll before [`Event::Added`]. No answer of the
    /// listener's may follow until the next [`Event::Listening`].
    Dropped,
    /// The worker serves the queue again.
    Added,
}

/// What a claim said.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Answer {
    /// How many jobs it brought.
    pub jobs: usize,
    /// Whether that is all that was asked for.
    pub full: bool,
    /// Whether the queue showed anything, even if it was locked.
    pub more: bool,
    /// The time until the next timer or token.
    pub wait: Option<Duration>,
    /// Why nothing more may start, unless a bell will tell.
    pub held: Option<Hold>,
}

/// A reason that no bell can lift.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hold {
    /// Until [`Event::Changed`].
    Paused,
    /// Until [`Answer::wait`] has passed.
    RateLimit,
    /// The same, and jobs that were claimed before may not start either.
    BackOff,
}

/// An SQL call to make. All but the claim run on the listener's session, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Command {
    /// `claim`
    Claim,
    /// `fall_asleep`
    FallAsleep,
    /// `will_ring`
    WillRing,
    /// `wake_up`, which has no answer.
    WakeUp,
}

/// Where the listener stands with the `ASLEEP` lock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Lock {
    #[default]
    NoListener,
    Free,
    /// Held or being taken, with a question under way.
    Asking,
    /// Held, but a producer is in flight that will not ring.
    Unsure,
    /// Held, and every producer will ring.
    Sure,
    /// Held for a queue that was dropped.
    Abandoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Claim {
    began: Duration,
    /// Whatever this claim cannot see will ring.
    covered: bool,
    rung: bool,
    /// The queue's settings changed meanwhile, so a hold in the answer may be over.
    outdated: bool,
}

/// The state of one queue. Times count from any fixed origin, on a monotonic clock.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Sleeper {
    dropped: bool,
    paused: bool,
    /// A claim is owed. Any number of bells fold into this.
    pending: bool,
    rung: bool,
    /// The lock is wanted.
    drowsy: bool,
    lock: Lock,
    claim: Option<Claim>,
    poll_at: Option<Duration>,
    due_at: Option<Duration>,
    not_before: Option<Duration>,
    /// Work that is found by then continues the streak.
    streak_until: Duration,
    streak: u8,
    misses: u8,
    failures: u8,
}

impl Sleeper {
    /// A queue that is owed its first claim.
    pub fn new() -> Self {
        Self {
            pending: true,
            ..Self::default()
        }
    }

    /// Takes in an event. Call [`Self::poll`] afterwards.
    pub fn handle(&mut self, now: Duration, event: Event) {
        match event {
            Event::Added if self.dropped => (self.dropped, self.pending) = (false, true),
            Event::Claimed(_) | Event::Sighted | Event::ClaimFailed if self.dropped => {
                self.claim = None;
            }
            Event::Added => {}
            _ if self.dropped => {}
            Event::Listening => {
                self.lose_lock(Lock::Free);
                // Bells and control messages went unheard until now.
                self.look_again();
            }
            Event::Deaf => self.lose_lock(Lock::NoListener),
            Event::Bell if self.paused => {}
            Event::Bell => (self.pending, self.rung) = (true, true),
            Event::Polled => self.pending = true,
            Event::Changed => self.look_again(),
            Event::WillRing(sure) if self.lock == Lock::Asking => {
                self.lock = if sure { Lock::Sure } else { Lock::Unsure };
                self.pending |= self.drowsy;
            }
            Event::WillRing(_) => {}
            Event::Claimed(answer) => self.claimed(now, answer),
            Event::Sighted => {
                self.rung |= self.claim.take().is_some_and(|claim| claim.rung);
                (self.pending, self.paused) = (true, false);
            }
            Event::ClaimFailed => {
                self.claim = None;
                self.hold_until(now + doubled(FIRST_RETRY, self.failures, LONGEST_RETRY));
                self.failures = self.failures.saturating_add(1).min(8);
            }
            Event::Dropped => {
                let held = !matches!(self.lock, Lock::NoListener | Lock::Free);
                self.lose_lock(Lock::NoListener);
                *self = Self {
                    dropped: true,
                    lock: if held { Lock::Abandoned } else { self.lock },
                    claim: self.claim,
                    ..Self::default()
                };
            }
        }
    }

    fn lose_lock(&mut self, lock: Lock) {
        (self.lock, self.drowsy) = (lock, false);
        if let Some(claim) = &mut self.claim {
            claim.covered = false;
        }
    }

    fn look_again(&mut self) {
        (self.pending, self.not_before) = (true, None);
        if let Some(claim) = &mut self.claim {
            claim.outdated = true;
        }
    }

    fn hold_until(&mut self, time: Duration) {
        (self.pending, self.drowsy, self.not_before) = (true, false, Some(time));
    }

    fn claimed(&mut self, now: Duration, answer: Answer) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        self.due_at = answer.wait.map(|wait| now + wait.max(FIRST_PAUSE));
        (self.failures, self.paused) = (0, false);
        match answer.held.filter(|_| !claim.outdated) {
            Some(Hold::Paused) => {
                (self.paused, self.drowsy, self.due_at) = (true, false, None);
                (self.pending, self.rung) = (false, false);
            }
            Some(Hold::RateLimit | Hold::BackOff) => {
                let next_token = self.due_at.take().unwrap_or(now + LONGEST_PAUSE);
                self.hold_until(next_token);
            }
            // A worker that lost the job to another was woken all the same.
            None if answer.jobs > 0 || claim.rung => self.found_work(now, claim, answer),
            None => self.found_nothing(now, claim, answer),
        }
    }

    fn found_work(&mut self, now: Duration, claim: Claim, answer: Answer) {
        let continues = claim.began < self.streak_until;
        self.streak = if continues {
            STREAK.min(self.streak + 1)
        } else {
            0
        };
        self.streak_until = now + OFTEN;
        (self.misses, self.drowsy) = (0, false);
        if answer.full || answer.jobs >= PLENTY {
            self.pending = true;
        } else if self.streak == STREAK {
            let at = now + (GATHER_PER_JOB * answer.jobs as u32).clamp(FIRST_PAUSE, LONGEST_GATHER);
            (self.poll_at, self.streak_until) = (Some(at), at + OFTEN);
        } else if answer.jobs == 0 {
            // Work is rare, so it keeps the lock, and this claim may be all that the bell costs.
            self.found_nothing(now, claim, answer);
            // The winner may not have committed. Its claim is as slow as ours was in the crowd.
            let winner = (now.saturating_sub(claim.began) * 2).min(LONGEST_RACE);
            self.poll_at = self.poll_at.map(|at| at.max(now + winner));
        } else {
            // It sleeps again after an empty claim. If it lacks the lock, the answer brings that.
            self.drowsy = true;
            self.pending |= !matches!(self.lock, Lock::Free | Lock::Asking);
        }
    }

    fn found_nothing(&mut self, now: Duration, claim: Claim, answer: Answer) {
        if !self.drowsy && self.streak == STREAK && self.misses < LINGER {
            self.misses += 1;
            self.poll_at = Some(now + FIRST_PAUSE);
            return;
        }
        if !std::mem::replace(&mut self.drowsy, true) {
            self.misses = 0;
        }
        let polls = match self.lock {
            Lock::NoListener | Lock::Abandoned => answer.more,
            // The lock's answer brings the next claim.
            Lock::Free | Lock::Asking => false,
            Lock::Unsure => true,
            Lock::Sure => answer.more || !claim.covered,
        };
        if polls {
            self.poll_at = Some(now + doubled(FIRST_PAUSE, self.misses, LONGEST_PAUSE));
            self.misses = self.misses.saturating_add(1).min(8);
        } else {
            self.misses = 0;
        }
    }

    /// Whether [`Self::poll`] would come to a claim if it were given room.
    pub fn wants_claim(&self, now: Duration) -> bool {
        let passed = |time: Option<Duration>| time.is_some_and(|time| time <= now);
        let polls = passed(self.poll_at) && !self.asks_first();
        (self.pending || polls || passed(self.due_at))
            && self.claim.is_none()
            && self.not_before.is_none_or(|time| time <= now)
    }

    fn asks_first(&self) -> bool {
        self.lock == Lock::Unsure && self.drowsy
    }

    /// The next call to make, if any. `room` says whether the worker can take jobs.
    pub fn poll(&mut self, now: Duration, room: bool) -> Option<Command> {
        self.not_before.take_if(|time| *time <= now);
        self.pending |= self.due_at.take_if(|time| *time <= now).is_some();
        if self.poll_at.take_if(|time| *time <= now).is_some() {
            if self.asks_first() {
                self.lock = Lock::Asking;
                return Some(Command::WillRing);
            }
            self.pending = true;
        }
        let claims = room && self.wants_claim(now);
        if self.rung && !claims && self.claim.is_none() {
            // The bell will be served when there is room. Until then nobody need ring.
            self.drowsy = false;
        }
        if let Some(command) = self.move_lock() {
            return Some(command);
        }
        if !claims {
            return None;
        }
        // Cleared before the claim, since a bell during it may be for a job that it cannot see.
        (self.pending, self.poll_at) = (false, None);
        self.claim = Some(Claim {
            began: now,
            covered: self.lock == Lock::Sure,
            rung: std::mem::take(&mut self.rung),
            outdated: false,
        });
        Some(Command::Claim)
    }

    fn move_lock(&mut self) -> Option<Command> {
        let (lock, command) = match self.lock {
            Lock::Abandoned => (Lock::NoListener, Command::WakeUp),
            Lock::Sure | Lock::Unsure if !self.drowsy => (Lock::Free, Command::WakeUp),
            Lock::Free if self.drowsy => (Lock::Asking, Command::FallAsleep),
            _ => return None,
        };
        self.lock = lock;
        Some(command)
    }

    /// When to poll again if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        [self.poll_at, self.due_at, self.not_before]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether only a bell or a timer will bring another claim.
    pub fn is_asleep(&self) -> bool {
        self.lock == Lock::Sure
            && self.drowsy
            && !self.pending
            && self.claim.is_none()
            && self.poll_at.is_none()
    }

    /// Whether it has run out of work, and no bell has rung since.
    pub fn is_dozing(&self) -> bool {
        self.drowsy && !self.rung
    }

    /// Whether the last claim failed.
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Whether the last claim found the queue paused.
    pub fn is_paused(&self) -> bool {
        self.paused
    }
}

fn doubled(first: Duration, times: u8, longest: Duration) -> Duration {
    longest.min(first * (1 << times))
}

#[cfg(test)]
mod tests;
