//! Brings outcomes to the database in batches, and repeats each until it has landed.
//!
//! Steps are saved by the same task. Both calls lock the jobs' tickets and skip those that are
//! locked, so two tasks would keep getting in each other's way. It writes the feeds too, which must
//! be stored before either.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::call::{Batches, DriverError, Tries, is_refusal, write_jsonb};
use super::database::Source;
use super::health::Part;
use super::{feed, steps};
use crate::db::Params;
use crate::error::Result;
use crate::worker::core::{Done, Encoded, Outcome};

const FINISH: &str = "SELECT id FROM pgrondo.finish($1, $2, $3) WHERE status = 'locked'";

/// The pauses before another try at jobs whose tickets were locked.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn finish(source: Arc<Source>) {
    let mut locked = Vec::new();
    let (mut pause, mut retry_at) = (FIRST_PAUSE, Instant::now());
    loop {
        let has_outcomes = saving_steps(&source, async {
            tokio::select! {
                () = source.outcomes_wait.notified() => true,
                () = source.feeds.due() => false,
                () = sleep_until(retry_at), if !locked.is_empty() => false,
            }
        });
        if has_outcomes.await {
            gather(&source).await;
        }
        let (mut batch, back_offs) = {
            let mut core = source.shared.core();
            let state = core.source(source.id);
            (std::mem::take(&mut state.done), state.unsent_back_offs)
        };
        // After the outcomes are taken, so that none of them has an entry that is left behind.
        feed::write_waiting(&source).await;
        if locked.is_empty() {
            pause = FIRST_PAUSE;
        } else if retry_at <= Instant::now() {
            batch.append(&mut locked);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let was_waiting = !locked.is_empty();
        land(&source, batch, &mut locked).await;
        if back_offs > 0 {
            (source.shared).update(|core, _| core.source(source.id).unsent_back_offs -= back_offs);
        }
        if !was_waiting {
            retry_at = Instant::now() + pause;
        }
    }
}

/// Saves steps while it waits. It looks at both by turns, so neither can starve the other.
async fn saving_steps<T>(source: &Source, wait: impl Future<Output = T>) -> T {
    let mut wait = std::pin::pin!(wait);
    steps::save_waiting(source).await;
    loop {
        tokio::select! {
            biased;
            value = &mut wait => return value,
            () = source.steps_wait.notified() => steps::save_waiting(source).await,
        }
    }
}

/// Waits a moment if more outcomes are about to come, since a call costs far more than a job.
async fn gather(source: &Source) {
    for pauses in 0.. {
        let Some(pause) = source.shared.core().pause_before_finish(source.id, pauses) else {
            return;
        };
        saving_steps(source, sleep(pause)).await;
    }
}

/// Lands every outcome but those whose tickets are locked.
async fn land(source: &Source, all: Vec<Done>, locked: &mut Vec<Done>) {
    let mut batches = Batches::new(all, Done::bytes);
    while let Some((mut batch, bytes)) = batches.next() {
        let skipped = match send(source, &batch, bytes).await {
            Ok(skipped) => skipped,
            Err(refusal) if batch.len() == 1 => fail(source, &batch[0], refusal.message()).await,
            Err(_) => {
                batches.halve(batch);
                continue;
            }
        };
        if !skipped.is_empty() {
            locked.extend(batch.extract_if(.., |done| skipped.contains(&done.id)));
        }
        (source.shared).update(|core, _| core.source(source.id).landed(&batch));
    }
}

/// Fails the attempt whose outcome the database refused.
async fn fail(source: &Source, done: &Done, cause: &str) -> HashSet<i64> {
    // The server's encoding may be what refused it.
    let cause = cause.replace(|c: char| !c.is_ascii(), "?");
    let error = format!("the database refused the handler's outcome: {cause}");
    let outcome = Outcome::Failed {
        error,
        delay: None,
        // The work is done. Another attempt would repeat its effects and meet the same refusal.
        fatal: matches!(done.outcome, Some(Encoded::Result(_))),
    };
    let failed = Done {
        outcome: outcome.encode(),
        ..*done
    };
    send(source, &[failed], 0).await.unwrap_or_else(|error| {
        log!(
            ERROR,
            database = source.name(),
            job = done.id,
            "the job cannot be finished, and is left to rescue: {error}"
        );
        HashSet::new()
    })
}

/// Returns the jobs that were locked. It fails only if the database refuses what the batch holds.
async fn send(source: &Source, batch: &[Done], bytes: usize) -> Result<HashSet<i64>> {
    let leases: Vec<_> = batch.iter().map(|done| done.lease).collect();
    let ids: Vec<_> = batch.iter().map(|done| done.id).collect();
    let outcomes = batch.iter().map(|done| done.outcome.as_ref());
    let is_plain = outcomes.clone().all(|outcome| outcome.is_none());
    let outcomes = (!is_plain).then(|| outcomes.collect::<Vec<_>>());
    let params: &Params<'_> = &[
        (&leases, Type::INT8_ARRAY),
        (&ids, Type::INT8_ARRAY),
        (&outcomes, Type::JSONB_ARRAY),
    ];
    let mut tries = Tries::default();
    loop {
        match source.send(FINISH, params, bytes, tries).await {
            Ok(rows) => {
                source.health.succeeded(Part::Finish);
                return rows.iter().map(|row| Ok(row.try_get(0)?)).collect();
            }
            Err(error) if is_refusal(&error) => {
                source.health.set(Part::Finish, None);
                return Err(error);
            }
            Err(error) => source.health.failed(Part::Finish, &error),
        }
        saving_steps(source, tries.pause()).await;
    }
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, DriverError> {
        Ok(write_jsonb(&self.pieces(), out))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB
    }

    to_sql_checked!();
}
