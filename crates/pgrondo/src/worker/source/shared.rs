//! The core behind its lock, and whatever else all of a worker's sources have in common.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::run::{Run, lock};
use crate::worker::core::{Core, Rules, RunId, Stop};

/// What the worker says of itself in its heartbeats.
#[derive(Debug, Default)]
pub struct Profile {
    pub offers_upkeep: bool,
    /// `None` stands for any.
    pub kinds: Option<Vec<String>>,
    pub info: serde_json::Map<String, serde_json::Value>,
    /// An executor with a loop of its own moves this on as it turns. No beat is sent after it.
    pub beats_until: Option<Instant>,
}

pub struct Shared {
    pub id: String,
    core: Mutex<Core<Run>>,
    rules: OnceLock<Rules>,
    profile: Mutex<Profile>,
    /// Requests to stop that the executor has yet to hear of.
    stops: Mutex<Vec<(RunId, Stop, Option<Instant>)>>,
    /// The size of the args that count against the byte budget.
    pub large_args: Arc<AtomicUsize>,
    /// Asks the dispatcher for a pass.
    pub dispatch: Arc<Notify>,
    pub passed: Notify,
    pub shutdown: CancellationToken,
    pub stop_now: CancellationToken,
    pub ended: CancellationToken,
    /// How many sources can take jobs.
    pub ready: watch::Sender<usize>,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            core: Mutex::new(Core::new(0, Instant::now())),
            rules: OnceLock::new(),
            profile: Mutex::default(),
            stops: Mutex::default(),
            large_args: Arc::default(),
            dispatch: Arc::default(),
            passed: Notify::new(),
            shutdown: CancellationToken::new(),
            stop_now: CancellationToken::new(),
            ended: CancellationToken::new(),
            ready: watch::Sender::new(0),
        }
    }

    /// Fixes the rules, as the worker starts.
    pub fn set_rules(&self, rules: Rules) {
        self.core().rules = self.rules.get_or_init(|| rules).clone();
    }

    pub fn rules(&self) -> &Rules {
        self.rules.get().expect("the worker has started")
    }

    pub fn core(&self) -> MutexGuard<'_, Core<Run>> {
        lock(&self.core)
    }

    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        lock(&self.profile)
    }

    /// Changes the core, and has the dispatcher look at it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Core<Run>, Instant) -> T) -> T {
        let mut core = self.core();
        let now = Instant::now();
        let value = change(&mut core, now);
        // This is not left to the dispatcher, whose thread the handlers may be blocking.
        for (run, reason, deadline) in core.stops.drain(..) {
            run.ask_to_stop(reason, now, deadline);
            lock(&self.stops).push((run.run_id(), reason, deadline));
        }
        drop(core);
        self.dispatch.notify_one();
        value
    }

    pub fn take_stops(&self) -> Vec<(RunId, Stop, Option<Instant>)> {
        std::mem::take(&mut lock(&self.stops))
    }

    /// Waits until a pass of the dispatcher leaves the core in some state.
    pub async fn until(&self, holds: impl Fn(&mut Core<Run>) -> bool) {
        loop {
            let passed = self.passed.notified();
            if holds(&mut self.core()) {
                return;
            }
            passed.await;
        }
    }
}

/// From the operating system, so neither a seed of the application's nor twin containers can make
/// two workers draw the same.
pub fn random_lease() -> i64 {
    getrandom::u64().expect("the system has random numbers") as i64
}
