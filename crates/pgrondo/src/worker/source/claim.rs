//! Makes one claim or one look, and cleans up after a claim whose answer was lost.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_postgres::types::Type;

use super::call::{JsonText, Tries, in_time, only, seconds};
use super::database::{Source, query_and_shrink};
use super::health::Part;
use super::run::{LARGE, LargeArgs, Run};
use crate::db::Params;
use crate::error::{ErrorKind, Result};
use crate::worker::core::sleeper::{Answer, Event, Hold};
use crate::worker::core::{Claim, Claimed, Job, Look, Order, Row};

/// In the row of the status, the last column is the database's time. In a job's row, the column
/// before it has the steps.
const CLAIM: &str = "SELECT id, kind, args, attempt::int, priority::int, enqueued_at, options, \
                            CASE WHEN id IS NULL THEN status ELSE status -> 'steps' END, \
                            coalesce(run_at, enqueued_at, statement_timestamp()) \
                     FROM pgrondo.claim($1, $2::uuid, $3, $4, $5::jsonb)";

const LOOK: &str = "SELECT nth::int, status FROM pgrondo.look($1)";

#[derive(Deserialize)]
struct Status<'a> {
    more: Option<bool>,
    wait: Option<f64>,
    held: Option<String>,
    limited: Option<bool>,
    /// From a look: every ticket that it saw seems to be locked.
    locked: Option<bool>,
    #[serde(borrow)]
    mark: Option<&'a RawValue>,
}

impl Status<'_> {
    fn answer(&self) -> Answer {
        Answer {
            more: self.more == Some(true),
            wait: self.wait.map(seconds),
            held: match self.held.as_deref() {
                Some("paused") => Some(Hold::Paused),
                Some("rate_limit") => Some(Hold::RateLimit),
                Some("back_off") => Some(Hold::BackOff),
                _ => None,
            },
            ..Answer::default()
        }
    }
}

pub async fn claim(source: Arc<Source>, order: Order) {
    let claim = &*order.claim;
    let mut sent = false;
    // A claim of large jobs that timed out must not do so for ever.
    let limit = source.patience() * if source.health.is_ready() { 1 } else { 4 };
    let rows = in_time(limit, async {
        let connection = source.client.connection().await?;
        let (queue, jobs, options) = (&*claim.queue, order.jobs as i32, options(&order));
        sent = true;
        let params: &Params<'_> = &[
            (&queue, Type::TEXT),
            source.worker_param(),
            (&claim.lease, Type::INT8),
            (&jobs, Type::INT4),
            (&options, Type::TEXT),
        ];
        query_and_shrink(&connection, CLAIM, params, 0).await
    });
    match rows.await.and_then(|rows| read(&source, rows, &order)) {
        Ok(claimed) => {
            source.health.succeeded(Part::Claim);
            (source.shared).update(|core, now| core.claimed(claim, claimed, now));
        }
        Err(error) => {
            source.health.failed(Part::Claim, &error);
            source.suspect(&error);
            // A session that is ended, or a pooler that lost its server, may answer with an error
            // though the commit went through.
            let is_unsure = |code: &str| code.starts_with("57P") || code.starts_with("08");
            let is_lost = sent
                && (error.kind() != ErrorKind::Database || error.sqlstate().is_some_and(is_unsure));
            (source.shared).update(|core, now| core.claim_failed(claim, is_lost, now));
            if is_lost {
                release(&source, claim).await;
            }
        }
    }
}

