//! Children, and the table of slots that holds them.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use pgrondo::worker::executor::StopState;

use super::{Job, JobId, PoolId, Time, Verdict};

/// A slot is reused; its generation never is. Older children sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId {
    pub(super) generation: u64,
    pub(super) slot: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// In the start queue.
    Due,
    /// In the state queue.
    Gated,
    /// In the time queue.
    BackingOff,
    /// Launched, and yet to say hello.
    Starting,
    Serving,
    /// Finishing its jobs, and given no more.
    Retiring,
    /// Expected to exit by the given time.
    Leaving {
        kill_at: Time,
        failure: bool,
    },
    Killed {
        failure: bool,
    },
}

impl Phase {
    pub(super) fn is_queued(self) -> bool {
        matches!(self, Self::Due | Self::Gated | Self::BackingOff)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// Counts towards the pool's size, and is started again if it dies.
    Member,
    /// Near its quota of jobs, which it serves out while its successor starts.
    NearQuota,
    /// Has a successor, or needs none.
    Relieved,
}

/// Which of its pool's lists of takers a child is on, and under what load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Listing {
    Free(usize),
    Ahead(usize),
    /// It takes nothing, and has this many places empty.
    Blocked(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Held {
    pub job: Job,
    /// Its place in the order of arrival.
    pub serial: u64,
    /// When it started, or else when it came to where it waits.
    pub since: Time,
    pub stop: StopState<Time>,
    pub recalled: bool,
    /// The latest start that it was sent with, until the child announces that it has started.
    pub start_by: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Child {
    pub pool: PoolId,
    pub phase: Phase,
    pub role: Role,
    pub alarm: Option<Time>,
    pub listing: Option<Listing>,
    /// Failures in a row of the children that came before it in this line.
    pub failures: u32,
    pub launched_at: Time,
    /// When it last attached, started a job or answered one.
    pub active_at: Time,
    /// Zero until it has said hello.
    pub concurrency: usize,
    pub takes_ahead: bool,
    pub shares_clock: bool,
    pub announces_starts: bool,
    pub takes_twins: bool,
    pub stale: bool,
    pub sent: u64,
    /// In the order sent. The first `concurrency` have started.
    pub jobs: VecDeque<Held>,
    /// Jobs that were taken back unasked. It gets no other until it has answered these, since one
    /// of them could come again, and its two answers could not be told apart.
    pub taken_back: VecDeque<JobId>,
    /// A stopped job, whose retry must wait until the child's subprocesses are dead.
    pub owed: Option<(JobId, Verdict)>,
}

impl Child {
    /// Whether it takes orders, and its answers are read.
    pub fn is_heard(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Retiring)
    }

    pub fn new(pool: PoolId, failures: u32) -> Self {
        Self {
            pool,
            phase: Phase::Due,
            role: Role::Member,
            alarm: None,
            listing: None,
            failures,
            launched_at: Time::ZERO,
            active_at: Time::ZERO,
            concurrency: 0,
            takes_ahead: false,
            shares_clock: false,
            announces_starts: false,
            takes_twins: false,
            stale: false,
            sent: 0,
            jobs: VecDeque::new(),
            taken_back: VecDeque::new(),
            owed: None,
        }
    }

    /// Whether it has answered every job that it was sent.
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.taken_back.is_empty()
    }

    /// Whether the job could wait in it.
    pub fn may_queue(&self, job: Job) -> bool {
        self.takes_ahead && job.may_wait_in(self.shares_clock)
    }

    /// How many of its oldest jobs can start with no word from it.
    pub fn silent_places(&self) -> usize {
        match self.announces_starts {
            true => 1,
            false => self.concurrency,
        }
    }

    pub fn started(&self) -> impl ExactSizeIterator<Item = &Held> {
        self.jobs.iter().take(self.concurrency)
    }

    /// When the first of the jobs that wait in it was sent, unless they have been asked back.
    pub fn ahead_since(&self) -> Option<Time> {
        let first = self.jobs.get(self.concurrency)?;
        (!self.is_recalled()).then_some(first.since)
    }

    fn is_recalled(&self) -> bool {
        self.jobs.back().is_some_and(|held| held.recalled)
    }

    pub fn due_listing(&self) -> Option<Listing> {
        let load = self.jobs.len();
        if self.phase != Phase::Serving {
            None
        } else if !self.taken_back.is_empty() {
            Some(Listing::Blocked(self.concurrency.saturating_sub(load)))
        } else if load < self.concurrency {
            Some(Listing::Free(load))
        } else {
            (self.takes_ahead && !self.is_recalled()).then_some(Listing::Ahead(load))
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Children {
    slots: Vec<Option<(u64, Child)>>,
    vacant: Vec<usize>,
    generation: u64,
}

impl Children {
    pub fn insert(&mut self, child: Child) -> ChildId {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.generation += 1;
        let generation = self.generation;
        self.slots[slot] = Some((generation, child));
        ChildId { generation, slot }
    }

    pub fn remove(&mut self, id: ChildId) -> Child {
        self.vacant.push(id.slot);
        self.slots[id.slot].take().expect("a slot in use").1
    }

    /// Whoever has this child's slot now.
    pub fn occupant_of(&self, id: ChildId) -> Option<(ChildId, PoolId)> {
        let &(generation, ref child) = self.slots[id.slot].as_ref()?;
        Some((ChildId { generation, ..id }, child.pool))
    }
}

#[cfg(test)]
thread_local! {
    /// How often a child was looked at: the cost of a turn, in a form that a test can assert.
    pub(super) static LOOKUPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl Index<ChildId> for Children {
    type Output = Child;

    fn index(&self, id: ChildId) -> &Child {
        #[cfg(test)]
        LOOKUPS.set(LOOKUPS.get() + 1);
        &self.slots[id.slot].as_ref().expect("a slot in use").1
    }
}

impl IndexMut<ChildId> for Children {
    fn index_mut(&mut self, id: ChildId) -> &mut Child {
        #[cfg(test)]
        LOOKUPS.set(LOOKUPS.get() + 1);
        &mut self.slots[id.slot].as_mut().expect("a slot in use").1
    }
}
