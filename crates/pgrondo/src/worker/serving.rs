//! A worker's time with one database: it waits for the schema, starts the tasks, and drains.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::core::Stop;
use super::lifecycle::Plan;
use super::source::{
    Heartbeats, Part, Source, Sources, Tries, finish, in_time, listen, poll, upkeep,
};
use crate::error::{Error, ErrorKind, Result};

const SCHEMA_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// How long a shutdown waits for a handler that cannot be aborted, as it blocks its thread.
const STUCK_PATIENCE: Duration = Duration::from_secs(1);

/// A named database's pool closes all but one of the connections that go unused for this long.
const SPARE_CONNECTION: Duration = Duration::from_secs(5);

/// Returns once the source has drained and signed off. It fails only before it has taken a job.
pub(super) async fn serve(
    source: &Arc<Source>,
    plan: &Plan,
    heartbeats: &Heartbeats,
) -> Result<()> {
    // Boxed, so that a source that has started no longer pays for it.
    let prepared = source
        .leaving
        .run_until_cancelled(Box::pin(prepare(source, plan)));
    if prepared.await.transpose()?.is_none() {
        return Ok(());
    }
    source.health.started();
    let heartbeat = heartbeats.add(source);
    let listener = match &source.database {
        Some(database) => database.listener.as_ref().map(|(_, connector)| connector),
        None => plan.listener.as_ref(),
    };
    let listener = Arc::clone(listener.unwrap_or(source.client.pool().connector()));
    let share = || Arc::clone(source);
    source.spawn(finish::finish(share()));
    source.spawn(listen::listen(share(), listener));
    source.spawn(poll::poll(share(), plan.poll));
    source.spawn(watch_schema(Arc::clone(&plan.sources), share()));
    source.spawn(upkeep::rescue(share()));
    if source.shared.profile().offers_upkeep {
        source.spawn(upkeep::upkeep(share()));
        source.spawn(upkeep::schedules(share()));
    }
    if source.database.is_some() {
        source.spawn(close_spare_connections(share()));
    }
    let (database, worker) = (source.name(), &source.worker);
    let mut queues = source.shared.core().queue_names(source.id);
    queues.sort_unstable();
    log!(INFO, database, worker, ?queues, "the worker has started");

    source.leaving.cancelled().await;
    drain(source, plan.shutdown_grace).await;
    heartbeat.leave().await;
    log!(INFO, database, worker, "the worker has stopped");
    Ok(())
}

async fn close_spare_connections(source: Arc<Source>) {
    loop {
        sleep(SPARE_CONNECTION / 2).await;
        source.client.pool().shrink(SPARE_CONNECTION);
    }
}

/// Waits for a schema that it can use, and saves the declaration. Only a bad one makes it give up.
async fn prepare(source: &Source, plan: &Plan) -> Result<()> {
    let mut tries = Tries::default();
    loop {
        let prepared = in_time(tries.stretch(source.patience()), async {
            source.client.check_schema().await?;
            plan.sources.check_distinct(source).await?;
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
async fn watch_schema(sources: Arc<Sources>, source: Arc<Source>) {
    use ErrorKind::{SchemaMissing, SchemaTooNew, SchemaTooOld};
    loop {
        let is_wrong = source.shared.core().source(source.id).schema_is_wrong;
        sleep(if is_wrong {
            Duration::from_secs(1)
        } else {
            SCHEMA_CHECK_INTERVAL
        })
        .await;
        if sources.roll().len() > 1 {
            source.identify_again().await;
        }
        let checked = source.as_chore(source.client.check_schema());
        let checked = in_time(source.patience(), checked).await;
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
    let (id, database) = (source.id, source.name());
    let why = match source.shared.shutdown.is_cancelled() {
        true => Stop::Shutdown.to_string(),
        false => "the database was removed".to_owned(),
    };
    source.health.set(Part::Lifecycle, Some(why));
    let running = source.shared.update(|core, now| {
        core.drain_source(id, now);
        core.source(id).running
    });
    // The fleet should learn that these queues, and the upkeep, need another worker.
    source.beat_soon.notify_one();
    if running > 0 {
        log!(
            INFO,
            database,
            "shutting down: waiting for {running} running jobs"
        );
    }
    let ended = || source.shared.until(|core| core.source(id).running == 0);
    for wait in [grace, source.shared.rules().stop_grace] {
        let _ = source
            .shared
            .stop_now
            .run_until_cancelled(timeout(wait, ended()))
            .await;
        let stop_grace = source.shared.rules().stop_grace;
        source
            .shared
            .update(|core, now| core.stop_source(id, Stop::Shutdown, now + stop_grace, now));
    }
    source
        .shared
        .update(|core, now| core.stop_source(id, Stop::Shutdown, now, now));
    if !source.shared.rules().in_process {
        ended().await;
    } else if timeout(STUCK_PATIENCE, ended()).await.is_err() {
        log!(
            WARN,
            database,
            "a handler blocks its thread, and its job is released while it still runs"
        );
    }

    let landed =
        || (source.shared).until(|core| core.source(id).done_bytes == 0 && !core.is_claiming(id));
    // Outcomes are worth a wait for as long as the lease may last, but less to someone in a hurry.
    let patience = source.shared.rules().lease.max(source.patience());
    let _ = source
        .shared
        .stop_now
        .run_until_cancelled(timeout(patience, landed()))
        .await;
    if timeout(Duration::from_secs(2), landed()).await.is_err() {
        log!(
            WARN,
            database,
            "some outcomes did not reach the database, so their jobs will run again"
        );
    }
}
