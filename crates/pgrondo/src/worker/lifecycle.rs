//! A worker from its start to its last word.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::call::{Tries, in_time};
use super::engine::{self, Engine, Shared};
use super::health::Part;
use super::heartbeat::Heartbeat;
use super::run::Stop;
use super::{finish, listen, poll, upkeep};
use crate::Schedule;
use crate::db::Connector;
use crate::error::{Error, ErrorKind, Result};

const SCHEMA_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// How long a shutdown waits for a handler that cannot be aborted, as it blocks its thread.
const STUCK_PATIENCE: Duration = Duration::from_secs(1);

/// What matters only at a worker's start and end.
pub(super) struct Plan {
    pub(super) listener: Arc<Connector>,
    pub(super) schedules: Vec<Schedule>,
    pub(super) shutdown_grace: Duration,
    pub(super) until_empty: bool,
}

/// Ends every task and handler, also when the worker's future is dropped.
pub(super) struct Ending(pub(super) Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        let shared = &self.0;
        shared.update(|desk, now| {
            desk.drain(now);
            desk.stop_all(Stop::Shutdown, now, now);
            desk.set_listener(None, now);
        });
        (shared.health).set(Part::Lifecycle, Some("the worker has stopped".to_owned()));
        shared.ended.cancel();
    }
}

pub(super) async fn run(engine: Arc<Engine>, plan: Plan) -> Result<()> {
    match engine
        .shutdown
        .run_until_cancelled(prepare(&engine, &plan))
        .await
    {
        Some(prepared) => prepared?,
        None => return Ok(()),
    }
    engine.health.started();
    let heartbeat = Heartbeat::start(&engine)?;
    let share = || Arc::clone(&engine);
    engine.spawn(engine::dispatch(share()));
    engine.spawn(finish::finish(share()));
    engine.spawn(listen::listen(share(), Arc::clone(&plan.listener)));
    engine.spawn(poll::poll(share()));
    engine.spawn(watch_schema(share()));
    engine.spawn(upkeep::rescue(share()));
    if engine.upkeep {
        engine.spawn(upkeep::upkeep(share()));
        engine.spawn(upkeep::schedules(share()));
    }
    let queues = engine.desk().queue_names();
    tracing::info!(worker = engine.id, ?queues, "the worker has started");

    tokio::select! {
        () = engine.shutdown.cancelled() => {}
        () = poll::until_empty(&engine), if plan.until_empty => {}
    }
    drain(&engine, plan.shutdown_grace).await;
    heartbeat.leave().await;
    tracing::info!(worker = engine.id, "the worker has stopped");
    Ok(())
}

/// Waits for a schema that it can use, and saves the schedules. Only a bad one makes it give up.
async fn prepare(engine: &Engine, plan: &Plan) -> Result<()> {
    let mut tries = Tries::default();
    loop {
        let prepared = in_time(tries.stretch(engine.patience()), async {
            engine.client.check_schema().await?;
            for schedule in &plan.schedules {
                engine.client.set_schedule(schedule).await?;
            }
            Ok(())
        });
        match prepared.await {
            Ok(()) => {
                engine.health.succeeded(Part::Schema);
                return Ok(());
            }
            Err(error) if is_mistake(&error) => return Err(error),
            Err(error) => {
                engine.health.failed(Part::Schema, &error);
                engine.suspect(&error);
            }
        }
        tries.pause().await;
    }
}

fn is_mistake(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidInput
        || error.sqlstate().is_some_and(|code| code.starts_with("22"))
}

/// Stops claims once a migration has left this version behind.
async fn watch_schema(engine: Arc<Engine>) {
    use ErrorKind::{SchemaMissing, SchemaTooNew, SchemaTooOld};
    loop {
        let is_wrong = engine.desk().schema_is_wrong;
        sleep(if is_wrong {
            Duration::from_secs(1)
        } else {
            SCHEMA_CHECK_INTERVAL
        })
        .await;
        let checked = in_time(engine.patience(), engine.client.check_schema()).await;
        let kind = checked.as_ref().err().map(Error::kind);
        if matches!(
            kind,
            None | Some(SchemaMissing | SchemaTooOld | SchemaTooNew)
        ) {
            engine.update(|desk, _| desk.schema_is_wrong = kind.is_some());
            engine.health.note(Part::Schema, checked);
        }
    }
}

async fn drain(engine: &Engine, grace: Duration) {
    (engine.health).set(Part::Lifecycle, Some(Stop::Shutdown.to_string()));
    let running = engine.update(|desk, now| {
        desk.drain(now);
        desk.running_count()
    });
    // The fleet should learn that these queues, and the upkeep turn, need another worker.
    engine.beat_soon.notify_one();
    if running > 0 {
        tracing::info!("shutting down: waiting for {running} running jobs");
    }
    let ended = || engine.until(|desk| desk.running_count() == 0);
    for wait in [grace, engine.rules.stop_grace] {
        let _ = engine
            .stop_now
            .run_until_cancelled(timeout(wait, ended()))
            .await;
        let stop_grace = engine.rules.stop_grace;
        engine.update(|desk, now| desk.stop_all(Stop::Shutdown, now + stop_grace, now));
    }
    engine.update(|desk, now| desk.stop_all(Stop::Shutdown, now, now));
    if engine.rules.raw {
        ended().await;
    } else if timeout(STUCK_PATIENCE, ended()).await.is_err() {
        tracing::warn!("a handler blocks its thread, and its job is released while it still runs");
    }

    let landed = || {
        let is_settled = |lane: &super::lane::Lane| lane.asked.is_none();
        engine.until(move |desk| desk.done_bytes == 0 && desk.lanes.iter().all(is_settled))
    };
    // Outcomes are worth a wait for as long as the lease may last, but less to someone in a hurry.
    let patience = engine.rules.lease.max(engine.patience());
    let _ = engine
        .stop_now
        .run_until_cancelled(timeout(patience, landed()))
        .await;
    if timeout(Duration::from_secs(2), landed()).await.is_err() {
        tracing::warn!("some outcomes did not reach the database, so their jobs will run again");
    }
}
