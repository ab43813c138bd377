//! What the core knows of one database, and what it has for that database's tasks to do.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::job::Job;
use super::kinds::KindCounts;
use super::outcome::{Encoded, Outcome, Scope};
use super::pace::RoundTrip;
use super::sleeper::Command;

/// An outcome on its way to the database.
#[derive(Debug)]
pub struct Done {
    pub lease: i64,
    pub id: i64,
    /// `None` stands for a plain success, which the database finishes fastest.
    pub outcome: Option<Encoded>,
    /// The outcome's place in [`Outcome::NAMES`].
    pub index: usize,
    /// What backs off with the job.
    pub scope: Option<Scope>,
}

impl Done {
    pub fn new(job: &Job, outcome: Outcome) -> Self {
        Self {
            lease: job.claim.lease,
            id: job.id,
            index: outcome.index(),
            scope: match outcome {
                Outcome::Snoozed { scope, .. } => scope,
                _ => None,
            },
            outcome: outcome.encode(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.outcome.as_ref().map_or(0, Encoded::bytes)
    }
}

#[derive(Debug, Default)]
pub struct Lease {
    /// Jobs whose finish has not landed.
    pub jobs: usize,
    pub returned: Option<Instant>,
}

/// One queue's use of one session of the listener. The serial number is new each time, so that an
/// answer about an earlier subscription is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscription {
    pub queue_index: usize,
    pub serial: u64,
}

/// What the core asks of the listener.
#[derive(Debug)]
pub enum Request {
    Subscribe(Subscription, Arc<str>),
    Call(Subscription, Arc<str>, Command),
    Unsubscribe(Subscription),
}

#[derive(Debug, Default)]
pub struct SourceState {
    /// A worker's only database has none.
    pub name: Option<Arc<str>>,
    /// How many calls its pool has room for, if that is fewer than the rules allow.
    pub most_claims: Option<usize>,
    /// It starts no more jobs, for good.
    pub draining: bool,
    /// Its tasks have ended, so nothing more can land.
    pub(super) is_gone: bool,
    /// Its idle queues are in no line, where they would take a share that they cannot use.
    pub(super) is_set_aside: bool,
    /// How many of its jobs are running.
    pub running: usize,
    pub rescues: u64,
    pub fences: u64,
    /// Jobs may start until then. The heartbeat moves it on.
    pub may_work_until: Option<Instant>,
    pub schema_is_wrong: bool,
    pub leases: HashMap<i64, Lease>,
    /// The leases of claims whose answer was lost.
    pub lost_claims: Vec<i64>,
    /// Claims and looks.
    pub calls_under_way: usize,
    pub is_looking: bool,
    pub round_trip: RoundTrip,
    /// Idle queues that are owed a claim but may well be empty, oldest first.
    pub doubtful: VecDeque<usize>,
    pub done: Vec<Done>,
    /// The size of the outcomes that have not landed.
    pub done_bytes: usize,
    /// How many outcomes with a back-off have yet to be sent. A claim before that would bring back
    /// the very jobs that are to be held.
    pub unsent_back_offs: usize,
    pub is_listening: bool,
    pub requests: VecDeque<Request>,
    /// The attempts that have ended since the last heartbeat.
    pub kinds: KindCounts,
}

impl SourceState {
    pub fn push_done(&mut self, done: Done) {
        if !self.is_gone {
            self.done_bytes += done.bytes();
            self.done.push(done);
        }
    }

    /// Forgets jobs whose finish has landed.
    pub fn landed(&mut self, batch: &[Done]) {
        self.done_bytes -= batch.iter().map(Done::bytes).sum::<usize>();
        for jobs in batch.chunk_by(|a, b| a.lease == b.lease) {
            if let Some(lease) = self.leases.get_mut(&jobs[0].lease) {
                lease.jobs -= jobs.len();
                if lease.jobs == 0 {
                    self.leases.remove(&jobs[0].lease);
                }
            }
        }
    }
}
