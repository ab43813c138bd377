//! One queue on the desk: its jobs in hand, its claim under way and its sleeper.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::pace::Pace;
use super::queue::Queue;
use super::run::Run;
use super::sleeper::Sleeper;

/// A claim under way, and the news that overtook its answer.
#[derive(Debug, Default)]
pub(super) struct Asked {
    pub(super) jobs: usize,
    pub(super) cancelled: Vec<i64>,
    /// The queue may have been paused since.
    pub(super) outdated: bool,
    /// Its jobs may have been rescued since.
    pub(super) void: bool,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) name: Arc<str>,
    /// The supervisor's pool that it belongs to.
    pub(super) group_name: Option<Arc<str>>,
    pub(super) concurrency: Option<usize>,
    pub(super) weight: u32,
    /// A dropped lane stays until its jobs have ended.
    pub(super) served: bool,
    /// Its place among the desk's groups, and among its metrics.
    pub(super) group: usize,
    pub(super) tally: usize,
    pub(super) limit: usize,
    pub(super) running: usize,
    /// Claimed and not started, in the order in which they will.
    pub(super) ahead: VecDeque<Arc<Run>>,
    pub(super) asked: Option<Asked>,
    /// How many jobs the latest claim could take ahead.
    pub(super) batch: usize,
    /// The queue has a rate limit or a cap, which count a job from its claim.
    pub(super) limited: bool,
    /// From a claim that found nothing, as JSON. It makes the next one quicker.
    pub(super) mark: Option<Box<str>>,
    /// Slot-seconds used, over its weight.
    pub(super) usage: f64,
    pub(super) pace: Pace,
    pub(super) sleeper: Sleeper,
    /// New for each `LISTEN`, so that an answer about an earlier one finds no lane.
    pub(super) subscription: Option<u64>,
    pub(super) doorbell: Option<Arc<str>>,
    /// When each claim with jobs in `ahead` arrived.
    pub(super) arrivals: VecDeque<(i64, Instant)>,
    accounted_at: Instant,
    last_priority: u8,
}

impl Lane {
    pub(super) fn new(queue: &Queue, group_name: Option<&str>, tally: usize, now: Instant) -> Self {
        Self {
            name: queue.name.as_str().into(),
            group_name: group_name.map(Arc::from),
            concurrency: queue.concurrency,
            weight: queue.weight,
            served: true,
            group: 0,
            tally,
            limit: 0,
            running: 0,
            ahead: VecDeque::new(),
            asked: None,
            batch: 0,
            limited: false,
            mark: None,
            usage: 0.0,
            pace: Pace::default(),
            sleeper: Sleeper::new(),
            subscription: None,
            doorbell: None,
            arrivals: VecDeque::new(),
            accounted_at: now,
            last_priority: 0,
        }
    }

    /// Books the time of its running jobs. Call it before their number changes.
    pub(super) fn account(&mut self, now: Instant) {
        if now > self.accounted_at {
            let slot_seconds = self.running as f64 * (now - self.accounted_at).as_secs_f64();
            self.pace.add_busy(slot_seconds);
            self.usage += slot_seconds / f64::from(self.weight);
            self.accounted_at = now;
        }
    }

    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.running)
    }

    /// Jobs that wait here or are on their way.
    pub(super) fn coming(&self) -> usize {
        self.ahead.len() + self.asked.as_ref().map_or(0, |asked| asked.jobs)
    }

    /// How many slots have work lined up, where a whole batch counts for all of them.
    pub(super) fn stocked_slots(&self) -> usize {
        let slots = (self.coming() * self.limit).div_ceil(self.batch.max(self.limit).max(1));
        slots.min(self.limit)
    }

    /// The next claim goes out early, since on a busy server it takes nearly as long as a batch
    /// lasts. Not at once: a few jobs must first show that they are as fast as foreseen.
    pub(super) fn low_water(&self) -> usize {
        self.batch * 7 / 8
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running == 0 && self.coming() == 0
    }

    /// Lines up a claim's jobs, which are sorted. Only newly urgent ones go to the front: if all
    /// were sorted in, the share that the queue keeps for low priorities would never start.
    pub(super) fn line_up(&mut self, mut runs: Vec<Arc<Run>>, now: Instant) {
        let Some(first) = runs.first() else { return };
        self.arrivals.push_back((first.claim.lease, now));
        let priority = first.priority;
        if priority < self.last_priority {
            let waiting = self.ahead.iter().map(|run| run.priority);
            let best = waiting.fold(self.last_priority, u8::min);
            let urgent = runs.partition_point(|run| run.priority < best);
            for run in runs.drain(..urgent).rev() {
                self.ahead.push_front(run);
            }
        }
        self.last_priority = priority;
        self.ahead.extend(runs);
    }

    /// When the job that has waited longest arrived.
    pub(super) fn waiting_since(&mut self) -> Option<Instant> {
        while let Some(&(lease, at)) = self.arrivals.front() {
            // Its jobs are nearly always at the front, or the lane is down to its low water.
            if self.ahead.iter().any(|run| run.claim.lease == lease) {
                return Some(at);
            }
            self.arrivals.pop_front();
        }
        None
    }
}
