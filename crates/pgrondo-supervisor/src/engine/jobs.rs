//! Jobs, from the worker's slots to their outcomes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pgrondo::duration;
use pgrondo::worker::Stop;
use pgrondo::worker::executor::{Executor, Outcome, RunId, Slot, SourceId};

use super::chunks::write_chunk;
use super::{Engine, Inbox, Input};
use crate::os::Link;
use crate::protocol::encode::{self, Terms};
use crate::state::{Answer, ChildId, Event, Job, JobId, Place, PoolId, Time, Verdict};

/// A job with more than this never waits inside a child, which bounds the memory of those that do.
const SMALL_JOB: usize = 4096;
const MOST_STUBBORN: usize = 4096;

/// The worker's executor. It hands everything to the engine's thread.
pub struct Processes(pub Inbox);

impl Executor for Processes {
    fn start(self: Arc<Self>, slot: Slot) {
        let _ = self.0.send(Input::Job(slot));
    }

    fn start_chunk(self: Arc<Self>, slots: Vec<Slot>) {
        let _ = self.0.send(Input::Chunk(slots));
    }

    fn back_off(&self, source: SourceId, queue: &str, key: Option<&str>) {
        let _ = (self.0).send(Input::BackOff(
            source,
            queue.to_owned(),
            key.map(str::to_owned),
        ));
    }

    fn stop(&self, run: RunId, reason: Stop, deadline: Option<Instant>) {
        let _ = self.0.send(Input::Stop(run, reason, deadline));
    }
}

pub struct Run {
    pub slot: Slot,
    pub pool_id: PoolId,
    pub timeout: Option<Duration>,
    pub child: Option<ChildId>,
    /// What the child that it was last sent to calls it.
    pub known_as: i64,
    pub chunk: Option<JobId>,
    pub answer: Option<Outcome>,
    pub open_requests: usize,
    pub was_asked: bool,
    pub has_twin: bool,
    may_go_back: bool,
    /// Its queue or key has backed off, so it is released if a child gives it back.
    is_withdrawn: bool,
    /// The end of its output, for the feed of an attempt that fails.
    pub last_lines: Option<String>,
}

impl Run {
    /// Writes its frame, but for the closing brace.
    pub fn write(&self, link: &mut Link, start_by: Option<Duration>, with_steps: bool) {
        let terms = Terms {
            id: self.known_as,
            timeout: self.timeout,
            start_by,
            steps: self.slot.stored_steps().filter(|_| with_steps),
            lease: None,
        };
        encode::job_start(link.outbox(), &self.slot, terms);
        // Large args can be taken once. Such a job is never taken back, and so never sent again.
        match self.slot.take_args() {
            Some(large) => link.append(large),
            None => link.outbox().extend(self.slot.args().as_bytes()),
        }
    }
}

