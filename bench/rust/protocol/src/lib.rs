//! What every Rust driver shares. bench/README.md describes the protocol.

mod job;
mod serve;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use job::{Args, Handler, MAX_ATTEMPTS, PRIORITY, Shape, TIMEOUT};
pub use serve::serve;

/// A driver's only argument, as JSON.
#[derive(Deserialize, Clone)]
pub struct Setup {
    pub system: String,
    pub url: String,
    /// Whether this process will run a worker.
    pub worker: bool,
    pub shape: Shape,
    pub slots: usize,
    /// Leaves the number of slots to pgrondo.
    pub default_slots: bool,
    pub queues: usize,
    /// How long a handler sleeps.
    pub nap_ms: u64,
    /// Every tenth job fails once.
    pub failing: bool,
    /// Asks for notifications, where they are optional.
    pub notify: bool,
    /// How often a system that has only polling looks for jobs.
    pub poll_ms: u64,
    /// The worker notes when each job starts.
    pub timed: bool,
    /// Jobs will come one a transaction.
    pub singles: bool,
}

impl Setup {
    pub fn from_args() -> Result<Self> {
        let text = std::env::args().nth(1).unwrap_or_default();
        Ok(serde_json::from_str(&text)?)
    }
}

/// The database's own view.
#[derive(Serialize)]
pub struct Counts {
    pub live: i64,
    /// None if the system keeps no trace of a completed job.
    pub completed: Option<i64>,
}

#[expect(async_fn_in_trait, reason = "no caller sends these futures")]
pub trait System {
    async fn install(&self) -> Result<()>;
    /// Opens the connections that the three methods below use.
    async fn connect(&mut self, connections: usize) -> Result<()>;
    async fn send(&self, connection: usize, job: Args) -> Result<()>;
    async fn send_many(&self, jobs: Vec<Args>) -> Result<()>;
    async fn counts(&self) -> Result<Counts>;
    /// Starts a worker, which runs until the process ends.
    async fn work(&mut self, handler: Arc<Handler>) -> Result<()>;
}

/// Seconds on the monotonic clock, which the harness and the other drivers read too.
fn clock() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Runs a part of a worker, and ends the process if that fails.
pub fn spawn(part: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(async {
        if let Err(error) = part.await {
            eprintln!("{error:#}");
            std::process::exit(1);
        }
    });
}
