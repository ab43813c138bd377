//! Gives slots to jobs, and takes them back. This is all that the core does for each job.

use std::time::Instant;

use super::job::Handle;
use super::queue::QueueState;
use super::source::Done;
use super::state::{Core, Solo};

/// A job that was given a slot.
#[derive(Debug)]
pub struct Started<H> {
    pub job: H,
    pub at: Instant,
    seat: usize,
}

impl<H: Handle> Core<H> {
    /// Gives a free slot of the group to the queue that has the least of its share.
    pub(super) fn start(&mut self, group_index: usize, now: Instant) -> Option<Started<H>> {
        let (group, queues) = (&mut self.groups[group_index], &self.queues);
        if group.room() == 0 || self.solo == Some(Solo::Waiting) {
            return None;
        }
        (group.stocked).retain(|&index| !queues[index].ahead.is_empty());
        let group = &self.groups[group_index];
        let rank = |queue: &QueueState<H>| {
            let running = queue.running as f64 / f64::from(queue.share.weight);
            (running, queue.usage)
        };
        let (index, _) = (group.stocked.iter())
            .map(|&index| (index, &queues[index]))
            .filter(|(_, queue)| queue.room(group.slots) > 0 && self.may_work(queue.source, now))
            .reduce(|a, b| if rank(b.1) < rank(a.1) { b } else { a })?;
        let queue = &mut self.queues[index];
        let job = queue.ahead.pop_front()?;
        queue.account(now);
        queue.running += 1;
        self.groups[group_index].running += 1;
        let seat = self.free_seats.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        self.seats[seat] = Some(job.clone());
        Some(Started { job, at: now, seat })
    }

    /// Frees a job's slot, without waiting for its finish to land.
    pub fn ended(&mut self, started: &Started<H>, done: Done, now: Instant) {
        let Started { job, at, seat } = started;
        self.seats[*seat] = None;
        self.free_seats.push(*seat);
        let queue = &mut self.queues[job.claim.queue_index];
        queue.account(now);
        queue.running -= 1;
        queue.pace.add_run();
        self.groups[queue.group].running -= 1;
        let counts = &mut self.counts.queues[queue.counts];
        counts.outcomes[done.index] += 1;
        counts.waits.add(job.waited + (*at - job.claim.sent));
        counts.runs.add(now - *at);
        self.source(job.claim.source).push_done(done);
    }

    /// Hands the slot of a job that has just ended to one that waits ahead, which spares a pass.
    /// Also says whether a pass is needed all the same, to claim more or to send outcomes.
    pub fn start_after(&mut self, ended: &H, now: Instant) -> (Option<Started<H>>, bool) {
        let next = self.start(self.queues[ended.claim.queue_index].group, now);
        let runs_low = next.as_ref().is_none_or(|next| {
            let queue = &self.queues[next.job.claim.queue_index];
            queue.ahead.is_empty() || queue.ahead.len() == queue.low_water()
        });
        let is_first_outcome = self.source(ended.claim.source).done.len() == 1;
        (next, runs_low || is_first_outcome)
    }
}
