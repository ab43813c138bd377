//! How many jobs to claim ahead of the free slots.
//!
//! The database's cost is per call, so fast jobs are claimed in batches that cover a few
//! milliseconds of work. Slow ones are not: another worker could be running them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The most jobs, and the most bytes of them, that one claim takes ahead.
pub const MOST_JOBS: usize = 4096;
pub const MOST_BYTES: usize = 2 << 20;

/// What each claim keeps of the measurements before it.
const MEMORY: f64 = 0.75;

/// What one queue's jobs have been like.
#[derive(Debug, Default)]
pub struct Pace {
    /// Slot-seconds. Jobs that still run count too, or a few fast ones would hide many stuck ones.
    busy: f64,
    runs: f64,
    bytes_per_job: usize,
}

impl Pace {
    pub fn add_busy(&mut self, slot_seconds: f64) {
        self.busy += slot_seconds;
    }

    pub fn add_run(&mut self) {
        self.runs += 1.0;
    }

    pub fn add_claim(&mut self, jobs: usize, bytes: usize) {
        if let Some(each) = bytes.checked_div(jobs) {
            self.bytes_per_job = each.max(self.bytes_per_job / 2);
        }
        if self.runs > 4.0 {
            self.busy *= MEMORY;
            self.runs *= MEMORY;
        }
    }

    /// How many jobs `slots` get through in `horizon`.
    pub fn batch(&self, slots: usize, horizon: Duration) -> usize {
        let horizon = horizon.as_secs_f64();
        // Slow jobs may end in waves, so however many slots there are, none need come free soon.
        if self.busy >= 2.0 * horizon * self.runs {
            return 0;
        }
        let jobs = (slots as f64 * horizon * self.runs / self.busy) as usize;
        jobs.min(MOST_JOBS)
            .min(MOST_BYTES / self.bytes_per_job.max(1))
    }
}

/// The size of recent claims. A batch grows from it in steps, so that a burst of slow jobs after
/// a lull is not taken whole on the word of the fast ones before it.
#[derive(Debug, Default)]
pub struct Ramp(Option<(usize, Instant)>);

impl Ramp {
    const GROWTH: usize = 4;
    const LULL: Duration = Duration::from_millis(250);

    pub fn add_claim(&mut self, jobs: usize, now: Instant) {
        let largest = self.largest(now);
        if jobs * Self::GROWTH >= largest {
            self.0 = Some((jobs.max(largest), now));
        }
    }

    fn largest(&self, now: Instant) -> usize {
        let recent = self.0.filter(|(_, at)| now < *at + Self::LULL);
        recent.map_or(0, |(jobs, _)| jobs)
    }

    pub fn allowance(&self, now: Instant) -> usize {
        self.largest(now) * Self::GROWTH
    }
}

/// How long a source's recent claims took.
#[derive(Debug, Default)]
pub struct RoundTrip(VecDeque<Duration>);

impl RoundTrip {
    const SAMPLES: usize = 16;
    /// A database that takes longer is more likely stalled than far away.
    const LONGEST: Duration = Duration::from_secs(2);

    pub fn add(&mut self, time: Duration) {
        self.0.truncate(Self::SAMPLES - 1);
        self.0.push_front(time.min(Self::LONGEST));
    }

    /// What even the next claim is sure to take, since the shortest leaves out every hiccup.
    pub fn shortest(&self) -> Duration {
        self.0.iter().min().copied().unwrap_or_default()
    }
}
