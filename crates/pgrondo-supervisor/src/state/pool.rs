//! A pool's rules, its counts, and the sizes that follow from them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::child::Held;
use super::pace::Pace;
use super::{ChildId, Phase, Time};

pub type PoolId = usize;

const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub min_children: usize,
    pub max_children: usize,
    pub jobs_per_child: usize,
    /// How many jobs may run at once in the whole pool.
    pub concurrency: usize,
    /// More children than this cannot speed up jobs that never wait.
    pub cores: usize,
    pub max_jobs: Option<u64>,
    pub max_age: Option<Duration>,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    pub retry_interval: Duration,
    pub kill_after: Duration,
    /// How long a claimed job may wait for a child.
    pub hold: Duration,
    /// Jobs come whatever its slots say, so one given up early would only come straight back.
    pub ignores_slots: bool,
    /// The only child is the application that started us, which is never replaced.
    pub is_application: bool,
}

impl Policy {
    /// The time from a launch to the next, after this many failures in a row.
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        let doubled = self.retry_interval * (1 << failures.saturating_sub(1).min(16));
        doubled.min(LONGEST_BACKOFF.max(self.retry_interval))
    }
}

/// How many children are in the phases that decide the pool's size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Census {
    pub coming: usize,
    pub serving: usize,
    /// Dying, or backing off.
    pub down: usize,
}

impl Census {
    pub fn count_of(&mut self, phase: Phase) -> Option<&mut usize> {
        match phase {
            Phase::Due | Phase::Gated | Phase::Starting => Some(&mut self.coming),
            Phase::Serving => Some(&mut self.serving),
            Phase::Retiring | Phase::Leaving { failure: false, .. } => None,
            Phase::BackingOff | Phase::Leaving { .. } | Phase::Killed { .. } => {
                Some(&mut self.down)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pool {
    pub policy: Policy,
    pub open: bool,
    pub closed: bool,
    pub alarm: Option<Time>,

    pub children: BTreeSet<ChildId>,
    pub members: usize,
    pub census: Census,
    pub state_queue: VecDeque<ChildId>,
    /// The last child to try did not attach, or not in time for the jobs that waited for it.
    pub stalled: bool,
    /// No launch before this. It paces failures that no member's back-off covers.
    pub rest_until: Time,
    pub stale: VecDeque<ChildId>,
    /// The one replacement under way: the child that goes, and the one that comes.
    pub handover: Option<(ChildId, ChildId)>,

    /// Children that can start a job, and those that can only queue one; least loaded first.
    pub free: BTreeSet<(usize, ChildId)>,
    pub ahead: BTreeSet<(usize, ChildId)>,
    /// Empty places in children that are too busy to answer. No job is claimed for them.
    pub blocked_places: usize,
    /// Jobs that have no child yet, in order of arrival.
    pub pending: VecDeque<Held>,
    pub arrivals: u64,
    pub running: usize,
    /// Every job without a verdict, wherever it is.
    pub held: usize,
    /// The concurrency of the last child to say hello.
    pub width: usize,
    /// Whether the last child to say hello shares our clock.
    pub shares_clock: bool,
    pub pace: Pace,
    pub slots: usize,
}

impl Pool {
    pub fn new(policy: Policy) -> Self {
        Self {
            width: policy.jobs_per_child,
            policy,
            open: false,
            closed: false,
            alarm: None,
            children: BTreeSet::new(),
            members: 0,
            census: Census::default(),
            state_queue: VecDeque::new(),
            stalled: false,
            rest_until: Time::ZERO,
            stale: VecDeque::new(),
            handover: None,
            free: BTreeSet::new(),
            ahead: BTreeSet::new(),
            blocked_places: 0,
            pending: VecDeque::new(),
            arrivals: 0,
            running: 0,
            held: 0,
            shares_clock: false,
            pace: Pace::default(),
            slots: 0,
        }
    }

    /// How many children the pool could have soon. It takes jobs for that many, and the jobs left
    /// waiting are its measure of the backlog, so it at most doubles in a child's start-up time.
    fn reach(&self) -> usize {
        let Census {
            coming,
            serving,
            down,
        } = self.census;
        if self.stalled && coming + down > 0 {
            return serving;
        }
        let mut most = self.policy.max_children;
        if self.pace.is_cpu_bound() {
            most = most.min(self.policy.cores);
        }
        let most = most.saturating_sub(down);
        (2 * serving).max(1).min(most).max(serving)
    }

    pub fn wanted_slots(&self) -> usize {
        if self.closed {
            return 0;
        }
        let reach = self.reach();
        let mut at_once = (reach * self.width).saturating_sub(self.blocked_places);
        if self.census.serving == 0 && self.census.coming > 0 {
            // The first child is on its way, and may never arrive: claim nothing more for it.
            return self.held.min(at_once);
        }
        if reach > self.census.serving || !self.free.is_empty() {
            // Jobs on retiring children take up slots too.
            at_once = at_once.max(self.running + 1);
        }
        let fed = self.census.serving.min(self.policy.max_children);
        at_once.min(self.policy.concurrency) + fed * self.pace.depth()
    }

    /// How many more jobs it holds than it would now ask for.
    pub fn surplus(&self) -> usize {
        if self.policy.ignores_slots {
            return 0;
        }
        self.held.saturating_sub(self.slots)
    }

    pub fn wants_a_child(&self) -> bool {
        if self.closed {
            return false;
        }
        let Census {
            coming, serving, ..
        } = self.census;
        let promised = coming * self.width;
        self.members < self.policy.min_children
            || (self.pending.len() > promised
                && self.members < self.policy.max_children
                && serving + coming < self.reach()
                && self.running + promised < self.policy.concurrency)
    }
}
