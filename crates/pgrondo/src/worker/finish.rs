//! Brings outcomes to the database in batches, and repeats each until it has landed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::call::Tries;
use super::desk::Done;
use super::engine::Engine;
use super::health::Part;
use super::outcome::Outcome;
use crate::error::{Error, Result};

const FINISH: &str = "SELECT id FROM pgrondo.finish($1, $2, $3::jsonb[]) WHERE status = 'locked'";

/// A larger batch is halved.
const MOST_BYTES: usize = 4 << 20;

/// The pauses before another try at jobs whose tickets were locked.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn finish(engine: Arc<Engine>) {
    let mut locked = Vec::new();
    let (mut pause, mut retry_at) = (FIRST_PAUSE, Instant::now());
    loop {
        tokio::select! {
            () = engine.finish.notified() => gather(&engine).await,
            () = tokio::time::sleep_until(retry_at), if !locked.is_empty() => {}
        }
        let mut batch = std::mem::take(&mut engine.desk().done);
        if locked.is_empty() {
            pause = FIRST_PAUSE;
        } else if retry_at <= Instant::now() {
            batch.append(&mut locked);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let was_waiting = !locked.is_empty();
        let mut batches = vec![batch];
        while let Some(batch) = batches.pop() {
            land(&engine, batch, &mut batches, &mut locked).await;
        }
        if !was_waiting {
            retry_at = Instant::now() + pause;
        }
    }
}

/// Waits a moment if more outcomes are about to come, since a call costs far more than a job.
async fn gather(engine: &Engine) {
    for tick in 0..4 {
        let expected = {
            let desk = engine.desk();
            let running = if tick == 0 { desk.running_count() } else { 0 };
            if desk.done.is_empty() {
                0
            } else {
                running + desk.ahead_count()
            }
        };
        if expected == 0 {
            return;
        }
        tokio::time::sleep(Duration::from_micros(500)).await;
    }
}

/// Lands a batch, or else leaves its halves in `later`.
async fn land(
    engine: &Engine,
    mut batch: Vec<Done>,
    later: &mut Vec<Vec<Done>>,
    locked: &mut Vec<Done>,
) {
    let size = |batch: &[Done]| batch.iter().map(Done::bytes).sum::<usize>();
    let bytes = size(&batch);
    let answer = match batch.len() {
        0 => return,
        2.. if bytes > MOST_BYTES => None,
        1 => Some(send_alone(engine, &batch[0]).await),
        // One bad value fails the whole call. Halving ends with each suspect sent alone.
        _ => send(engine, &batch).await.ok(),
    };
    let Some(skipped) = answer else {
        later.push(batch.split_off(batch.len() / 2));
        return later.push(batch);
    };
    if !skipped.is_empty() {
        locked.extend(batch.extract_if(.., |done| skipped.contains(&done.id)));
    }
    engine.update(|desk, _| desk.landed(&batch, size(&batch)));
}

async fn send_alone(engine: &Engine, done: &Done) -> HashSet<i64> {
    let refusal = match send(engine, std::slice::from_ref(done)).await {
        Ok(skipped) => return skipped,
        Err(refusal) => refusal,
    };
    // The server's encoding may be what refused it.
    let cause = refusal.message().replace(|c: char| !c.is_ascii(), "?");
    let error = format!("the database refused the handler's outcome: {cause}");
    let failed = Done {
        outcome: Outcome::failed(error).to_json(),
        ..*done
    };
    send(engine, &[failed]).await.unwrap_or_else(|error| {
        tracing::error!(
            job = done.id,
            "the job cannot be finished, and is left to rescue: {error}"
        );
        HashSet::new()
    })
}

/// Returns the jobs that were locked. It fails only if the database refuses what the batch holds.
async fn send(engine: &Engine, batch: &[Done]) -> Result<HashSet<i64>> {
    let leases: Vec<_> = batch.iter().map(|done| done.lease).collect();
    let ids: Vec<_> = batch.iter().map(|done| done.id).collect();
    let outcomes = batch.iter().map(|done| done.outcome.as_deref());
    let is_plain = outcomes.clone().all(|outcome| outcome.is_none());
    let outcomes = (!is_plain).then(|| outcomes.collect::<Vec<_>>());
    let params: &crate::db::Params<'_> = &[
        (&leases, Type::INT8_ARRAY),
        (&ids, Type::INT8_ARRAY),
        (&outcomes, Type::TEXT_ARRAY),
    ];
    let mut tries = Tries::default();
    loop {
        match engine.query(FINISH, params, tries).await {
            Ok(rows) => {
                engine.health.succeeded(Part::Finish);
                return rows.iter().map(|row| Ok(row.try_get(0)?)).collect();
            }
            Err(error) if is_refusal(&error) => {
                engine.health.set(Part::Finish, None);
                return Err(error);
            }
            Err(error) => engine.health.failed(Part::Finish, &error),
        }
        tries.pause().await;
    }
}

/// Whether the data is at fault, and not the server, the schema or our rights.
fn is_refusal(error: &Error) -> bool {
    const CLASSES: [&str; 5] = ["22", "23", "54", "P0", "XX"];
    let is_in_class = |code: &str| CLASSES.iter().any(|class| code.starts_with(class));
    error.sqlstate().is_some_and(is_in_class)
}
