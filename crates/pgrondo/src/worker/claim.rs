//! Makes one claim, and cleans up after one whose answer was lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_postgres::types::Type;

use super::call::{JsonText, Tries, in_time, only, seconds};
use super::desk::Claimed;
use super::engine::Engine;
use super::health::Part;
use super::run::{Row, Run};
use super::sleeper::{Answer, Hold};
use super::turn::Order;
use crate::error::{ErrorKind, Result};

/// In the row of the status, the last column is the database's time.
const CLAIM: &str = "SELECT id, kind, args, attempt::int, priority::int, enqueued_at, options, status, \
                            coalesce(run_at, enqueued_at, statement_timestamp()) \
                     FROM pgrondo.claim($1, $2::uuid, $3, $4, $5::jsonb)";

#[derive(Deserialize)]
struct Status<'a> {
    more: Option<bool>,
    wait: Option<f64>,
    held: Option<String>,
    limited: Option<bool>,
    #[serde(borrow)]
    mark: Option<&'a RawValue>,
}

pub(super) async fn claim(engine: Arc<Engine>, order: Order) {
    let key = (order.lane, order.claim.lease);
    let mut sent = false;
    // A claim of large jobs that timed out must not do so for ever.
    let limit = engine.patience() * if engine.health.is_ready() { 1 } else { 4 };
    let rows = in_time(limit, async {
        let connection = engine.client.connection().await?;
        let options = options(&order);
        let (queue, jobs) = (&*order.claim.queue, order.jobs as i32);
        sent = true;
        let params: &crate::db::Params<'_> = &[
            (&queue, Type::TEXT),
            (&engine.id, Type::TEXT),
            (&order.claim.lease, Type::INT8),
            (&jobs, Type::INT4),
            (&options, Type::TEXT),
        ];
        connection.query_frequent(CLAIM, params).await
    });
    match rows.await.and_then(|rows| read(rows, &order)) {
        Ok(claimed) => {
            engine.health.succeeded(Part::Claim);
            engine.update(|desk, now| desk.claimed(key, claimed, now));
        }
        Err(error) => {
            engine.health.failed(Part::Claim, &error);
            engine.suspect(&error);
            // A session that is ended, or a pooler that lost its server, may answer with an error
            // though the commit went through.
            let is_unsure = |code: &str| code.starts_with("57P") || code.starts_with("08");
            let stray = sent
                && (error.kind() != ErrorKind::Database || error.sqlstate().is_some_and(is_unsure));
            engine.update(|desk, now| desk.claim_failed(key, stray, now));
            if stray {
                release(&engine, &order).await;
            }
        }
    }
}

fn options(order: &Order) -> String {
    let bytes = order.bytes.map(|bytes| format!(r#""max_bytes":{bytes}"#));
    let mark = order.mark.as_ref().map(|mark| format!(r#""mark":{mark}"#));
    let given: Vec<_> = bytes.into_iter().chain(mark).collect();
    format!("{{{}}}", given.join(","))
}

fn read(rows: Vec<tokio_postgres::Row>, order: &Order) -> Result<Claimed> {
    let last = only(&rows)?;
    let status: Status = last
        .try_get::<_, JsonText<'_>>(7)?
        .parse("the claim's status")?;
    let claimed_at: Timestamp = last.try_get(8)?;
    let jobs = rows.len() - 1;
    let mut runs = Vec::with_capacity(jobs);
    for row in &rows[..jobs] {
        let json = |column| -> Result<_> {
            let text: Option<JsonText<'_>> = row.try_get::<usize, _>(column)?;
            Ok(text.map(|text| text.0))
        };
        let waited = claimed_at.duration_since(row.try_get(8)?);
        let row = Row {
            id: row.try_get(0)?,
            kind: row.try_get(1)?,
            args: json(2)?.unwrap_or("null"),
            attempt: row.try_get::<_, i32>(3)?.unsigned_abs(),
            priority: row.try_get::<_, i32>(4)? as u8,
            enqueued_at: row.try_get(5)?,
            options: json(6)?.unwrap_or(""),
            waited: waited.try_into().unwrap_or_default(),
        };
        runs.push(Arc::new(Run::new(Arc::clone(&order.claim), &row)));
    }
    runs.sort_by_key(|run| (run.priority, run.id));
    let answer = Answer {
        jobs,
        full: jobs >= order.jobs,
        more: status.more == Some(true),
        wait: status.wait.map(seconds),
        held: match status.held.as_deref() {
            Some("paused") => Some(Hold::Paused),
            Some("rate_limit") => Some(Hold::RateLimit),
            _ => None,
        },
    };
    let limited = status.limited == Some(true);
    Ok(Claimed {
        runs,
        answer,
        limited,
        mark: status.mark.map(|mark| mark.get().into()),
    })
}

/// Puts back whatever the claim took. It may still be on its way, or wait for a lock, and commit
/// after a release that found nothing. So this tries for a lease period; then rescue takes over.
async fn release(engine: &Engine, order: &Order) {
    let lease = order.claim.lease;
    let (mut tries, mut pause) = (Tries::default(), Duration::from_millis(250));
    let mut give_up_at = None;
    loop {
        let sql = "SELECT pgrondo.release($1)::bigint";
        match engine
            .value::<i64>(sql, &[(&lease, Type::INT8)], tries)
            .await
        {
            Ok(0) => {
                let now = Instant::now();
                if now >= *give_up_at.get_or_insert(now + engine.rules.lease) {
                    break;
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(engine.rules.lease / 4);
            }
            Ok(_) => break,
            Err(_) => tries.pause().await,
        }
    }
    engine.update(|desk, now| {
        desk.strays.retain(|stray| *stray != lease);
        desk.polled(&[order.claim.queue.to_string()], now);
    });
}
