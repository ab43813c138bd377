//! A worker from its start to its last word.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::core::Stop;
use super::declaration::Declaration;
use super::dispatch::dispatch;
use super::executor::Executor;
use super::source::{
    Heartbeat, Part, Source, Sources, Tries, finish, in_time, listen, poll, upkeep,
};
use crate::db::Connector;
use crate::error::{Error, ErrorKind, Result};

const SCHEMA_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// How long a shutdown waits for a handler that cannot be aborted, as it blocks its thread.
const STUCK_PATIENCE: Duration = Duration::from_secs(1);

/// What matters only at a worker's start and end.
pub(super) struct Plan {
    pub(super) sources: Arc<Sources>,
    pub(super) executor: Arc<dyn Executor>,
    pub(super) listener: Arc<Connector>,
    pub(super) declaration: Declaration,
    pub(super) poll: Option<Duration>,
    pub(super) shutdown_grace: Duration,
    pub(super) until_empty: bool,
}

/// Ends every task and handler, also when the worker's future is dropped.
pub(super) struct Ending(pub(super) Arc<Source>);

impl Drop for Ending {
    fn drop(&mut self) {
        let source = &self.0;
        source.shared.update(|core, now| {
            core.drain(now);
            core.stop_all(Stop::Shutdown, now, now);
            core.set_listening(source.id, false, now);
        });
        (source.health).set(Part::Lifecycle, Some("the worker has stopped".to_owned()));
        source.shared.ended.cancel();
    }
}

pub(super) async fn run(source: Arc<Source>, plan: Plan) -> Result<()> {
    match source
        .shared
        .shutdown
        .run_until_cancelled(prepare(&source, &plan))
        .await
    {
        Some(prepared) => prepared?,
        None => {
            source.shared.end().await;
            return Ok(());
        }
    }
    source.health.started();
    let heartbeat = Heartbeat::start(&source)?;
    let share = || Arc::clone(&source);
    source.shared.spawn(dispatch(plan.sources, plan.executor));
    source.shared.spawn(finish::finish(share()));
    source.shared.spawn(listen::listen(share(), plan.listener));
    source.shared.spawn(poll::poll(share(), plan.poll));
    source.shared.spawn(watch_schema(share()));
    source.shared.spawn(upkeep::rescue(share()));
    if source.shared.profile().offers_upkeep {
        source.shared.spawn(upkeep::upkeep(share()));
        source.shared.spawn(upkeep::schedules(share()));
    }
    let mut queues = source.shared.core().queue_names(source.id);
    queues.sort_unstable();
    tracing::info!(worker = source.shared.id, ?queues, "the worker has started");

    tokio::select! {
        () = source.shared.shutdown.cancelled() => {}
        () = poll::until_empty(&source), if plan.until_empty => {}
    }
    drain(&source, plan.shutdown_grace).await;
    heartbeat.leave().await;
    source.shared.end().await;
    tracing::info!(worker = source.shared.id, "the worker has stopped");
    Ok(())
}

/// Waits for a schema that it can use, and saves the declaration. Only a bad one makes it give up.
async fn prepare(source: &Source, plan: &Plan) -> Result<()> {
    let mut tries = Tries::default();
    loop {
        let prepared = in_time(tries.stretch(source.patience()), async {
            source.client.check_schema().await?;
            plan.declaration.save(source).await
        });
        match prepared.await {
            Ok(()) => {
                source.health.succeeded(Part::Schema);
                return Ok(());
            }
            Err(error) if is_mistake(&error) => return Err(error),
            Err(error) => {
                source.health.failed(Part::Schema, &error);
                source.suspect(&error);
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
async fn watch_schema(source: Arc<Source>) {
    use ErrorKind::{SchemaMissing, SchemaTooNew, SchemaTooOld};
    loop {
        let is_wrong = source.shared.core().source(source.id).schema_is_wrong;
        sleep(if is_wrong {
            Duration::from_secs(1)
        } else {
            SCHEMA_CHECK_INTERVAL
        })
        .await;
        let checked = in_time(source.patience(), source.client.check_schema()).await;
        let kind = checked.as_ref().err().map(Error::kind);
        if matches!(
            kind,
            None | Some(SchemaMissing | SchemaTooOld | SchemaTooNew)
        ) {
            source
                .shared
                .update(|core, _| core.source(source.id).schema_is_wrong = kind.is_some());
            source.health.note(Part::Schema, checked);
        }
    }
}

async fn drain(source: &Source, grace: Duration) {
    (source.health).set(Part::Lifecycle, Some(Stop::Shutdown.to_string()));
    let running = source.shared.update(|core, now| {
        core.drain(now);
        core.running_count()
    });
    // The fleet should learn that these queues, and the upkeep, need another worker.
    source.beat_soon.notify_one();
    if running > 0 {
        tracing::info!("shutting down: waiting for {running} running jobs");
    }
    let ended = || source.shared.until(|core| core.running_count() == 0);
    for wait in [grace, source.shared.rules().stop_grace] {
        let _ = source
            .shared
            .stop_now
            .run_until_cancelled(timeout(wait, ended()))
            .await;
        let stop_grace = source.shared.rules().stop_grace;
        source
            .shared
            .update(|core, now| core.stop_all(Stop::Shutdown, now + stop_grace, now));
    }
    source
        .shared
        .update(|core, now| core.stop_all(Stop::Shutdown, now, now));
    if !source.shared.rules().in_process {
        ended().await;
    } else if timeout(STUCK_PATIENCE, ended()).await.is_err() {
        tracing::warn!("a handler blocks its thread, and its job is released while it still runs");
    }

    let landed = || (source.shared).until(|core| core.unsent_bytes() == 0 && !core.is_claiming());
    // Outcomes are worth a wait for as long as the lease may last, but less to someone in a hurry.
    let patience = source.shared.rules().lease.max(source.patience());
    let _ = source
        .shared
        .stop_now
        .run_until_cancelled(timeout(patience, landed()))
        .await;
    if timeout(Duration::from_secs(2), landed()).await.is_err() {
        tracing::warn!("some outcomes did not reach the database, so their jobs will run again");
    }
}
