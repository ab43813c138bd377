//! Handlers that note what they do, for tests of how often and in which order it is done.

use std::sync::{Arc, Mutex};

use pgrondo::{Context, Failure, Worker};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::rig::Rig;

/// What the handlers did, and a gate at which a step waits for the test.
pub struct Scene {
    done: Mutex<Vec<&'static str>>,
    pub gate: Semaphore,
}

impl Scene {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            done: Mutex::default(),
            gate: Semaphore::new(0),
        })
    }

    pub fn done(&self) -> Vec<&'static str> {
        self.done.lock().unwrap().clone()
    }

    pub fn worker<F>(self: &Arc<Self>, rig: &Rig, handler: fn(Context) -> F) -> Worker
    where
        F: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        rig.worker().state(Arc::clone(self)).handle_any(handler)
    }
}

pub async fn note(ctx: &Context, what: &'static str) -> Result<(), Failure> {
    ctx.state::<Arc<Scene>>().done.lock().unwrap().push(what);
    Ok(())
}

pub async fn slow(ctx: &Context) -> Result<(), Failure> {
    note(ctx, "began").await?;
    drop(ctx.state::<Arc<Scene>>().gate.acquire().await?);
    note(ctx, "ended").await
}
