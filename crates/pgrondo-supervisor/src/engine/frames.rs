//! Acts on what lasting children say.

use std::sync::Arc;

use pgrondo::worker::executor::{LeasedJob, Outcome, RunId};

use super::declarations::Declared;
use super::{Engine, Input, request};
use crate::os::{Reading, Tag, monotonic};
use crate::protocol::encode::{self, Refusal};
use crate::protocol::{Call, Frame, Hello};
use crate::state::{Answer, ChildId, Event, JobId};

const MOST_OPEN_REQUESTS: usize = 10_000;

impl Engine {
    pub(super) fn serve_socket(&mut self, id: ChildId) {
        if let Some(child) = self.children.get_mut(&id) {
            child.link.iter_mut().for_each(|link| link.flush());
        }
        if !self.may_read(id) {
            return;
        }
        match self.read_socket(id) {
            // One read a turn, so that a talkative child starves no other.
            Some(Reading::More) => drop(self.around.inbox.send(Input::Socket(id))),
            Some(Reading::Ended) => match self.children.get(&id) {
                Some(child) if child.is_application() => self.end_application(id),
                Some(child) if child.attached => self.tell(Event::HungUp { child: id }),
                // A launcher may close descriptor 3, and its child then comes by the socket path.
                _ => {}
            },
            Some(Reading::Drained) | None => {}
        }
    }

    /// Reads all that the child has written so far. A socket holds far less than these reads take,
    /// so their limit cuts off only what the child writes meanwhile.
    pub(super) fn drain_socket(&mut self, id: ChildId) {
        for _ in 0..1024 {
            if self.read_socket(id) != Some(Reading::More) {
                self.read_socket(id);
                break;
            }
        }
    }

    fn read_socket(&mut self, id: ChildId) -> Option<Reading> {
        let mut frames = Vec::new();
        let link = self.children.get_mut(&id)?.link.as_mut()?;
        let reading = link.read(&mut self.buffer, &mut frames);
        self.take_frames(id, frames);
        Some(reading)
    }

    pub(super) fn take_frames(&mut self, id: ChildId, frames: Vec<Frame>) {
        for frame in frames {
            if let Err(complaint) = self.take_frame(id, frame) {
                self.children
                    .get_mut(&id)
                    .expect("a child that spoke")
                    .garbage = Some(complaint);
                let failure = true;
                self.tell(Event::Kill { child: id, failure });
            }
        }
    }

    fn holds(&self, child: ChildId, job: JobId) -> bool {
        (self.runs.get(&job)).is_some_and(|run| run.child == Some(child))
    }

    fn take_frame(&mut self, id: ChildId, frame: Frame) -> Result<(), String> {
        if self.children[&id].garbage.is_some() {
            return Ok(());
        }
        let key = frame.job().map_or(0, |job| self.children[&id].key_of(job));
        match frame {
            Frame::Garbage(complaint) => return Err(complaint),
            Frame::Hello(hello) => return self.greet(id, *hello),
            Frame::Fork(_) => return Err("a frame that only a parent may write".to_owned()),
            Frame::Retire if self.children[&id].is_application() => self.shut_down(),
            Frame::Retire => self.tell(Event::Retire { child: id }),
            Frame::Started { .. } => self.tell(Event::Started {
                child: id,
                job: key,
            }),
            Frame::Emit { value, .. } => self.feed(id, key, "emit", &value),
            Frame::Outcome { id: job, outcome } if self.state.was_taken_back(id, key) => {
                if matches!(outcome, Outcome::Completed { .. }) {
                    return Err(format!("that it completed job {job} after its `start_by`"));
                }
                let (child, answer) = (id, Answer::Returned);
                self.tell(Event::Answer {
                    child,
                    job: key,
                    answer,
                });
            }
            Frame::Outcome { id: job, outcome } => {
                if !self.holds(id, key) {
                    return Err(format!("an outcome for job {job}, which it did not hold"));
                }
                let child = self.children.get_mut(&id).expect("a child that spoke");
                child.held -= 1;
                child.done += 1;
                child.forget(job);
                child.retag(None);
                if let (Outcome::Failed { .. }, Some(running), Some(run)) =
                    (&outcome, &mut child.running, self.runs.get_mut(&key))
                {
                    run.last_lines = running.last_lines(run.slot.id);
                }
                self.answer(id, key, outcome);
            }
            Frame::Request {
                id: job,
                reference,
                call,
            } => self.request(id, job, reference, call),
            Frame::Progress {
                fraction, message, ..
            } => {
                if self.holds(id, key) {
                    self.runs[&key].slot.report_progress(fraction, message);
                }
            }
            Frame::Log {
                id: job,
                record,
                feed,
            } => {
                let child = &self.children[&id];
                let pool = Arc::clone(&self.pools[child.pool].name);
                let pid = child.pid().unwrap_or_default();
                let run = self
                    .runs
                    .get(&key)
                    .filter(|run| job.is_some() && run.child == Some(id));
                let database = run.and_then(|run| run.slot.claim.database.clone());
                Tag {
                    pool,
                    pid,
                    // An alias means nothing to a reader.
                    job: run.map(|run| run.slot.id).or(job.filter(|id| *id > 0)),
                    database,
                }
                .log(None, &record);
                if feed && job.is_some() {
                    let entry = serde_json::to_string(&record).expect("two texts");
                    self.feed(id, key, "log", &entry);
                }
            }
        }
        Ok(())
    }

