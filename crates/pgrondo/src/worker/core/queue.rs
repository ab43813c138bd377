//! One queue of one source: its jobs in hand, its claim under way and its sleeper.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::back_off::BackOff;
use super::chunks::Chunks;
use super::group::Waiter;
use super::job::{Handle, SourceId};
use super::pace::Pace;
use super::sleeper::Sleeper;

/// A queue's part of its group's slots.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub concurrency: Option<usize>,
    pub weight: u32,
}

/// A claim under way, and the news that overtook its answer.
#[derive(Debug, Default)]
pub struct Asked {
    /// How many slots its jobs are meant for.
    pub jobs: usize,
    /// Until when those slots are kept for it, if other databases could use them.
    pub kept_until: Option<Instant>,
    pub cancelled: Vec<i64>,
    pub backed_off: Vec<BackOff>,
    /// The queue may have been paused since.
    pub outdated: bool,
    /// Its jobs may have been rescued since.
    pub void: bool,
}

/// Which list a queue is on. Only busy ones are visited in every pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// On none, until an event or its timer.
    Resting,
    /// On its source's list for the next look.
    Doubtful,
    /// In its group's line for a claim.
    Waiting(Waiter),
    Busy,
}

#[derive(Debug)]
pub struct QueueState<H> {
    pub source: SourceId,
    pub name: Arc<str>,
    /// The supervisor's pool that it belongs to.
    pub group_name: Option<Arc<str>>,
    pub share: Share,
    /// A dropped queue stays until its jobs have ended.
    pub served: bool,
    /// Its group, and the one that it has while it shares no slots with other queues. The queues of
    /// one name in several databases have one own group.
    pub group: usize,
    pub own_group: usize,
    /// Where it is counted.
    pub counts: usize,
    pub place: Place,
    /// It is on the list of queues that the next pass visits.
    pub is_watched: bool,
    /// Its entry among the core's timers.
    pub timer: Option<Duration>,
    pub running: usize,
    /// Claimed and not started, in the order in which they will.
    pub ahead: VecDeque<H>,
    pub chunks: Chunks<H>,
    pub asked: Option<Asked>,
    pub is_looked_at: bool,
    /// There is a reason to think that its next claim will find jobs.
    pub expects_work: bool,
    /// How many claims and looks in a row saw only tickets that others will most likely take.
    pub outrun: u8,
    /// How many jobs the latest claim could take ahead.
    pub batch: usize,
    /// The queue has a rate limit or a cap, which count a job from its claim.
    pub limited: bool,
    /// A handler of its jobs has used steps, so its claims ask for the stored ones.
    pub uses_steps: bool,
    /// The `mark` of a claim that found nothing, as JSON. It makes the next one quicker.
    pub hint: Option<Box<str>>,
    /// Slot-seconds used, over its weight.
    pub usage: f64,
    pub pace: Pace,
    pub sleeper: Sleeper,
    /// The serial number of its subscription.
    pub subscription: Option<u64>,
    /// When each claim with jobs in `ahead` arrived.
    arrivals: VecDeque<(i64, Instant)>,
    accounted_at: Instant,
    last_priority: u8,
}

impl<H: Handle> QueueState<H> {
    pub fn new(
        (source, group_name, name): (SourceId, Option<&str>, &str),
        share: Share,
        own_group: usize,
        counts: usize,
        now: Instant,
    ) -> Self {
        Self {
            source,
            name: name.into(),
            group_name: group_name.map(Arc::from),
            share,
            served: false,
            group: own_group,
            own_group,
            counts,
            place: Place::Resting,
            is_watched: false,
            timer: None,
            running: 0,
            ahead: VecDeque::new(),
            chunks: Chunks::default(),
            asked: None,
            is_looked_at: false,
            expects_work: false,
            outrun: 0,
            batch: 0,
            limited: false,
            uses_steps: false,
            hint: None,
            usage: 0.0,
            pace: Pace::default(),
            sleeper: Sleeper::new(),
            subscription: None,
            arrivals: VecDeque::new(),
            accounted_at: now,
            last_priority: 0,
        }
    }

    /// Books the time of its running jobs. Call it before their number changes.
    pub fn account(&mut self, now: Instant) {
        if now > self.accounted_at {
            let slot_seconds = self.running as f64 * (now - self.accounted_at).as_secs_f64();
            self.pace.add_busy(slot_seconds);
            self.usage += slot_seconds / f64::from(self.share.weight);
            self.accounted_at = now;
        }
    }

    /// How many of its jobs may run at once, in a group with this many slots.
    pub fn limit(&self, slots: usize) -> usize {
        self.share.concurrency.map_or(slots, |own| own.min(slots))
    }

    /// Whether it has a limit besides the slots of its group.
    pub fn has_own_limit(&self) -> bool {
        self.share.concurrency.is_some() && self.group != self.own_group
    }

    /// Jobs and chunks that wait for a slot.
    pub fn lined_up(&self) -> usize {
        self.ahead.len() + self.chunks.closed_count()
    }

    /// Those, and the jobs that are on their way.
    pub fn coming(&self) -> usize {
        self.lined_up() + self.asked.as_ref().map_or(0, |asked| asked.jobs)
    }

    /// How many slots have work lined up, where a whole batch counts for all of them.
    pub fn stocked_slots(&self, slots: usize) -> usize {
        let limit = self.limit(slots);
        let stocked = (self.coming() * limit).div_ceil(self.batch.max(limit).max(1));
        stocked.min(limit)
    }

    /// The next claim goes out early, since on a busy server it takes nearly as long as a batch
    /// lasts. Not at once: a few jobs must first show that they are as fast as foreseen.
    pub fn low_water(&self) -> usize {
        self.batch * 7 / 8
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.lined_up() == 0 && self.asked.is_none() && self.chunks.is_empty()
    }

    /// Lines up a claim's jobs, which are sorted. Only newly urgent ones go to the front: if all
    /// were sorted in, the share that the queue keeps for low priorities would never start.
    pub fn line_up(&mut self, mut jobs: Vec<H>, now: Instant) {
        let Some(first) = jobs.first() else { return };
        self.arrivals.push_back((first.claim.lease, now));
        let priority = first.priority;
        if priority < self.last_priority {
            let waiting = self.ahead.iter().map(|job| job.priority);
            let best = waiting.fold(self.last_priority, u8::min);
            let urgent = jobs.partition_point(|job| job.priority < best);
            for job in jobs.drain(..urgent).rev() {
                self.ahead.push_front(job);
            }
        }
        self.last_priority = priority;
        self.ahead.extend(jobs);
    }

    /// When the job that has waited longest arrived.
    pub fn waiting_since(&mut self) -> Option<Instant> {
        while let Some(&(lease, at)) = self.arrivals.front() {
            // Its jobs are nearly always at the front, or the queue is down to its low water.
            if self.ahead.iter().any(|job| job.claim.lease == lease) {
                return Some(at);
            }
            self.arrivals.pop_front();
        }
        None
    }
}
