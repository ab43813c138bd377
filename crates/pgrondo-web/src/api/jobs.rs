//! Enqueueing, reading and changing jobs. Nothing about one job is cached here.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use pgrondo::admin::{Action, Filter, JobState};
use pgrondo::{NewJob, Options, Target};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::ignored::Query;
use super::{Body, Shared, cached, no_such_address, refuse_unknown, send, send_changed};
use crate::bulk;
use crate::filter::{self, CHOOSING};
use crate::guard::text;
use crate::params::whole_number;
use crate::problem::{LOOKUP_LIMIT, Problem, within};
use crate::site::HOUR;
use crate::visit::{Answer, Visit};

const LONGEST_KEY: usize = 255;

/// The fields and options of an enqueue.
const ENQUEUE_NAMES: &[&str] = &[
    "kind",
    "args",
    "queue",
    "options",
    "priority",
    "run_at",
    "delay",
    "expires_at",
    "max_attempts",
    "step_attempts",
    "backoff",
    "timeout",
    "unique_key",
    "on_duplicate",
    "unique_while",
    "unique_for",
    "key",
    "key_limit",
    "key_rate",
    "key_burst",
    "cost",
    "on_dead",
    "after",
    "on_parent_failure",
    "batch",
    "meta",
    "notify",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Enqueue<'a> {
    kind: String,
    #[serde(borrow, default = "empty_object")]
    args: &'a RawValue,
    queue: Option<String>,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

pub fn empty_object<'a>() -> &'a RawValue {
    serde_json::from_str("{}").expect("it is JSON")
}

pub async fn enqueue(
    State(site): Shared,
    headers: HeaderMap,
    mut query: Query,
    body: Body,
) -> Answer {
    let asked: Enqueue = body.parse("{}")?;
    query.forget("queue", asked.queue.as_deref().unwrap_or("default"));
    query.refuse(ENQUEUE_NAMES, &body)?;
    let key = text(&headers, "idempotency-key");
    let options = read_options(asked.options, asked.queue, key)?;
    let job = NewJob::raw(asked.kind, asked.args.get()).options(options);
    let enqueued = within(LOOKUP_LIMIT, job.enqueue(&site.db).into_future()).await?;
    let status = if enqueued.duplicate {
        StatusCode::OK
    } else {
        StatusCode::CREATED
    };
    Ok((
        status,
        Json(json!({ "id": enqueued.id, "duplicate": enqueued.duplicate })),
    )
        .into_response())
}

pub fn read_options(
    given: Option<&RawValue>,
    queue: Option<String>,
    idempotency_key: Option<&str>,
) -> Result<Options, Problem> {
    let given = given.map_or("{}", RawValue::get);
    let options = queue
        .into_iter()
        .fold(Options::from_json(given)?, Options::queue);
    match idempotency_key {
        Some(key) => once(options, key, given),
        None => Ok(options),
    }
}

/// An idempotency key is a unique key that also counts for a day after its job has ended.
fn once(options: Options, key: &str, given: &str) -> Result<Options, Problem> {
    if !(1..=LONGEST_KEY).contains(&key.len()) {
        let message = format!("an Idempotency-Key has 1 to {LONGEST_KEY} ASCII characters");
        return Err(Problem::invalid(message));
    }
    let given: HashMap<String, Option<&RawValue>> = serde_json::from_str(given).unwrap_or_default();
    let has = |name: &str| given.get(name).is_some_and(Option::is_some);
    if let Some(name) = ["unique_key", "unique_while", "on_duplicate"]
        .into_iter()
        .find(|name| has(name))
    {
        return Err(Problem::invalid(format!(
            "the option {name} cannot go with an Idempotency-Key"
        )));
    }
    let options = options.unique_key(format_args!("idempotency:{key}"));
    Ok(if has("unique_for") {
        options
    } else {
        options.unique_for(24 * HOUR)
    })
}

pub async fn list(Visit { site, params, .. }: Visit) -> Answer {
    refuse_unknown(&params, &[CHOOSING, &["before", "limit"]].concat())?;
    send(within(LOOKUP_LIMIT, site.db.list_jobs(&filter::read(&params)?)).await?)
}

pub async fn dead_causes(Visit { site, params, .. }: Visit) -> Answer {
    refuse_unknown(&params, CHOOSING)?;
    let causes = site.dead_causes(filter::read(&params)?, None).await?;
    Ok(cached(causes.at, &*causes))
}

pub async fn show(State(site): Shared, Path(id): Path<String>) -> Answer {
    let id = whole_number("id", &id)?;
    send(
        within(LOOKUP_LIMIT, site.db.job(id))
            .await?
            .ok_or_else(|| Problem::no_job(id))?,
    )
}

pub async fn part(
    Visit { site, params, .. }: Visit,
    Path((id, part)): Path<(String, String)>,
) -> Answer {
    refuse_unknown(&params, &["limit"])?;
    let (db, id) = (&site.db, whole_number("id", &id)?);
    let limit = params.number("limit")?.unwrap_or(1000);
    within(LOOKUP_LIMIT, async {
        let explanation = db.explain(id).await?.ok_or_else(|| Problem::no_job(id))?;
        match part.as_str() {
            "explain" => send(explanation),
            "attempts" => send(db.attempts(id).await?),
            "details" => send(db.job_details(id).await?),
            "steps" => send(db.steps(id).await?),
            "parents" => send(db.parents(id, limit).await?),
            "children" => send(db.children(id, limit).await?),
            "called-jobs" => send(db.called_jobs(id, limit).await?),
            _ => Err(no_such_address()),
        }
    })
    .await
}

/// What the caller saw of a job. It is changed only if that is still so.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    state: Option<JobState>,
    as_of: Option<jiff::Timestamp>,
}