pub fn answer_of(outcome: &Outcome) -> Answer {
    match outcome {
        Outcome::Released | Outcome::UnknownKind { .. } => Answer::Returned,
        Outcome::Failed { .. } => Answer::Failed,
        _ => Answer::Done,
    }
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
        if let Some((pool, job)) = self.enter(slot) {
            self.keep_from_twins(job.id);
            self.tell(Event::Job { pool, job });
        }
    }

    /// Makes a run of it, unless it has to wait for an older one or its pool is gone.
    pub(super) fn enter(&mut self, slot: Slot) -> Option<(PoolId, Job)> {
        let pool = slot.group().and_then(|name| self.pool_named(name))?;
        // A child knows a job by its id, so a new run waits until the old one has been stopped.
        let mut id = self.key_of(slot.run_id());
        match self.runs.get(&id).map(|run| run.slot.run_id()) {
            Some(old) if old.source == slot.claim.source => {
                self.successors.insert(id, slot);
                self.stop(old, Stop::LeaseLost, None);
                return None;
            }
            Some(_) => id = self.new_alias(slot.run_id()),
            None => {}
        }
        let (pool, solo) = (&self.pools[pool], slot.is_solo());
        let runs_apart = solo || self.stubborn.contains(&(slot.id, slot.claim.source));
        let is_single = !pool.chunks.contains_key(slot.kind());
        let job = Job {
            id,
            timeout: slot.timeout().or(pool.config.timeout),
            solo,
            may_go_ahead: is_small(&slot) && !runs_apart && is_single,
            may_go_back: slot.args().len() == slot.args_len() && is_single,
            latest_start: slot.latest_start().map(|at| self.time_of(at)),
        };
        let policy = &pool.config.policy;
        let pool = match runs_apart && policy.jobs_per_child > 1 && !policy.is_application {
            true => pool.solo_id,
            false => pool.main_id,
        };
        let run = Run {
            known_as: slot.id,
            slot,
            pool_id: pool,
            timeout: job.timeout,
            child: None,
            chunk: None,
            answer: None,
            open_requests: 0,
            was_asked: false,
            has_twin: false,
            may_go_back: job.may_go_back,
            is_withdrawn: false,
            last_lines: None,
        };
        self.runs.insert(id, run);
        if self.watchdog.deadline().is_none() {
            self.show_life();
        }
        Some((pool, job))
    }

    /// Gives back the jobs of a queue or key that have not started. One that has goes on.
    pub(super) fn back_off(&mut self, source: SourceId, queue: &str, key: Option<&str>) {
        let mut held = Vec::new();
        for run in self.runs.values_mut().filter(|run| run.answer.is_none()) {
            if run.slot.claim.source == source
                && *run.slot.claim.queue == *queue
                && key.is_none_or(|key| run.slot.key() == Some(key))
            {
                run.is_withdrawn = true;
                held.push((run.slot.run_id(), run.child));
            }
        }
        for (run, child) in held {
            match child {
                Some(child) => self.tell(Event::Recall { child }),
                None => self.stop(run, Stop::Shutdown, None),
            }
        }
    }

    pub(super) fn current(&mut self, run: RunId) -> Option<&mut Run> {
        let key = self.key_of(run);
        (self.runs.get_mut(&key)).filter(|held| held.slot.run_id() == run)
    }

    pub(super) fn stop(&mut self, run: RunId, reason: Stop, deadline: Option<Instant>) {
        let (job, deadline) = (self.key_of(run), deadline.map(|at| self.time_of(at)));
        if let Some(run) = self.current(run) {
            if let Some(chunk) = run.chunk {
                return self.stop_in_chunk(chunk, job, reason, deadline);
            }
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
        if self.chunks.contains_key(&job) {
            return self.send_chunk(id, job);
        }
        let (Some(child), Some(run)) = (self.children.get_mut(&id), self.runs.get_mut(&job)) else {
            return;
        };
        run.child = Some(id);
        let is_chunked = child.chunks.contains_key(run.slot.kind());
        // It was claimed before the child's hello, and its next claim will gather it with others.
        let missed_its_chunk = is_chunked && run.may_go_back;
        if run.is_withdrawn || missed_its_chunk {
            self.gather_chunks_for(id);
            return self.answer(id, job, Outcome::Released);
        }
        if (child.kinds.as_ref()).is_some_and(|kinds| !kinds.contains(run.slot.kind())) {
            return self.answer(id, job, Outcome::UnknownKind { delay: None });
        }
        if child.config.endpoint.is_some() {
            return self.post(id, job);
        }
        if child.config.exec {
            return self.execute(id, job);
        }
        child.held += 1;
        child.introduce(run, job);
        child.retag((child.held == 1).then_some(&run.slot));
        let with_steps = child.wants_steps;
        if let Some(link) = child.link_to_write(id, &mut self.unflushed) {
            if is_chunked {
                write_chunk(link, &[run], with_steps);
            } else {
                run.write(link, start_by, with_steps);
                link.outbox().extend(encode::JOB_END);
            }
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
        let answer = answer_of(&outcome);
        run.answer = Some(outcome);
        run.child = None;
        if answer != Answer::Returned {
            self.pools[Self::index_of(run.pool_id)].proven = true;
        }
        match run.chunk {
            Some(chunk) => self.answer_in_chunk(child, chunk, job),
            None => self.tell(Event::Answer { child, job, answer }),
        }
    }

    pub(super) fn finish(&mut self, job: JobId, verdict: Verdict) {
        let Some(run) = self.runs.remove(&job) else {
            return self.finish_chunk(job, verdict);
        };
        let name = (run.slot.id, run.slot.claim.source);
        if job != run.slot.id {
            self.aliases.remove(&name);
        }
        let may_wait = run.has_twin && !self.pools[Self::index_of(run.pool_id)].takes_aliases;
        let waited_for_twin = may_wait && verdict == Verdict::Released && run.child.is_none();
        if (verdict == Verdict::Stopped(Stop::Timeout) || waited_for_twin) && run.answer.is_none() {
            self.stubborn.insert(name);
            if self.stubborn.len() > MOST_STUBBORN {
                self.stubborn.pop_first();
            }
        }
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
        let has_failed = matches!(outcome, Outcome::Failed { .. } | Outcome::Crashed { .. });
        if let Some(text) = run.last_lines.filter(|_| has_failed) {
            run.slot
                .append_feed("output", &serde_json::Value::from(text).to_string());
        }
        self.pools[Self::index_of(run.pool_id)].log(&run.slot, &outcome);
        run.slot.end(outcome);
        if !self.successors.is_empty()
            && let Some(successor) = self.successors.remove(&job)
        {
            self.admit(successor);
        }
    }
}
