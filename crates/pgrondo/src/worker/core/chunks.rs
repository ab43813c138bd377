//! Gathers the claimed jobs of one kind and key into chunks, each of which takes one slot.
//!
//! A chunk is open until it is full or its wait is over, and then closed until it gets a slot. An
//! open chunk holds no slot, so one that fills slowly keeps no other job from running.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::job::{Handle, Job};
use super::pace::MOST_JOBS;

/// How the jobs of one kind are gathered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chunking {
    /// The most jobs in a chunk.
    pub size: usize,
    /// How long after the claim of its first job a chunk starts, though it is not full.
    pub wait: Duration,
}

impl Chunking {
    pub const LARGEST: usize = 10_000;
    pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);
}

#[derive(Debug)]
struct Chunk<H> {
    jobs: Vec<H>,
    size: usize,
    /// When it will close, or did.
    closes_at: Instant,
}

/// One queue's chunks that have not started, oldest first.
#[derive(Debug)]
pub struct Chunks<H> {
    open: Vec<Chunk<H>>,
    closed: VecDeque<Chunk<H>>,
    /// How many jobs a claim should bring for each slot, going by the last one.
    jobs_per_slot: usize,
    /// The size of the largest chunks that the last claim had jobs for.
    largest: usize,
    /// Chunks and single jobs take turns at the queue's slots, so that neither starves.
    pub went_last: bool,
}

impl<H> Default for Chunks<H> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            closed: VecDeque::new(),
            jobs_per_slot: 1,
            largest: 1,
            went_last: false,
        }
    }
}

impl<H: Handle> Chunks<H> {
    /// How fast claims grow while their jobs keep sharing chunks.
    const GROWTH: usize = 4;

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    pub fn closed_count(&self) -> usize {
        self.closed.len()
    }

    pub fn job_count(&self) -> usize {
        let all = self.open.iter().chain(&self.closed);
        all.map(|chunk| chunk.jobs.len()).sum()
    }

    pub fn take_closed(&mut self) -> Option<Vec<H>> {
        self.closed.pop_front().map(|chunk| chunk.jobs)
    }

    /// The most jobs that may wait in the open chunks of a queue with this many slots.
    fn capacity(&self, limit: usize) -> usize {
        (self.largest * limit.max(4)).min(self.largest.max(2 * MOST_JOBS))
    }

    /// How many jobs to claim for `slots` of the queue's `limit`.
    pub fn jobs_for(&self, slots: usize, limit: usize) -> usize {
        if self.jobs_per_slot == 1 {
            return slots;
        }
        let room = self.capacity(limit).saturating_sub(self.job_count());
        // What is left over after the full chunks would start as a small one.
        let missing = slots * self.jobs_per_slot - self.open_jobs() % self.jobs_per_slot;
        missing.min(room).max(slots)
    }

    /// Takes the jobs that run in chunks out of a claim's. One with a timeout closes its chunk
    /// within `patience`, since rescue counts that timeout from a lease period after the claim.
    pub fn gather(
        &mut self,
        jobs: &mut Vec<H>,
        kinds: &HashMap<String, Chunking>,
        limit: usize,
        patience: Duration,
        now: Instant,
    ) {
        let (claimed, mut slots, mut started) = (jobs.len(), 0.0, 0);
        let most_open = (4 * limit).clamp(16, 256);
        self.largest = 1;
        for job in jobs.extract_if(.., |job| !job.is_solo() && kinds.contains_key(job.kind())) {
            let Chunking { size, wait } = kinds[job.kind()];
            let is_its = |chunk: &Chunk<H>| {
                (chunk.jobs[0].kind(), chunk.jobs[0].key()) == (job.kind(), job.key())
            };
            let at = self.open.iter().position(is_its).unwrap_or_else(|| {
                started += 1;
                self.open.push(Chunk {
                    jobs: Vec::new(),
                    size,
                    closes_at: now + wait,
                });
                self.open.len() - 1
            });
            let chunk = &mut self.open[at];
            if job.timeout().is_some() {
                chunk.closes_at = chunk.closes_at.min(job.claim.sent + patience);
            }
            chunk.jobs.push(job);
            if chunk.jobs.len() >= chunk.size {
                self.close(at, now);
            } else if self.open.len() > most_open {
                self.close(0, now);
            }
            slots += 1.0 / size as f64;
            self.largest = self.largest.max(size);
        }
        // No more can be claimed for these, so waiting would not fill them.
        while self.open_jobs() >= self.capacity(limit).max(self.largest_open()) {
            self.close(0, now);
        }
        // Jobs of many keys make many small chunks, which another worker could be running.
        let by_size = (claimed as f64 / (slots + jobs.len() as f64)).round() as usize;
        let by_keys = match started {
            0 => by_size,
            _ => (Self::GROWTH * claimed / started).max(self.open_jobs() / self.open.len().max(1)),
        };
        self.jobs_per_slot = by_size.min(by_keys).max(1);
    }

    fn largest_open(&self) -> usize {
        self.open.iter().map(|chunk| chunk.size).max().unwrap_or(1)
    }

    fn open_jobs(&self) -> usize {
        self.open.iter().map(|chunk| chunk.jobs.len()).sum()
    }

    fn close(&mut self, at: usize, now: Instant) {
        let mut chunk = self.open.remove(at);
        chunk.closes_at = now;
        self.closed.push_back(chunk);
    }

    /// Closes the chunks whose wait is over at `time`.
    pub fn close_due(&mut self, time: Instant, now: Instant) {
        while let Some(at) = self.open.iter().position(|chunk| chunk.closes_at <= time) {
            self.close(at, now);
        }
    }

    pub fn close_all(&mut self, now: Instant) {
        self.close_due(now + Chunking::LONGEST_WAIT, now);
    }

    /// Takes out the jobs that match. What is left of a chunk keeps its time.
    pub fn remove(&mut self, is: impl Fn(&Job) -> bool) -> Vec<H> {
        let mut removed = Vec::new();
        for chunk in self.closed.iter_mut().chain(&mut self.open) {
            removed.extend(chunk.jobs.extract_if(.., |job| is(job)));
        }
        self.open.retain(|chunk| !chunk.jobs.is_empty());
        self.closed.retain(|chunk| !chunk.jobs.is_empty());
        removed
    }

    /// For a queue whose group runs no kind in chunks.
    pub fn expect_none(&mut self) {
        self.jobs_per_slot = 1;
    }

    /// Takes out a chunk that has been closed for `patience`.
    pub fn take_late(&mut self, patience: Duration, now: Instant) -> Option<Vec<H>> {
        let is_late = |chunk: &mut Chunk<H>| chunk.closes_at + patience <= now;
        self.closed.pop_front_if(is_late).map(|chunk| chunk.jobs)
    }

    /// When the next chunk closes, or has been closed for `patience`.
    pub fn next_due(&self, patience: Duration) -> Option<Instant> {
        let late_at = self.closed.front().map(|chunk| chunk.closes_at + patience);
        let closes_at = self.open.iter().map(|chunk| chunk.closes_at);
        closes_at.chain(late_at).min()
    }
}
