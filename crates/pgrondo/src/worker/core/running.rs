//! Gives slots to jobs, and takes them back. This is all that the core does for each job.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::back_off::BackOff;
use super::job::{Handle, SourceId};
use super::queue::QueueState;
use super::source::Done;
use super::state::Core;

/// These bound how long an outcome waits for others: 2 ms with one busy source, 30 ms with many.
const PAUSE: Duration = Duration::from_micros(500);
const PAUSE_FOR_RIVAL: Duration = Duration::from_millis(1);
const MOST_PAUSES: usize = 4;
const MOST_RIVALS: usize = 7;

/// A job that was given a slot.
#[derive(Debug)]
pub struct Started<H> {
    pub job: H,
    pub at: Instant,
    seat: usize,
    /// For a job in a chunk, how many of the chunk's jobs have not ended.
    sharing: Option<Arc<AtomicUsize>>,
}

impl<H: Handle> Core<H> {
    /// The queue that gets a free slot of the group: the one that has the least of its share.
    pub(super) fn next_to_start(&mut self, group_index: usize, now: Instant) -> Option<usize> {
        let (group, queues) = (&mut self.groups[group_index], &self.queues);
        if group.room() == 0 || self.solo.is_some_and(|solo| !solo.may_start) {
            return None;
        }
        (group.stocked).retain(|&index| queues[index].lined_up() > 0);
        let group = &self.groups[group_index];
        let rank = |queue: &QueueState<H>| {
            let running = queue.running as f64 / f64::from(queue.share.weight);
            (running, queue.usage)
        };
        let (index, _) = (group.stocked.iter())
            .map(|&index| (index, &queues[index]))
            .filter(|(_, queue)| self.room(queue) > 0 && self.may_work(queue.source, now))
            .reduce(|a, b| if rank(b.1) < rank(a.1) { b } else { a })?;
        Some(index)
    }

    /// Starts the queue's next single job, unless it is a chunk's turn.
    pub(super) fn start_job(&mut self, index: usize, now: Instant) -> Option<Started<H>> {
        let queue = &mut self.queues[index];
        if queue.chunks.closed_count() > 0 && !queue.chunks.went_last {
            return None;
        }
        let job = queue.ahead.pop_front()?;
        queue.chunks.went_last = false;
        self.take_slot(index, now);
        Some(self.seat(job, None, now))
    }

    pub(super) fn start_chunk(&mut self, index: usize, now: Instant) -> Vec<Started<H>> {
        let chunks = &mut self.queues[index].chunks;
        let jobs = chunks.take_closed().expect("the queue has one lined up");
        chunks.went_last = true;
        self.take_slot(index, now);
        let sharing = Arc::new(AtomicUsize::new(jobs.len()));
        let seat = |job| self.seat(job, Some(Arc::clone(&sharing)), now);
        jobs.into_iter().map(seat).collect()
    }

    pub fn free_slot(&mut self, index: usize, now: Instant) {
        let queue = &mut self.queues[index];
        queue.account(now);
        queue.running -= 1;
        self.groups[queue.group].running -= 1;
        self.groups[queue.own_group].running_of_owner -= 1;
    }

    pub fn take_slot(&mut self, index: usize, now: Instant) {
        let queue = &mut self.queues[index];
        queue.account(now);
        queue.running += 1;
        self.groups[queue.group].running += 1;
        self.groups[queue.own_group].running_of_owner += 1;
    }

    fn seat(&mut self, job: H, sharing: Option<Arc<AtomicUsize>>, at: Instant) -> Started<H> {
        let seat = self.free_seats.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        self.source(job.claim.source).running += 1;
        self.seats[seat] = Some(job.clone());
        Started {
            job,
            at,
            seat,
            sharing,
        }
    }

    /// Frees a job's slot, without waiting for its finish to land. A chunk's is free after its last.
    pub fn ended(&mut self, started: &Started<H>, done: Done, now: Instant) {
        let Started {
            job,
            at,
            seat,
            sharing,
        } = started;
        self.source(job.claim.source).running -= 1;
        self.seats[*seat] = None;
        self.free_seats.push(*seat);
        if let Some(back_off) = done.scope.and_then(|scope| BackOff::of(job, scope)) {
            self.source(job.claim.source).unsent_back_offs += 1;
            self.back_off(job.claim.source, back_off, now);
        }
        let index = job.claim.queue_index;
        if sharing
            .as_ref()
            .is_none_or(|left| left.fetch_sub(1, Relaxed) == 1)
        {
            self.free_slot(index, now);
            self.queues[index].pace.add_run();
        }
        let counts = &mut self.counts.queues[self.queues[index].counts];
        counts.outcomes[done.index] += 1;
        let (wait, run) = (job.waited + (*at - job.claim.sent), now - *at);
        counts.waits.add(wait);
        counts.runs.add(run);
        let source = self.source(job.claim.source);
        source.kinds.add(job.kind(), done.index, wait, run);
        source.push_done(done);
    }

    /// Hands the slot of a job that has just ended to one that waits ahead, which spares a pass.
    /// Also says whether a pass is needed all the same, to claim more or to send outcomes.
    pub fn start_after(&mut self, ended: &H, now: Instant) -> (Option<Started<H>>, bool) {
        let index = self.next_to_start(self.queues[ended.claim.queue_index].group, now);
        let next = index.and_then(|index| self.start_job(index, now));
        let runs_low = next.as_ref().is_none_or(|next| {
            let queue = &self.queues[next.job.claim.queue_index];
            queue.ahead.is_empty() || queue.ahead.len() == queue.low_water()
        });
        let is_first_outcome = self.source(ended.claim.source).done.len() == 1;
        (next, runs_low || is_first_outcome)
    }

    /// How long a source's outcomes wait for more to join them, after this many such pauses.
    pub fn pause_before_finish(&self, id: SourceId, pauses: usize) -> Option<Duration> {
        let source = &self.sources[id.0];
        if source.done.is_empty() {
            return None;
        }
        let is_stocked = |queue: &QueueState<H>| queue.source == id && !queue.ahead.is_empty();
        let expects_more = source.running > 0 || self.watched_queues().any(is_stocked);
        // Only quick jobs are claimed ahead. Slow ones are not worth more than one short pause.
        let are_quick = self.ahead_count() > 0;
        let most_pauses = if are_quick { MOST_PAUSES } else { 1 };
        if !expects_more || pauses >= most_pauses {
            return None;
        }
        // Sources that share the slots each take that much longer to fill a call.
        let is_rival = |other: &&SourceId| **other != id && self.sources[other.0].running > 0;
        let rivals = (self.present.iter().filter(is_rival)).take(MOST_RIVALS);
        Some(PAUSE + PAUSE_FOR_RIVAL * if are_quick { rivals.count() as u32 } else { 0 })
    }
}