/// The first release ignored this body, so a program may send any other field, such as `state`.
#[derive(Default, Deserialize)]
struct ChangeOne {
    #[serde(default)]
    only_if: Expected,
}

pub async fn change(
    State(site): Shared,
    Path((id, action)): Path<(String, String)>,
    query: Query,
    body: Body,
) -> Answer {
    let (db, id) = (&site.db, whole_number("id", &id)?);
    let Expected { state, as_of } = body.parse_if_object::<ChangeOne>()?.only_if;
    query.refuse(&["only_if"], &body)?;
    query.refuse_with_fields(&[], &body)?;
    let expects = state.is_some() || as_of.is_some();
    let if_expected = |action| {
        let mut filter = Filter::new().ids([id]);
        filter.state = state;
        (as_of.into_iter()).fold(db.change_jobs(action, &filter), |it, time| it.as_of(time))
    };
    let changed = within(LOOKUP_LIMIT, async {
        let changed = match action.as_str() {
            "cancel" if expects => if_expected(Action::Cancel).await?.changed > 0,
            "retry" if expects => if_expected(Action::Retry).await?.changed > 0,
            "erase" if expects => return Err(Problem::invalid("an erase takes no only_if")),
            "cancel" => db.cancel(id).await?,
            "retry" => db.retry(id).await?,
            "erase" => db.erase(id).await?,
            _ => return Err(no_such_address()),
        };
        if !changed && db.explain(id).await?.is_none() {
            return Err(Problem::no_job(id));
        }
        Ok(changed)
    })
    .await?;
    if action == "erase" {
        site.forget();
    }
    send_changed(changed)
}

pub async fn signal(
    State(site): Shared,
    Path((id, name)): Path<(String, String)>,
    body: Body,
) -> Answer {
    let (db, id) = (&site.db, whole_number("id", &id)?);
    let payload: &RawValue = body.parse("null")?;
    let stored = within(LOOKUP_LIMIT, async {
        match db.signal(id, &name, payload).await {
            Err(error) if !error.is_transient() && db.explain(id).await?.is_none() => {
                Err(Problem::no_job(id))
            }
            sent => Ok(sent?),
        }
    });
    send(json!({ "stored": stored.await? }))
}

pub async fn signal_unique(
    Visit { site, params, .. }: Visit,
    Path((kind, unique_key, name)): Path<(String, String, String)>,
    body: Body,
) -> Answer {
    refuse_unknown(&params, &["queue"])?;
    let queue = params.get("queue").unwrap_or("default");
    let payload: &RawValue = body.parse("null")?;
    let stored = site
        .db
        .signal_unique(&kind, &unique_key, &name, payload, queue);
    send(json!({ "stored": within(LOOKUP_LIMIT, stored).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChangeMany {
    /// Never left out: choosing every job takes an explicit `{}`.
    filter: Filter,
    #[serde(default)]
    dry_run: bool,
    rate: Option<String>,
    to: Option<String>,
    /// What a dry run returned.
    counted: Option<String>,
}

pub async fn change_many(
    State(site): Shared,
    Path(name): Path<String>,
    query: Query,
    body: Body,
) -> Answer {
    let asked: ChangeMany = body.parse("{}")?;
    let fields = ["filter", "rate", "to", "counted", "before", "limit"];
    query.refuse(&[CHOOSING, &fields].concat(), &body)?;
    if !asked.dry_run {
        refuse_unset(&body.parse::<Value>("{}")?["filter"])?;
    }
    let mut change = site
        .db
        .change_jobs(bulk::action(&name, asked.to.as_deref())?, &asked.filter);
    if let Some(rate) = &asked.rate {
        change = change.rate(rate);
    }
    if let Some(counted) = asked.counted {
        change = change.only(counted);
    }
    if asked.dry_run {
        let (count, counted) = bulk::count(change).await?;
        let mut answer = json!(count);
        answer["counted"] = counted.into();
        return send(answer);
    }
    send(
        site.start_bulk(&name, change)
            .await
            .expect("the task is never aborted")?,
    )
}

/// A forgotten variable must not widen a change to every job. Beside a condition that is set, the
/// first release's names may be unset, since a program may send all of them each time.
fn refuse_unset(filter: &Value) -> Result<(), Problem> {
    let is_unset = |(name, value): &(&String, &Value)| {
        value.is_null() || (*value == "" && ["search", "error"].contains(&name.as_str()))
    };
    let (unset, set): (Vec<_>, Vec<_>) =
        filter.as_object().into_iter().flatten().partition(is_unset);
    let is_refused = |name: &str| set.is_empty() || ["unique_key", "failed"].contains(&name);
    match unset.iter().find(|(name, _)| is_refused(name)) {
        None => Ok(()),
        Some((name, value)) => Err(Problem::invalid(format!("the filter's {name} is {value}"))
            .with_hint("give it a value, or leave it out; the filter {} means every job")),
    }
}