fn options(order: &Order) -> String {
    let bytes = order.bytes.map(|bytes| format!(r#""max_bytes":{bytes}"#));
    let hint = order.hint.as_ref().map(|mark| format!(r#""mark":{mark}"#));
    let steps = order.with_steps.then(|| r#""steps":true"#.to_owned());
    let given: Vec<_> = [bytes, hint, steps].into_iter().flatten().collect();
    format!("{{{}}}", given.join(","))
}

fn read(
    source: &Source,
    mut rows: Vec<tokio_postgres::Row>,
    order: &Order,
) -> Result<Claimed<Run>> {
    let last = rows.split_off(rows.len().saturating_sub(1));
    let last = only(&last)?;
    let status: Status = (last.try_get::<_, JsonText<'_>>(7)?).parse("the claim's status")?;
    let claimed_at = last.try_get(8)?;
    let mut jobs = Vec::with_capacity(rows.len());
    // Each row is dropped once it is read, so large args are not held twice for long.
    for row in rows {
        jobs.push(read_job(source, &row, &order.claim, claimed_at)?);
    }
    jobs.sort_by_key(|job| (job.priority, job.id));
    Ok(Claimed {
        answer: Answer {
            jobs: jobs.len(),
            full: jobs.len() >= order.jobs,
            ..status.answer()
        },
        jobs,
        limited: status.limited == Some(true),
        hint: status.mark.map(|mark| mark.get().into()),
    })
}

fn read_job(
    source: &Source,
    row: &tokio_postgres::Row,
    claim: &Arc<Claim>,
    claimed_at: SystemTime,
) -> Result<Run> {
    let json = |column| -> Result<_> {
        let text: Option<JsonText<'_>> = row.try_get::<usize, _>(column)?;
        Ok(text.map(|text| text.0))
    };
    let (shared, args) = (&source.shared, json(2)?.unwrap_or("null"));
    let is_large = args.len() > LARGE && shared.rules().byte_budget.is_some();
    // The driver reads this type several times faster than it does a `Timestamp`.
    let (enqueued_at, due_at): (SystemTime, SystemTime) = (row.try_get(5)?, row.try_get(8)?);
    let row = Row {
        id: row.try_get(0)?,
        kind: row.try_get(1)?,
        args: if is_large { "" } else { args },
        args_len: args.len(),
        attempt: row.try_get::<_, i32>(3)?.unsigned_abs(),
        priority: row.try_get::<_, i32>(4)? as u8,
        enqueued_at: Timestamp::try_from(enqueued_at).unwrap_or_default(),
        options: json(6)?.unwrap_or(""),
        steps: json(7)?.filter(|steps| *steps != "null").unwrap_or(""),
        waited: claimed_at.duration_since(due_at).unwrap_or_default(),
    };
    let run = Run::new(Job::new(Arc::clone(claim), &row));
    if is_large {
        let args = LargeArgs::new(args, &shared.large_args, &shared.dispatch);
        run.extras(|extras| extras.large_args = Some(args));
    }
    Ok(run)
}

/// Puts back whatever the claim took. It may still be on its way, or wait for a lock, and commit
/// after a release that found nothing. So this tries for a lease period; then rescue takes over.
async fn release(source: &Source, claim: &Claim) {
    let (mut tries, mut pause) = (Tries::default(), Duration::from_millis(250));
    let mut give_up_at = None;
    loop {
        let sql = "SELECT pgrondo.release($1)::bigint";
        let params: &Params<'_> = &[(&claim.lease, Type::INT8)];
        match source.value::<i64>(sql, params, tries).await {
            Ok(0) => {
                let now = Instant::now();
                if now >= *give_up_at.get_or_insert(now + source.lease_period()) {
                    break;
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(source.lease_period() / 4);
            }
            Ok(_) => break,
            Err(_) => tries.pause().await,
        }
    }
    source.shared.update(|core, now| {
        (core.source(source.id).lost_claims).retain(|lease| *lease != claim.lease);
        core.polled(source.id, &claim.queue, now);
    });
}

pub async fn look(source: Arc<Source>, look: Look) {
    let (indexes, names): (Vec<_>, Vec<_>) =
        (look.queues.iter().map(|(index, name)| (*index, &**name))).unzip();
    let seen = source.health.note(Part::Claim, see(&source, &names).await);
    let events = seen.unwrap_or_else(|| vec![Event::ClaimFailed; names.len()]);
    let news = indexes.into_iter().zip(events).collect();
    (source.shared).update(|core, now| core.looked(source.id, news, now));
}

async fn see(source: &Source, queues: &[&str]) -> Result<Vec<Event>> {
    let params: &Params<'_> = &[(&queues, Type::TEXT_ARRAY)];
    // A queue of which there is nothing to say has no row.
    let mut events = vec![Event::Claimed(Answer::default()); queues.len()];
    for row in source.query(LOOK, params, Tries::default()).await? {
        let status: Status = (row.try_get::<_, JsonText<'_>>(1)?).parse("a queue's status")?;
        events[row.try_get::<_, i32>(0)? as usize - 1] = match status.answer() {
            Answer { more: true, .. } if status.locked != Some(true) => Event::Sighted,
            answer => Event::Claimed(answer),
        };
    }
    Ok(events)
}