    fn feed(&mut self, id: ChildId, job: JobId, kind: &'static str, json: &str) {
        let child = self.children.get_mut(&id).expect("a child that spoke");
        if let Some(run) = self.runs.get(&job).filter(|run| run.child == Some(id)) {
            child.fed = Some(job);
            // A child is read without pause while a job is being stopped, which only this bounds.
            if !(run.was_asked && run.slot.feed_is_full()) {
                run.slot.append_feed(kind, json);
            }
        }
    }

    fn greet(&mut self, id: ChildId, hello: Hello) -> Result<(), String> {
        let child = self.children.get_mut(&id).expect("a child that spoke");
        let (concurrency, most) = (hello.concurrency.unwrap_or(1), child.jobs_per_child);
        if child.attached {
            return Err("a second hello".to_owned());
        }
        if !(1..=most).contains(&concurrency) {
            return Err(format!(
                "a hello with a concurrency of {concurrency}, but PGRONDO_JOBS_PER_CHILD is {most}"
            ));
        }
        let declared = Declared::from_hello(&hello);
        child.attached = true;
        child.pipes = None;
        self.callers.forget(&child.slot);
        child.chunks = hello.chunks;
        child.wants_steps = hello.steps;
        child.takes_aliases = hello.aliases;
        // A child in a virtual machine or under a fake clock reads a time outside its own life.
        let launched_at = (self.epoch + child.launched_at).as_millis();
        let life = launched_at..=monotonic().as_millis();
        let shares_clock = (hello.clock).is_some_and(|time| life.contains(&time.into()));
        child.kinds = hello
            .kinds
            .map(|kinds| Arc::new(kinds.into_iter().collect()));
        let (index, pid) = (child.pool, child.pid());
        let pool = &mut self.pools[index];
        tracing::info!(pool = &*pool.name, pid, "a child is ready");
        pool.failed_starts = 0;
        pool.takes_aliases = hello.aliases;
        if pool.kinds == child.kinds {
            child.kinds.clone_from(&pool.kinds);
        } else {
            pool.kinds.clone_from(&child.kinds);
            self.publish_kinds();
        }
        self.gather_chunks_for(id);
        self.note_declared(index, declared);
        if hello.aliases {
            self.state.allow_twins(id);
        }
        self.tell(Event::Hello {
            child: id,
            concurrency,
            ahead: hello.ahead.unwrap_or(false),
            shares_clock,
            announces_starts: hello.starts,
        });
        Ok(())
    }

    fn request(&mut self, id: ChildId, job: JobId, reference: i64, call: Result<Call, String>) {
        let key = self.children[&id].key_of(job);
        let run = self.runs.get_mut(&key).filter(|run| run.child == Some(id));
        let (code, error) = match (run, call) {
            (_, Err(complaint)) => ("invalid", format!("the request was {complaint}")),
            (None, _) => ("stale", format!("this child does not hold job {job}")),
            (Some(run), _) if run.open_requests >= MOST_OPEN_REQUESTS => {
                let error = format!("a job may have {MOST_OPEN_REQUESTS} requests open at once");
                ("invalid", error)
            }
            (Some(run), Ok(call)) => {
                run.open_requests += 1;
                let (job, inbox) = (LeasedJob::clone(&run.slot), self.around.inbox.clone());
                self.around.runtime.spawn(async move {
                    let answer = request::serve(&job, call).await;
                    let _ = inbox.send(Input::Reply(job.run_id(), reference, answer));
                });
                return;
            }
        };
        self.write_reply(id, job, reference, &Err(Refusal { code, error }));
    }

    pub(super) fn reply(&mut self, id: RunId, reference: i64, answer: &Result<String, Refusal>) {
        if let Some(run) = self.current(id) {
            run.open_requests -= 1;
            if let (Some(child), job) = (run.child, run.known_as) {
                self.write_reply(child, job, reference, answer);
            }
        }
    }

    fn write_reply(
        &mut self,
        id: ChildId,
        job: JobId,
        reference: i64,
        answer: &Result<String, Refusal>,
    ) {
        let child = self.children.get_mut(&id);
        if let Some(outbox) = child.and_then(|child| child.outbox(id, &mut self.unflushed)) {
            encode::reply(outbox, job, reference, answer);
        }
    }
}

impl Frame {
    /// The job that it is about, by the id that the child knows.
    fn job(&self) -> Option<i64> {
        match *self {
            Self::Started { id }
            | Self::Emit { id, .. }
            | Self::Outcome { id, .. }
            | Self::Request { id, .. }
            | Self::Progress { id, .. } => Some(id),
            Self::Log { id, .. } => id,
            Self::Garbage(_) | Self::Hello(_) | Self::Fork(_) | Self::Retire => None,
        }
    }
}
