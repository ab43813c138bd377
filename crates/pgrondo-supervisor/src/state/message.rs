//! What goes into the state machine and what comes out.

use std::time::Duration;

use pgrondo::worker::Stop;

use super::{ChildId, Policy, PoolId, Time};

pub type JobId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub id: JobId,
    pub timeout: Option<Duration>,
    /// It was present at two crashes, so the next one is its own.
    pub solo: bool,
    /// It may wait inside a child, behind other jobs.
    pub may_go_ahead: bool,
    /// It could be sent a second time, and so may be taken back from a child.
    pub may_go_back: bool,
    /// Rescue times a job with a timeout of its own from its claim, so it must not start later.
    pub latest_start: Option<Time>,
}

impl Job {
    /// Only a child that shares our clock can be trusted to keep a latest start.
    pub(super) fn may_wait_in(self, child_shares_clock: bool) -> bool {
        self.may_go_ahead && (self.latest_start.is_none() || child_shares_clock)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Pool(PoolId),
    Child(ChildId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// It completed, or went to sleep.
    Done,
    /// It failed or was stopped.
    Failed,
    /// It never ran.
    Returned,
}

/// Who pays for the death of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Blame {
    /// The jobs that had started.
    Jobs,
    /// They are marked, and only one that was marked before is charged.
    RepeatOffender,
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Job {
        pool: PoolId,
        job: Job,
    },
    Stop {
        job: JobId,
        at: Place,
        reason: Stop,
        /// Its child is killed by then, however long the pool would wait.
        deadline: Option<Time>,
    },
    Hello {
        child: ChildId,
        concurrency: usize,
        ahead: bool,
        /// It starts no job after the latest start that the job came with.
        shares_clock: bool,
        /// It tells of each start beside an older job.
        announces_starts: bool,
    },
    Started {
        child: ChildId,
        job: JobId,
    },
    /// The child asks to finish its jobs and go.
    Retire {
        child: ChildId,
    },
    /// Ask for the jobs that wait in the child.
    Recall {
        child: ChildId,
    },
    /// All that the child wrote before the time of this event has been told.
    SocketDrained {
        child: ChildId,
    },
    Answer {
        child: ChildId,
        job: JobId,
        answer: Answer,
    },
    /// The child can no longer be spoken to. Its exit should follow.
    HungUp {
        child: ChildId,
    },
    /// The child must die now: for a `failure` of its own, or because the supervisor cannot wait.
    Kill {
        child: ChildId,
        failure: bool,
    },
    /// The child and its process group are gone, or it could not be launched.
    Exited {
        child: ChildId,
        blame: Blame,
    },
    Recycle {
        child: ChildId,
    },
    /// Whether starting a child is of any use: the database is up and a queue is not paused.
    Gate {
        pool: PoolId,
        open: bool,
    },
    /// Replace the children one by one.
    Reload {
        pool: PoolId,
        policy: Policy,
    },
    /// Take no more jobs, and end each child once it has none.
    Close {
        pool: PoolId,
    },
}

impl Event {
    pub(super) fn place(&self) -> Place {
        match *self {
            Self::Stop { at, .. } => at,
            Self::Job { pool, .. }
            | Self::Gate { pool, .. }
            | Self::Reload { pool, .. }
            | Self::Close { pool } => Place::Pool(pool),
            Self::Hello { child, .. }
            | Self::Started { child, .. }
            | Self::Retire { child }
            | Self::Recall { child }
            | Self::Answer { child, .. }
            | Self::SocketDrained { child }
            | Self::HungUp { child }
            | Self::Kill { child, .. }
            | Self::Exited { child, .. }
            | Self::Recycle { child } => Place::Child(child),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// Whatever the child answered.
    AsAnswered,
    Released,
    Crashed {
        only_job: bool,
    },
    Stopped(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Launch {
        child: ChildId,
        pool: PoolId,
    },
    Send {
        child: ChildId,
        job: JobId,
    },
    /// Send a job that may have to wait, and that the child must not start after this time.
    SendAhead {
        child: ChildId,
        job: JobId,
        start_by: Time,
    },
    /// Read all that the child has written, and then say so with `Event::SocketDrained`.
    DrainSocket {
        child: ChildId,
    },
    /// The job is no longer the child's, although the child has not answered it.
    TakeBack {
        child: ChildId,
        job: JobId,
    },
    Ask {
        child: ChildId,
        job: JobId,
        reason: Stop,
    },
    Recall {
        child: ChildId,
    },
    /// End the child's socket, which tells it to exit.
    Dismiss {
        child: ChildId,
    },
    Kill {
        child: ChildId,
    },
    Finish {
        job: JobId,
        verdict: Verdict,
    },
    /// How many jobs the worker may hand to the pool at once.
    Slots {
        pool: PoolId,
        slots: usize,
    },
    /// The child died unasked. This follows the verdicts on its jobs.
    ReportDeath {
        child: ChildId,
        retry_in: Option<Duration>,
    },
}
