//! Queues, schedules, batches, workers and storage.

use std::time::Duration;

use axum::extract::{Path, State};
use pgrondo::Target;
use pgrondo::admin::QueueSettings;
use serde::Deserialize;

use super::ignored::{Nothing, OnlyBody, Query};
use super::{Body, Shared, cached, no_such_address, refuse_unknown, send, send_changed};
use crate::params::whole_number;
use crate::problem::{LOOKUP_LIMIT, Problem, within};
use crate::site::HOUR;
use crate::visit::{Answer, Visit};

/// What would confine a pause, a resume or a release to some jobs or to some time.
const NARROWING: &[&str] = &["key", "duration", "until"];

pub async fn view(Visit { site, params, .. }: Visit, Path(view): Path<String>) -> Answer {
    match view.as_str() {
        "queues" => site
            .counts(None)
            .await
            .map(|counts| cached(counts.at, &counts.queues)),
        "tally" => site
            .counts(None)
            .await
            .map(|counts| cached(counts.at, &counts.tally)),
        "workers" => site.workers().await.map(|rows| cached(rows.at, &*rows)),
        "schedules" => site.schedules().await.map(|rows| cached(rows.at, &*rows)),
        "rate-limits" => site.rate_limits().await.map(|rows| cached(rows.at, &*rows)),
        "subscriptions" => site
            .subscriptions()
            .await
            .map(|rows| cached(rows.at, &*rows)),
        "lost-workers" => site
            .lost_workers()
            .await
            .map(|rows| cached(rows.at, &*rows)),
        "worker-jobs" => site.worker_jobs().await.map(|rows| cached(rows.at, &*rows)),
        "unknown-kinds" => site
            .counts(None)
            .await
            .map(|counts| cached(counts.at, &counts.unknown_kinds)),
        "kinds" => {
            refuse_unknown(&params, &["last"])?;
            let rows = site
                .kinds(params.get("last").unwrap_or("hour").parse()?, None)
                .await?;
            Ok(cached(rows.at, &*rows))
        }
        "held-keys" => {
            refuse_unknown(&params, &["queue"])?;
            let rows = site.held_keys(params.get("queue"), None).await?;
            Ok(cached(rows.at, &*rows))
        }
        "segments" => site
            .storage()
            .await
            .map(|storage| cached(storage.at, &storage.segments)),
        "config" => site
            .storage()
            .await
            .map(|storage| cached(storage.at, &storage.config)),
        "history" => {
            refuse_unknown(&params, &["last"])?;
            let last = params
                .get("last")
                .map_or(Ok(HOUR), pgrondo::duration::parse)?;
            site.history(last, None)
                .await
                .map(|rows| cached(rows.at, &*rows))
        }
        "batches" => {
            refuse_unknown(&params, &["before", "limit"])?;
            let limit = params.number("limit")?.unwrap_or(50).min(1000);
            send(
                within(
                    LOOKUP_LIMIT,
                    site.db.batches(params.number("before")?, limit),
                )
                .await?,
            )
        }
        _ => Err(no_such_address()),
    }
}

pub async fn batch(State(site): Shared, Path(id): Path<String>) -> Answer {
    let batch = within(LOOKUP_LIMIT, site.db.batch(whole_number("id", &id)?)).await?;
    send(batch.ok_or_else(|| Problem::not_found(format!("there is no batch {id}")))?)
}

pub async fn cancel_batch(
    State(site): Shared,
    Path(id): Path<String>,
    OnlyBody(body): OnlyBody,
) -> Answer {
    let Nothing {} = body.parse("{}")?;
    let id = whole_number("id", &id)?;
    if within(LOOKUP_LIMIT, site.db.batch(id)).await?.is_none() {
        return Err(Problem::not_found(format!("there is no batch {id}")));
    }
    send_changed(
        site.change(crate::actions::cancel_batch(&site.db, id))
            .await?,
    )
}

const SETTINGS: &[&str] = &[
    "key_limit",
    "max_running",
    "rate",
    "burst",
    "rate_limits",
    "low_priority_share",
    "key_rate",
    "key_burst",
    "on_dead",
    "step_attempts",
];

pub async fn configure_queue(
    State(site): Shared,
    Path(queue): Path<String>,
    query: Query,
    body: Body,
) -> Answer {
    let settings: QueueSettings = body.parse("{}")?;
    query.refuse(SETTINGS, &body)?;
    site.change(site.db.configure_queue(&queue, &settings))
        .await?;
    send_changed(true)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pause {
    reason: Option<String>,
    paused_by: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackOff {
    duration: serde_json::Value,
    key: Option<String>,
}

/// A number of seconds, or a text such as `"90s"`.
fn read_duration(given: &serde_json::Value) -> pgrondo::Result<Duration> {
    match given.as_str() {
        Some(text) => pgrondo::duration::parse(text),
        None => pgrondo::duration::parse(&given.to_string()),
    }
}

pub async fn change_queue(
    State(site): Shared,
    Path((queue, action)): Path<(String, String)>,
    query: Query,
    body: Body,
) -> Answer {
    send_changed(match action.as_str() {
        "pause" => {
            let Pause { reason, paused_by } = body.parse("{}")?;
            query.refuse(NARROWING, &body)?;
            site.change(
                site.db
                    .pause(&queue, reason.as_deref(), paused_by.as_deref()),
            )
            .await?
        }
        "back-off" => {
            query.refuse_all()?;
            let BackOff { duration, key } = body.parse("{}")?;
            let duration = read_duration(&duration)?;
            site.change(site.db.back_off(&queue, duration, key.as_deref()))
                .await?;
            !duration.is_zero()
        }
        "resume" => {
            query.refuse_with_fields(NARROWING, &body)?;
            site.change(site.db.resume(&queue)).await?
        }
        _ => return Err(no_such_address()),
    })
}

#[derive(Default, Deserialize)]
struct Run {
    last_job: Option<i64>,
}

pub async fn change_schedule(
    State(site): Shared,
    Path((name, action)): Path<(String, String)>,
    query: Query,
    body: Body,
) -> Answer {
    match action.as_str() {
        "pause" => {
            query.refuse_with_fields(NARROWING, &body)?;
            send_changed(site.change(site.db.pause_schedule(&name)).await?)
        }
        "resume" => {
            query.refuse_with_fields(NARROWING, &body)?;
            send_changed(site.change(site.db.resume_schedule(&name)).await?)
        }
        "run" => {
            let Run { last_job } = body.parse_if_object()?;
            query.refuse(&["last_job"], &body)?;
            query.refuse_with_fields(&["args", "queue", "options"], &body)?;
            send(
                site.change(site.db.run_schedule_once(&name, last_job))
                    .await?,
            )
        }
        _ => Err(no_such_address()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hold {
    duration: Option<serde_json::Value>,
}

pub async fn change_upkeep(
    State(site): Shared,
    Path(action): Path<String>,
    query: Query,
    body: Body,
) -> Answer {
    match action.as_str() {
        "hold" => {
            let Hold { duration } = body.parse("{}")?;
            query.refuse(NARROWING, &body)?;
            let duration = duration.as_ref().map(read_duration);
            site.change(site.db.hold_upkeep(duration.transpose()?))
                .await?;
        }
        "release" => {
            query.refuse_with_fields(NARROWING, &body)?;
            site.change(site.db.release_upkeep()).await?;
        }
        _ => return Err(no_such_address()),
    }
    send_changed(true)
}
