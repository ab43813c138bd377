//! The supervisor's decisions: events and the time go in, commands come out, and nothing here
//! does I/O or reads a clock.
//!
//! A child that is not running sits in exactly one of three queues:
//!
//! | queue | waits for | cost per turn |
//! |---|---|---|
//! | start | nothing; one child starts per turn, so events are served between starts | O(1) |
//! | state | its pool's gate to open | none until the gate changes |
//! | time | its back-off, in deadline order; the head gives the loop's sleep | O(1) until one is due |
//!
//! The deadlines of running children and of pools share the time queue. They are lazy: each owner
//! has one alarm, which only ever moves earlier, and looks at all of its deadlines when it rings.

mod ahead;
mod child;
mod dispatch;
mod launch;
mod message;
mod pace;
mod pool;
#[cfg(test)]
mod tests;
mod twins;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use child::Children;
pub use child::{ChildId, Phase};
pub use message::{Answer, Blame, Command, Event, Job, JobId, Place, Verdict};
use pool::Pool;
pub use pool::{Policy, PoolId};

/// How long the supervisor has run.
pub type Time = Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Alarm {
    Child(ChildId),
    Pool(PoolId),
}

/// The safeguards that the model checker takes out, to show that it would notice their loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Protection {
    Generations,
    Backoff,
    VerdictAfterExit,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    now: Time,
    pools: Vec<Pool>,
    children: Children,
    start_queue: VecDeque<ChildId>,
    time_queue: BTreeSet<(Time, Alarm)>,
    commands: VecDeque<Command>,
    /// For each job that has a twin, the ids that it would show to a child and that others show too.
    shared_ids: BTreeMap<JobId, BTreeSet<i64>>,
    #[cfg(test)]
    without: Option<Protection>,
}

impl State {
    /// Adds a pool with its gate shut.
    pub fn add_pool(&mut self, policy: Policy) -> PoolId {
        self.pools.push(Pool::new(policy));
        let pool = self.pools.len() - 1;
        self.settle(pool);
        pool
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.now = now;
        let Some(pool) = self.pool_of(&event) else {
            return;
        };
        match event {
            Event::Job { job, .. } => self.accept(pool, job),
            Event::Stop {
                job,
                at,
                reason,
                deadline,
            } => self.stop(job, at, reason, deadline),
            Event::Hello {
                child,
                concurrency,
                ahead,
                shares_clock,
                announces_starts,
            } => {
                self.children[child].announces_starts = shares_clock && announces_starts;
                self.attach(child, concurrency, ahead, shares_clock);
            }
            Event::Started { child, job } => self.note_start(child, job),
            Event::Retire { child } => self.replace_now(child),
            Event::Recall { child } => self.recall(child),
            Event::SocketDrained { child } => self.take_back(child),
            Event::Answer { child, job, answer } => self.answered(child, job, answer),
            Event::HungUp { child } => self.hung_up(child),
            Event::Kill { child, failure } => self.kill(child, failure),
            Event::Exited { child, blame } => self.exited(child, blame),
            Event::Recycle { child } => self.mark_stale(child),
            Event::Gate { open, .. } => self.set_gate(pool, open),
            Event::Reload { policy, .. } => self.reload(pool, policy),
            Event::Close { .. } => self.close_pool(pool),
        }
        self.settle(pool);
    }

    /// Serves the deadlines that have passed, and starts at most one child.
    pub fn turn(&mut self, now: Time) {
        self.now = now;
        while let Some(&(_, alarm)) = self.time_queue.first().filter(|(at, _)| *at <= now) {
            self.time_queue.pop_first();
            let pool = match alarm {
                Alarm::Child(child) => {
                    self.children[child].alarm = None;
                    let pool = self.children[child].pool;
                    self.review_child(child);
                    pool
                }
                Alarm::Pool(pool) => {
                    self.pools[pool].alarm = None;
                    self.review_pending(pool);
                    pool
                }
            };
            self.settle(pool);
        }
        if let Some(child) = self.start_queue.pop_front() {
            self.start(child);
            self.settle(self.children[child].pool);
        }
    }

    /// When the next turn is due, if no event comes first.
    pub fn next_turn(&self) -> Option<Time> {
        if self.start_queue.is_empty() {
            self.time_queue.first().map(|(at, _)| *at)
        } else {
            Some(self.now)
        }
    }

    pub fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    /// Whether the pool was closed, and has no child left.
    pub fn has_ended(&self, pool: PoolId) -> bool {
        self.pools[pool].closed && self.pools[pool].children.is_empty()
    }

    /// How many of the pool's jobs have no verdict yet.
    pub fn jobs_in(&self, pool: PoolId) -> usize {
        self.pools[pool].held
    }

    /// Whether the job was taken back from the child, which has yet to answer it.
    pub fn was_taken_back(&self, child: ChildId, job: JobId) -> bool {
        let taken_back = &self.children[child].taken_back;
        taken_back.contains(&job)
    }

    /// Each child of the pool, with the jobs that it has started.
    pub fn children_of(&self, pool: PoolId) -> impl Iterator<Item = (ChildId, Phase, Vec<JobId>)> {
        self.pools[pool].children.iter().map(|&id| {
            let child = &self.children[id];
            let jobs = child.started().map(|held| held.job.id).collect();
            (id, child.phase, jobs)
        })
    }

    /// None for a late event about a dead child, whose slot may have a new occupant.
    fn pool_of(&self, event: &Event) -> Option<PoolId> {
        match event.place() {
            Place::Pool(pool) => Some(pool),
            Place::Child(child) => {
                let (occupant, pool) = self.children.occupant_of(child)?;
                (occupant == child || !self.has(Protection::Generations)).then_some(pool)
            }
        }
    }

    /// Restores what holds between events: jobs are placed, the pool has its size, and the worker
    /// knows how many jobs to bring.
    fn settle(&mut self, pool: PoolId) {
        self.dispatch(pool);
        self.replace_next(pool);
        self.grow(pool);
        let slots = self.pools[pool].wanted_slots();
        if std::mem::replace(&mut self.pools[pool].slots, slots) != slots {
            self.commands.push_back(Command::Slots { pool, slots });
        }
        self.watch_pending(pool);
    }

    fn arm(&mut self, alarm: Alarm, at: Time) {
        let set_for = match alarm {
            Alarm::Child(child) => &mut self.children[child].alarm,
            Alarm::Pool(pool) => &mut self.pools[pool].alarm,
        };
        if set_for.is_none_or(|old| at < old) {
            if let Some(old) = set_for.replace(at) {
                self.time_queue.remove(&(old, alarm));
            }
            self.time_queue.insert((at, alarm));
        }
    }

    fn disarm(&mut self, child: ChildId) {
        if let Some(at) = self.children[child].alarm.take() {
            self.time_queue.remove(&(at, Alarm::Child(child)));
        }
    }

    #[cfg(test)]
    fn has(&self, protection: Protection) -> bool {
        self.without != Some(protection)
    }

    #[cfg(not(test))]
    fn has(&self, _: Protection) -> bool {
        true
    }
}
