//! What the worker's tasks share, and the dispatcher that carries out the desk's decisions.

use std::hash::{BuildHasher, RandomState};
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::desk::{Desk, Rules};
use super::handler::Handlers;
use super::health::Health;
use super::{claim, runner};
use crate::client::Client;

/// What the worker says of itself in its heartbeat.
#[derive(Debug, Default)]
pub(super) struct Profile {
    /// `None` stands for any.
    pub(super) kinds: Option<Vec<String>>,
    pub(super) info: serde_json::Map<String, serde_json::Value>,
}

/// The part of a worker that exists before it runs, and that a `Control` reaches.
pub(super) struct Shared {
    pub(super) id: String,
    pub(super) client: Client,
    pub(super) health: Health,
    /// `LISTEN` was found not to work.
    pub(super) polling: AtomicBool,
    pub(super) holds_turn: watch::Sender<bool>,
    desk: Mutex<Desk>,
    profile: Mutex<Profile>,
    // Each of these wakes one task.
    pub(super) dispatch: Notify,
    pub(super) finish: Notify,
    pub(super) beat_soon: Notify,
    pub(super) listen_again: Notify,
    pub(super) poll_now: Notify,
    pub(super) rescue_now: Notify,
    pub(super) schedules_changed: Notify,
    turned: Notify,
    pub(super) shutdown: CancellationToken,
    pub(super) stop_now: CancellationToken,
    pub(super) ended: CancellationToken,
}

impl Shared {
    pub(super) fn new(client: Client) -> Self {
        Self {
            id: new_uuid(),
            client,
            health: Health::new(),
            polling: AtomicBool::new(false),
            holds_turn: watch::Sender::new(false),
            desk: Mutex::new(Desk::new(Instant::now())),
            profile: Mutex::default(),
            dispatch: Notify::new(),
            finish: Notify::new(),
            beat_soon: Notify::new(),
            listen_again: Notify::new(),
            poll_now: Notify::new(),
            rescue_now: Notify::new(),
            schedules_changed: Notify::new(),
            turned: Notify::new(),
            shutdown: CancellationToken::new(),
            stop_now: CancellationToken::new(),
            ended: CancellationToken::new(),
        }
    }

    pub(super) fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn profile(&self) -> MutexGuard<'_, Profile> {
        self.profile.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the desk, and has the dispatcher look at it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Desk, Instant) -> T) -> T {
        let value = change(&mut self.desk(), Instant::now());
        self.dispatch.notify_one();
        value
    }

    /// Waits until a turn of the dispatcher leaves the desk in some state.
    pub(super) async fn until(&self, holds: impl Fn(&Desk) -> bool) {
        loop {
            let turned = self.turned.notified();
            if holds(&self.desk()) {
                return;
            }
            turned.await;
        }
    }

    /// Spawns a task that ends with the worker.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }
}

/// A running worker.
pub(super) struct Engine {
    pub(super) shared: Arc<Shared>,
    pub(super) rules: Rules,
    pub(super) handlers: Handlers,
    pub(super) poll: Option<Duration>,
    pub(super) upkeep: bool,
}

impl Deref for Engine {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

pub(super) async fn dispatch(engine: Arc<Engine>) {
    loop {
        let (turn, has_outcomes) = {
            let mut desk = engine.desk();
            let turn = desk.turn(Instant::now(), || random() as i64);
            (turn, !desk.done.is_empty())
        };
        if has_outcomes {
            engine.finish.notify_one();
        }
        // Whatever is spawned last runs first, and a job that has arrived should not wait.
        for order in turn.orders {
            engine.spawn(claim::claim(Arc::clone(&engine), order));
        }
        for job in turn.starts {
            runner::spawn(&engine, job);
        }
        engine.turned.notify_waiters();
        let woken = engine.dispatch.notified();
        match turn.deadline {
            Some(deadline) => drop(tokio::time::timeout_at(deadline.into(), woken).await),
            None => woken.await,
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Keyed by the operating system, so neither a seed of the application's nor twin containers can
/// make two workers draw the same.
pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn new_uuid() -> String {
    let (high, low) = (random(), random());
    format!(
        "{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}",
        high >> 32,
        high >> 16 & 0xffff,
        high & 0xfff,
        low >> 50 | 0x8000,
        low & 0xffff_ffff_ffff
    )
}
