//! Chunks: jobs that the worker has gathered, and that one call of a handler runs.
//!
//! To the state machine a chunk is one job, with a negative id so that it is no job's. Each of its
//! jobs keeps a run and an outcome of its own, and they all end with the chunk's verdict.

use std::collections::BTreeSet;

use pgrondo::worker::Stop;
use pgrondo::worker::executor::{Outcome, Slot};

use super::Engine;
use super::jobs::{Run, answer_of};
use crate::os::Link;
use crate::protocol::encode;
use crate::state::{Answer, ChildId, Event, Job, JobId, Place, PoolId, Time, Verdict};

pub struct Chunk {
    jobs: Vec<JobId>,
    pool: PoolId,
    child: Option<ChildId>,
    pub unanswered: BTreeSet<JobId>,
    cancelled: BTreeSet<JobId>,
}

pub fn write_chunk(link: &mut Link, runs: &[&Run], with_steps: bool) {
    encode::chunk_start(link.outbox(), runs[0].known_as);
    for (index, run) in runs.iter().enumerate() {
        link.outbox().extend((index > 0).then_some(b','));
        run.write(link, None, with_steps);
        link.outbox().push(b'}');
    }
    link.outbox().extend(encode::CHUNK_END);
}

impl Engine {
    /// Has the worker gather the kinds that this child runs in chunks, and no others.
    pub(super) fn gather_chunks_for(&mut self, id: ChildId) {
        let child = &self.children[&id];
        let pool = &mut self.pools[child.pool];
        if pool.chunks != child.chunks {
            pool.chunks.clone_from(&child.chunks);
            (self.around.control).set_chunks(Some(&pool.name), child.chunks.clone());
        }
    }

    /// The jobs that one of the state machine's stands for.
    pub(super) fn members_of<'a>(&'a self, job: &'a JobId) -> &'a [JobId] {
        (self.chunks.get(job)).map_or(std::slice::from_ref(job), |chunk| &chunk.jobs)
    }

    pub(super) fn admit_chunk(&mut self, slots: Vec<Slot>) {
        let entered: Vec<_> = slots
            .into_iter()
            .filter_map(|slot| self.enter(slot))
            .collect();
        // If one of them must run apart, the whole chunk does.
        let Some(pool) = entered.iter().map(|(pool, _)| *pool).max() else {
            return;
        };

        let members = || entered.iter().map(|(_, job)| job);
        let job = Job {
            id: self.new_negative_id(),
            timeout: members().filter_map(|job| job.timeout).min(),
            solo: false,
            may_go_ahead: false,
            may_go_back: false,
            latest_start: members().filter_map(|job| job.latest_start).min(),
        };
        let chunk = Chunk {
            jobs: members().map(|job| job.id).collect(),
            pool,
            child: None,
            unanswered: members().map(|job| job.id).collect(),
            cancelled: BTreeSet::new(),
        };
        for id in &chunk.jobs {
            self.runs
                .entry(*id)
                .and_modify(|run| run.chunk = Some(job.id));
            self.keep_from_twins(*id);
        }
        self.chunks.insert(job.id, chunk);
        self.tell(Event::Job { pool, job });
    }

    pub(super) fn send_chunk(&mut self, id: ChildId, job: JobId) {
        let (Some(child), Some(chunk)) = (self.children.get_mut(&id), self.chunks.get_mut(&job))
        else {
            return;
        };
        let kind = chunk.jobs.first().map(|first| self.runs[first].slot.kind());
        let size = kind
            .and_then(|kind| child.chunks.get(kind))
            .map(|chunking| chunking.size);
        if size.is_none_or(|size| size < chunk.jobs.len()) {
            // They were gathered for the children of another deploy.
            self.gather_chunks_for(id);
            let (child, answer) = (id, Answer::Returned);
            return self.tell(Event::Answer { child, job, answer });
        }
        chunk.child = Some(id);
        for job in &chunk.jobs {
            let run = self.runs.get_mut(job).expect("a run of the chunk");
            run.child = Some(id);
            child.introduce(run, *job);
        }
        child.held += chunk.jobs.len();
        child.retag((child.held == 1).then(|| &self.runs[&chunk.jobs[0]].slot));
        let with_steps = child.wants_steps;
        if let Some(link) = child.link_to_write(id, &mut self.unflushed) {
            let runs: Vec<_> = chunk.jobs.iter().map(|job| &self.runs[job]).collect();
            write_chunk(link, &runs, with_steps);
        }
    }

    pub(super) fn stop_in_chunk(
        &mut self,
        id: JobId,
        job: JobId,
        reason: Stop,
        deadline: Option<Time>,
    ) {
        let Some(chunk) = self.chunks.get_mut(&id) else {
            return;
        };
        let at = chunk.child.map_or(Place::Pool(chunk.pool), Place::Child);
        let is_for_all = match chunk.child {
            None => {
                chunk.jobs.retain(|other| *other != job);
                chunk.unanswered.remove(&job);
                let is_empty = chunk.jobs.is_empty();
                self.finish(job, Verdict::Released);
                is_empty
            }
            // The handler goes on for the others, unless every one is cancelled.
            Some(child_id) if reason == Stop::Cancel => {
                let child = self.children.get_mut(&child_id);
                if chunk.cancelled.insert(job)
                    && let Some(outbox) =
                        child.and_then(|it| it.outbox(child_id, &mut self.unflushed))
                {
                    encode::stop(outbox, self.runs[&job].known_as, reason);
                }
                chunk.cancelled.len() == chunk.jobs.len()
            }
            Some(_) => true,
        };
        if is_for_all {
            let job = id;
            self.tell(Event::Stop {
                job,
                at,
                reason,
                deadline,
            });
        }
    }

    pub(super) fn answer_in_chunk(&mut self, child: ChildId, id: JobId, job: JobId) {
        let chunk = self.chunks.get_mut(&id).expect("the chunk of a run");
        chunk.unanswered.remove(&job);
        if !chunk.unanswered.is_empty() {
            return;
        }
        let answers = chunk
            .jobs
            .iter()
            .filter_map(|job| self.runs[job].answer.as_ref());
        let has = |answer| answers.clone().any(|outcome| answer_of(outcome) == answer);
        let answer = [Answer::Failed, Answer::Done]
            .into_iter()
            .find(|answer| has(*answer));
        let (job, answer) = (id, answer.unwrap_or(Answer::Returned));
        self.tell(Event::Answer { child, job, answer });
    }

    pub(super) fn finish_chunk(&mut self, id: JobId, verdict: Verdict) {
        let Some(chunk) = self.chunks.remove(&id) else {
            return;
        };
        let timeout = chunk
            .jobs
            .iter()
            .filter_map(|job| self.runs[job].timeout)
            .min();
        for job in &chunk.jobs {
            let run = &self.runs[job];
            let verdict = match (&run.answer, verdict) {
                (None | Some(Outcome::Failed { .. }), _) if chunk.cancelled.contains(job) => {
                    Verdict::Stopped(Stop::Cancel)
                }
                // Only the jobs with the shortest timeout have run out of time.
                (None | Some(Outcome::Failed { .. }), Verdict::Stopped(Stop::Timeout))
                    if run.timeout != timeout =>
                {
                    Verdict::Released
                }
                (Some(Outcome::Failed { .. }), Verdict::Stopped(_)) => verdict,
                (Some(_), _) => Verdict::AsAnswered,
                (None, Verdict::Crashed { only_job }) => Verdict::Crashed {
                    only_job: only_job && chunk.jobs.len() == 1,
                },
                (None, _) => verdict,
            };
            self.finish(*job, verdict);
        }
    }
}
