//! The job that every cell uses, and its handler.

use std::borrow::Cow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Setup, clock};

/// With a number of six digits, this makes the args 100 bytes of JSON.
const FILLER: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd";

/// The options of an everyday job, beside its trace.
pub const MAX_ATTEMPTS: u8 = 5;
pub const PRIORITY: u8 = 2;
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Which options a run's jobs have. Only pgrondo is given those after `Everyday`.
#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Plain,
    Everyday,
    Delayed,
    /// Over 100 keys, with no limit.
    Keyed,
    /// Over 1,000 keys, with a limit of 2.
    Limited,
    Unique,
    /// Plain, but of a kind that the Python tasks run in three steps.
    Steps,
}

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

    /// A trace of this job's own.
    pub fn meta(&self) -> Value {
        json!({ "traceparent": format!("00-{:032x}-00f067aa0ba902b7-01", self.n + 1) })
    }

    /// An everyday job's options, for a system that can only store them.
    pub fn options(&self) -> Value {
        json!({
            "max_attempts": MAX_ATTEMPTS,
            "timeout": TIMEOUT.as_secs(),
            "priority": PRIORITY,
            "meta": self.meta(),
        })
    }
}

#[derive(Default)]
pub struct Handler {
    nap: Duration,
    count: AtomicU64,
    sum: AtomicU64,
    /// Kept only in the cells that time each job, since it takes memory.
    starts: Option<Mutex<Vec<(u64, f64)>>>,
}

impl Handler {
    pub(crate) fn new(setup: &Setup) -> Self {
        Self {
            nap: Duration::from_millis(setup.nap_ms),
            starts: setup.timed.then(Mutex::default),
            ..Self::default()
        }
    }

    pub async fn run(&self, n: u64) {
        if let Some(starts) = &self.starts {
            starts.lock().unwrap().push((n, clock()));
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

    /// Each job's number, and when its handler started.
    pub(crate) fn starts(&self) -> Option<Vec<(u64, f64)>> {
        Some(self.starts.as_ref()?.lock().unwrap().clone())
    }
}
