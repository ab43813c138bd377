//! The job that every cell uses, and its handler.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// With a number of six digits, this makes the args 100 bytes of JSON.
const FILLER: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd";

#[derive(Serialize, Deserialize, Debug)]
pub struct Args {
    /// A run's jobs are numbered from 0.
    pub n: u64,
    filler: Cow<'static, str>,
}

impl Args {
    pub(crate) fn new(n: u64) -> Self {
        let filler = FILLER.into();
        Self { n, filler }
    }
}

#[derive(Default)]
pub struct Handler {
    nap: Duration,
    count: AtomicU64,
    sum: AtomicU64,
    /// Unset outside the pick-up cell, which alone needs memory for each job.
    starts: OnceLock<Mutex<HashMap<u64, Instant>>>,
}

impl Handler {
    pub(crate) fn new(nap: Duration) -> Self {
        Self {
            nap,
            ..Self::default()
        }
    }

    pub async fn run(&self, n: u64) {
        if let Some(starts) = self.starts.get() {
            starts.lock().unwrap().insert(n, Instant::now());
        }
        if !self.nap.is_zero() {
            tokio::time::sleep(self.nap).await;
        }
        self.sum.fetch_add(n, Relaxed);
        self.count.fetch_add(1, Relaxed);
    }

    /// How many jobs have run, and the sum of their numbers.
    pub(crate) fn ran(&self) -> (u64, u64) {
        (self.count.load(Relaxed), self.sum.load(Relaxed))
    }

    pub(crate) fn record_starts(&self) {
        self.starts.get_or_init(Mutex::default);
    }

    pub(crate) fn start_of(&self, n: u64) -> Option<Instant> {
        self.starts.get()?.lock().unwrap().get(&n).copied()
    }
}
