//! Jobs, from the worker's handler to their outcomes.

use std::time::Duration;

use pgrondo::worker::Stop;
use pgrondo::worker::raw::Outcome;
use pgrondo::{Context, duration};
use tokio::sync::oneshot;

use super::{Engine, Inbox, Input, RunId};
use crate::protocol::encode::{self, Terms};
use crate::state::{Answer, ChildId, Event, Job, JobId, Place, PoolId, Reason, Verdict};

/// A job with more than this never waits inside a child, which bounds the memory of those that do.
const SMALL_JOB: usize = 4096;

pub struct Run {
    pub context: Context,
    outcome: oneshot::Sender<Outcome>,
    pool_id: PoolId,
    timeout: Option<Duration>,
    pub child: Option<ChildId>,
    answer: Option<Outcome>,
    pub open_requests: usize,
}

impl Run {
    pub fn id(&self) -> RunId {
        RunId {
            job: self.context.id(),
            lease: self.context.raw().lease(),
        }
    }

    fn is_small(&self) -> bool {
        let meta = self.context.raw_meta().unwrap_or_default();
        let raw = self.context.raw();
        raw.args_len() + meta.len() + raw.stored_steps().map_or(0, str::len) <= SMALL_JOB
    }
}

/// The worker's handler. It hands the job over before its first poll, so jobs keep their order.
pub fn handle(inbox: &Inbox, context: Context) -> impl Future<Output = Outcome> + use<> {
    let (sender, outcome) = oneshot::channel();
    let run = Run {
        context: context.clone(),
        outcome: sender,
        pool_id: 0,
        timeout: None,
        child: None,
        answer: None,
        open_requests: 0,
    };
    let (id, inbox) = (run.id(), inbox.clone());
    let _ = inbox.send(Input::Job(run));
    async move {
        let relay_stops = async {
            let reason = match context.cancelled().await {
                Stop::Cancel => Reason::Cancel,
                Stop::Shutdown => Reason::Shutdown,
                _ => Reason::Lost,
            };
            let _ = inbox.send(Input::Stop(id, reason));
            // A cancel has no deadline but the pool's own.
            if reason != Reason::Cancel {
                context.raw().overdue().await;
                let _ = inbox.send(Input::Overdue(id));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            // A run that is dropped has not started.
            outcome = outcome => outcome.unwrap_or(Outcome::Released),
            never = relay_stops => never,
        }
    }
}

impl Engine {
    pub(super) fn admit(&mut self, mut run: Run) {
        let Some(pool) = run
            .context
            .raw()
            .group()
            .and_then(|name| self.pool_named(name))
        else {
            return;
        };
        let id = run.context.id();
        if let Some(old) = self.runs.get(&id).map(Run::id) {
            self.successors.insert(id, run);
            return self.stop(old, Reason::Lost);
        }
        let pool = &self.pools[pool];
        let solo = run.context.raw().is_solo();
        let needs_own_child = solo && pool.config.policy.jobs_per_child > 1;
        run.pool_id = if needs_own_child {
            pool.solo_id
        } else {
            pool.main_id
        };
        run.timeout = run.context.timeout().or(pool.config.timeout);
        let job = Job {
            id,
            timeout: run.timeout,
            solo,
            may_go_ahead: run.is_small() && !solo,
            latest_start: (run.context.raw().latest_start())
                .map(|at| self.now + at.saturating_duration_since(std::time::Instant::now())),
        };
        let pool = run.pool_id;
        self.runs.insert(id, run);
        self.tell(Event::Job { pool, job });
    }

    pub(super) fn current(&mut self, id: RunId) -> Option<&mut Run> {
        self.runs.get_mut(&id.job).filter(|run| run.id() == id)
    }

    pub(super) fn stop(&mut self, id: RunId, reason: Reason) {
        let job = id.job;
        if let Some(run) = self.current(id) {
            let at = run.child.map_or(Place::Pool(run.pool_id), Place::Child);
            self.tell(Event::Stop { job, at, reason });
        } else if self.successors.get(&job).is_some_and(|run| run.id() == id) {
            self.successors.remove(&job);
        }
    }

    pub(super) fn force(&mut self, id: RunId) {
        if let Some(child) = self.current(id).and_then(|run| run.child) {
            let failure = false;
            self.tell(Event::Kill { child, failure });
        }
    }

    pub(super) fn send(&mut self, id: ChildId, job: JobId, start_by: Option<Duration>) {
        let (Some(child), Some(run)) = (self.children.get_mut(&id), self.runs.get_mut(&job)) else {
            return;
        };
        run.child = Some(id);
        if (child.kinds.as_ref()).is_some_and(|kinds| !kinds.contains(run.context.kind())) {
            return self.answer(id, job, Outcome::UnknownKind { delay: None });
        }
        if child.config.exec {
            return self.execute(id, job);
        }
        child.held += 1;
        child.retag((child.held == 1).then_some(job));
        let (context, raw) = (&run.context, run.context.raw());
        let terms = Terms {
            timeout: run.timeout,
            start_by,
            steps: raw.stored_steps().filter(|_| child.wants_steps),
        };
        if let Some(link) = child.link_to_write(id, &mut self.unflushed) {
            encode::job_start(link.outbox(), context, terms);
            // Large args can be taken once. Such a job is never sent ahead, and so never sent again.
            match raw.take_args() {
                Some(large) => link.append(large),
                None => link.outbox().extend(context.raw_args().as_bytes()),
            }
            link.outbox().extend(encode::JOB_END);
        }
        child.last_sent = run.is_small().then_some(job);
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
            Verdict::Released | Verdict::Stopped(Reason::Shutdown | Reason::Lost) => {
                Outcome::Released
            }
            Verdict::Stopped(Reason::Cancel) => Outcome::Cancelled {
                error: with_its_error("cancelled while running".to_owned()),
            },
            Verdict::Stopped(Reason::Timeout) => {
                let limit = duration::format(run.timeout.unwrap_or_default());
                Outcome::Failed {
                    error: with_its_error(format!("timed out after {limit}")),
                    delay: None,
                    fatal: false,
                }
            }
            Verdict::Crashed { alone } => {
                let death = run.child.and_then(|child| self.deaths.get(&child));
                let error = death.map(super::Death::report).unwrap_or_default();
                Outcome::Crashed { error, alone }
            }
        };
        self.pools[Self::index_of(run.pool_id)].log(&run.context, &outcome);
        let _ = run.outcome.send(outcome);
        if !self.successors.is_empty()
            && let Some(successor) = self.successors.remove(&job)
        {
            self.admit(successor);
        }
    }
}
