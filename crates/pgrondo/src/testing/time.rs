//! Time in tests: skipping the database's, and keeping clear of tokio's when that is paused.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Runtime;
use tokio_postgres::types::Type;
use tracing::instrument::WithSubscriber;

use crate::worker::time_is_paused;
use crate::{Client, Result};

/// Brings forward all that a job can wait for by the clock. A timer that has a new stamp is found
/// though it now lies behind a bookmark. One that is due at the job's expiry stays with that.
const SKIP: &str = "
    WITH sleeps AS (
        UPDATE pgrondo.step SET result = to_jsonb(result::numeric - $1::numeric)
        WHERE topic IN ('sleep', 'signal', 'signals') AND jsonb_typeof(result) = 'number'
    ), back_offs AS (
        UPDATE pgrondo.backed_off SET until = until - make_interval(secs => $1)
    ), timers AS (
        UPDATE pgrondo.timer SET due = due - make_interval(secs => $1), stamp = pg_current_xact_id()
        WHERE due IS DISTINCT FROM (traits ->> 'expires_at')::timestamptz RETURNING queue
    )
    SELECT pgrondo.wake(queue) FROM timers GROUP BY queue";

/// Leaves out waits for signals and children, and jobs that were put back for another worker.
const NEXT: &str = "
    SELECT extract(epoch FROM min(due) - clock_timestamp())::float8 FROM pgrondo.timer
    WHERE queue = ANY ($1) AND id > 0 AND why <> 'signal' AND (traits ? 'put_back') IS NOT TRUE
      AND isfinite(due) AND due IS DISTINCT FROM (traits ->> 'expires_at')::timestamptz";

pub(super) async fn skip(db: &Client, time: Duration) -> Result<()> {
    let params = [(&time.as_secs_f64() as _, Type::FLOAT8)];
    db.connection().await?.query(SKIP, &params).await.map(drop)
}

/// Skips to the time at which a job of these queues is next due in any database. False if none
/// ever is.
pub(super) async fn skip_to_next(databases: &[Client], queues: &[String]) -> Result<bool> {
    let params = [(&queues as _, Type::TEXT_ARRAY)];
    let mut waits = Vec::new();
    for db in databases {
        let row = db.connection().await?.query_one(NEXT, &params).await?;
        waits.extend(row.try_get::<_, Option<f64>>(0)?);
    }
    let Some(seconds) = waits.into_iter().reduce(f64::min) else {
        return Ok(false);
    };
    for db in databases {
        skip(db, Duration::try_from_secs_f64(seconds).unwrap_or_default()).await?;
    }
    Ok(true)
}

/// Runs work that calls the database. A paused clock would jump to each call's timeout while the
/// answer is on its way, so the work then goes to a runtime with a real one.
pub(super) async fn in_real_time<T: Send + 'static>(work: BoxFuture<'static, T>) -> T {
    // It is never shut down, since the connections that are opened on it go back to their pools.
    static REAL: LazyLock<Runtime> = LazyLock::new(|| {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        (runtime.worker_threads(2).enable_all().build()).expect("a runtime can be started")
    });
    if !time_is_paused() {
        return work.await;
    }
    let work = work.with_current_subscriber();
    // The paused clock stands still for as long as a blocking task runs.
    let ended = tokio::task::spawn_blocking(|| REAL.block_on(work)).await;
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
}
