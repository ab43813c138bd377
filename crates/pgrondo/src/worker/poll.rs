//! Looks for work without being rung: as a safety net, behind a pooler, and to tell when the
//! queues are empty.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::call::Tries;
use super::engine::Engine;
use super::health::Part;
use crate::error::Result;

/// The longest interval where `LISTEN` does not work.
const WITHOUT_LISTENER: Duration = Duration::from_secs(1);

const HAS_WORK: &str = "SELECT pgrondo.has_work($1)";

/// Jobs of other workers count, since they may fail, be rescued or have children.
const IS_BUSY: &str = "SELECT EXISTS (SELECT FROM pgrondo.queues WHERE queue = ANY ($1) \
                                      AND (running > 0 OR ready > 0 AND paused_at IS NULL))";

pub(super) async fn poll(engine: Arc<Engine>) {
    loop {
        let interval = match engine.polling.load(Relaxed) {
            true => Some(
                engine
                    .poll
                    .map_or(WITHOUT_LISTENER, |poll| poll.min(WITHOUT_LISTENER)),
            ),
            false => engine.poll,
        };
        let asked = engine.poll_now.notified();
        match interval {
            Some(interval) => drop(tokio::time::timeout(interval, asked).await),
            None => asked.await,
        }
        let queues = engine.desk().queue_names();
        if !queues.is_empty() {
            engine.health.note(Part::Poll, look(&engine, &queues).await);
        }
    }
}

/// Has the queues that are worth a claim make one. Returns whether there are any.
async fn look(engine: &Engine, queues: &[String]) -> Result<bool> {
    let params: &crate::db::Params<'_> = &[(&queues, Type::TEXT_ARRAY)];
    let found: Vec<String> = engine.value(HAS_WORK, params, Tries::default()).await?;
    engine.update(|desk, now| desk.polled(&found, now));
    Ok(!found.is_empty())
}

/// Returns once no job of the worker's queues runs anywhere or could start.
pub(super) async fn until_empty(engine: &Engine) {
    let mut tries = Tries::default();
    loop {
        let _ = engine.health.watch().wait_for(|ready| *ready).await;
        if !engine.desk().leases.is_empty() {
            engine.until(|desk| desk.leases.is_empty()).await;
        }
        let queues = engine.desk().queue_names();
        let is_busy = async {
            let params: &crate::db::Params<'_> = &[(&queues, Type::TEXT_ARRAY)];
            // The first look spares the costly count. The second sees what a job left behind that
            // ended just before it.
            Ok(look(engine, &queues).await?
                || engine.value(IS_BUSY, params, tries).await?
                || look(engine, &queues).await?)
        };
        if engine.health.note(Part::Poll, is_busy.await) == Some(false) {
            return;
        }
        tries.pause().await;
    }
}
