//! Jobs, from the worker's slots to their outcomes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pgrondo::duration;
use pgrondo::worker::Stop;
use pgrondo::worker::executor::{Executor, Outcome, RunId, Slot};

use super::{Engine, Inbox, Input};
use crate::protocol::encode::{self, Terms};
use crate::state::{Answer, ChildId, Event, Job, JobId, Place, PoolId, Time, Verdict};

/// A job with more than this never waits inside a child, which bounds the memory of those that do.
const SMALL_JOB: usize = 4096;

/// The worker's executor. It hands everything to the engine's thread.
pub struct Processes(pub Inbox);

impl Executor for Processes {
    fn start(self: Arc<Self>, slot: Slot) {
        let _ = self.0.send(Input::Job(slot));
    }

    fn stop(&self, run: RunId, reason: Stop, deadline: Option<Instant>) {
        let _ = self.0.send(Input::Stop(run, reason, deadline));
    }
}

pub struct Run {
    pub slot: Slot,
    pool_id: PoolId,
    timeout: Option<Duration>,
    pub child: Option<ChildId>,
    answer: Option<Outcome>,
    pub open_requests: usize,
}

fn is_small(job: &Slot) -> bool {
    let texts = [job.meta(), job.stored_steps()].into_iter().flatten();
    job.args_len() + texts.map(str::len).sum::<usize>() <= SMALL_JOB
}

impl Engine {
    /// One of the worker's times as one of the state machine's. If anything, it is early.
    fn time_of(&self, at: Instant) -> Time {
        self.now + at.saturating_duration_since(Instant::now())
    }

    pub(super) fn admit(&mut self, slot: Slot) {
        let Some(pool) = slot.group().and_then(|name| self.pool_named(name)) else {
            return;
        };
        // A child knows a job by its id, so a new run waits until the old one has been stopped.
        let id = slot.id;
        if let Some(old) = self.runs.get(&id).map(|run| run.slot.run_id()) {
            self.successors.insert(id, slot);
            return self.stop(old, Stop::LeaseLost, None);
        }
        let (pool, solo) = (&self.pools[pool], slot.is_solo());
        let job = Job {
            id,
            timeout: slot.timeout().or(pool.config.timeout),
            solo,
            may_go_ahead: is_small(&slot) && !solo,
            latest_start: slot.latest_start().map(|at| self.time_of(at)),
        };
        let pool = match solo && pool.config.policy.jobs_per_child > 1 {
            true => pool.solo_id,
            false => pool.main_id,
        };
        let run = Run {
            slot,
            pool_id: pool,
            timeout: job.timeout,
            child: None,
            answer: None,
            open_requests: 0,
        };
        self.runs.insert(id, run);
        self.tell(Event::Job { pool, job });
    }

    pub(super) fn current(&mut self, run: RunId) -> Option<&mut Run> {
        (self.runs.get_mut(&run.id)).filter(|held| held.slot.run_id() == run)
    }

    pub(super) fn stop(&mut self, run: RunId, reason: Stop, deadline: Option<Instant>) {
        let (job, deadline) = (run.id, deadline.map(|at| self.time_of(at)));
        if let Some(run) = self.current(run) {
            let at = run.child.map_or(Place::Pool(run.pool_id), Place::Child);
            self.tell(Event::Stop {
                job,
                at,
                reason,
                deadline,
            });
        } else if (self.successors.get(&job)).is_some_and(|slot| slot.run_id() == run) {
            self.successors.remove(&job);
        }
    }

    pub(super) fn send(&mut self, id: ChildId, job: JobId, start_by: Option<Duration>) {
        let (Some(child), Some(run)) = (self.children.get_mut(&id), self.runs.get_mut(&job)) else {
            return;
        };
        run.child = Some(id);
        if (child.kinds.as_ref()).is_some_and(|kinds| !kinds.contains(run.slot.kind())) {
            return self.answer(id, job, Outcome::UnknownKind { delay: None });
        }
        if child.config.exec {
            return self.execute(id, job);
        }
        child.held += 1;
        child.retag((child.held == 1).then_some(job));
        let terms = Terms {
            timeout: run.timeout,
            start_by,
            steps: run.slot.stored_steps().filter(|_| child.wants_steps),
        };
        if let Some(link) = child.link_to_write(id, &mut self.unflushed) {
            encode::job_start(link.outbox(), &run.slot, terms);
            // Large args can be taken once. Such a job is never sent ahead, and so never sent again.
            match run.slot.take_args() {
                Some(large) => link.append(large),
                None => link.outbox().extend(run.slot.args().as_bytes()),
            }
            link.outbox().extend(encode::JOB_END);
        }
        child.last_sent = is_small(&run.slot).then_some(job);
    }

    pub(super) fn take_back(&mut self, id: ChildId, job: JobId) {
        if let (Some(child), Some(run)) = (self.children.get_mut(&id), self.runs.get_mut(&job)) {
            child.held -= 1;
            run.child = None;
        }
    }

    pub(super) fn answer(&mut self, child: ChildId, job: JobId, outcome: Outcome) {
        let Some(run) = self.runs.get_mut(&job) else {
            return;
        };
        let answer = match outcome {
            Outcome::Released | Outcome::UnknownKind { .. } => Answer::Returned,
            Outcome::Failed { .. } => Answer::Failed,
            _ => Answer::Done,
        };
        run.answer = Some(outcome);
        run.child = None;
        if answer != Answer::Returned {
            self.pools[Self::index_of(run.pool_id)].proven = true;
        }
        self.tell(Event::Answer { child, job, answer });
    }

    pub(super) fn finish(&mut self, job: JobId, verdict: Verdict) {
        let Some(run) = self.runs.remove(&job) else {
            return;
        };
        let with_its_error = |cause: String| match &run.answer {
            Some(Outcome::Failed { error, .. }) => format!("{cause}\n{error}"),
            _ => format!("{cause}, and its process was ended"),
        };
        let outcome = match verdict {
            Verdict::AsAnswered => run.answer.unwrap_or(Outcome::Released),
            Verdict::Released => Outcome::Released,
            Verdict::Stopped(reason) if reason.is_excused() => Outcome::Released,
            Verdict::Stopped(Stop::Timeout) => {
                let limit = duration::format(run.timeout.unwrap_or_default());
                Outcome::failed(with_its_error(format!("timed out after {limit}")))
            }
            Verdict::Stopped(_) => Outcome::Cancelled {
                error: with_its_error("cancelled while running".to_owned()),
            },
            Verdict::Crashed { only_job } => {
                let death = run.child.and_then(|child| self.deaths.get(&child));
                let error = death.map(super::Death::report).unwrap_or_default();
                Outcome::Crashed { error, only_job }
            }
        };
        self.pools[Self::index_of(run.pool_id)].log(&run.slot, &outcome);
        run.slot.end(outcome);
        if !self.successors.is_empty()
            && let Some(successor) = self.successors.remove(&job)
        {
            self.admit(successor);
        }
    }
}
