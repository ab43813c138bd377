//! The JSON API of all databases. A request about one job or batch goes to the database in its id.
//! Any other goes to each, and is answered with a [`Report`].

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use axum::{Json, Router};
use pgrondo::many::{Outcome, Report, Sum};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Answers, Many, Member, read_json, send};
use crate::api::{Body, LARGEST_BODY_MIB};
use crate::place::Place;
use crate::problem::Problem;
use crate::visit::{Answer, Visit};

pub fn routes() -> Router<Arc<Many>> {
    Router::new()
        .route("/api/databases", get(databases))
        .route("/api/{*rest}", any(answer))
        .route("/db/{name}/api/{*rest}", any(no_database))
        .layer(DefaultBodyLimit::max(LARGEST_BODY_MIB << 20))
}

async fn no_database(Path((name, _)): Path<(String, String)>) -> Problem {
    Problem::not_found(format!("there is no database named {name:?}"))
        .with_hint("/api/databases lists them")
}

async fn databases(visit: Visit<Many>) -> Answer {
    let answers = visit.site.each(visit.site.patience, |member| {
        let facts = to_raw_value(&json!({ "target": member.site.target() }));
        std::future::ready(Ok(facts.expect("it is JSON")))
    });
    let answers = answers.await;
    Ok((answers.status(), Json(report(answers, None))).into_response())
}

async fn answer(
    visit: Visit<Many>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (many, path) = (&*visit.site, &uri.path()["/api".len()..]);
    let query = uri.query().map_or(String::new(), |it| format!("?{it}"));
    let segments: Vec<_> = path[1..].split('/').collect();
    if let Some((member, path)) = addressee(many, &method, &segments, uri.path())? {
        return send(&member.api, &method, &(path + &query), &headers, body.0).await;
    }
    many.refuse_ids(|name| visit.params.get(name).is_some(), uri.path())?;
    let bulk = match segments[..] {
        ["bulk", _] if method == Method::POST => Some(Bulk::read(many, &body, uri.path())?),
        _ => None,
    };
    let address = format!("{path}{query}");
    let answers = many.each(many.patience, |member| {
        let body = (bulk.as_ref()).map_or(Ok(body.0.clone()), |bulk| bulk.body_for(&member.name));
        let sent = body.map(|body| send(&member.api, &method, &address, &headers, body));
        async move { read_json(sent?.await?).await }
    });
    let answers = answers.await;
    answers.refuse_as_one()?;
    let status = answers.status();
    let mut report = report(answers, sum(&segments));
    if bulk.is_some_and(|bulk| bulk.asked["dry_run"] == true) && report.total.is_object() {
        report.total["counted"] = counted(&report);
    }
    Ok((status, Json(report)).into_response())
}

/// The one database that a request is for, with the path that it has there.
fn addressee<'a>(
    many: &'a Many,
    method: &Method,
    segments: &[&str],
    path: &str,
) -> Result<Option<(&'a Member, String)>, Problem> {
    let mut segments = segments.to_vec();
    let number;
    let member = match segments[..] {
        ["jobs" | "batches", id, ..] => {
            let (member, id) = many.find(&id.replace("%3A", ":").replace("%3a", ":"))?;
            number = id.to_string();
            segments[1] = &number;
            member
        }
        // These make jobs, or find one by a key that holds only within a database.
        ["jobs" | "publish"] | ["unique", ..] | ["schedules", _, "run"]
            if method == Method::POST =>
        {
            match &many.members[..] {
                [only] => &**only,
                _ => return Err(many.needs_one("this request needs one database", path)),
            }
        }
        _ => return Ok(None),
    };
    Ok(Some((member, format!("/{}", segments.join("/")))))
}

fn sum(segments: &[&str]) -> Option<&'static Sum> {
    Some(match segments {
        ["queues"] => &Sum::QUEUES,
        ["tally"] => &Sum::TALLY,
        ["history"] => &Sum::HISTORY,
        ["kinds"] => &Sum::KINDS,
        ["unknown-kinds"] => &Sum::UNKNOWN_KINDS,
        ["dead-causes"] => &Sum::DEAD_CAUSES,
        ["bulk", _] => &Sum::CHANGES,
        _ => return None,
    })
}

fn report(answers: Answers<Box<RawValue>>, sum: Option<&Sum>) -> Report {
    let outcomes = answers.0.into_iter().map(|(member, answer)| Outcome {
        database: member.name.clone(),
        error: (answer.as_ref().err()).map(|problem| problem.to_json()["error"].take()),
        result: answer.ok(),
    });
    Report::new(outcomes.collect(), sum)
}

/// What each database's dry run has counted, by its name.
fn counted(report: &Report) -> Value {
    let of = |outcome: &Outcome| {
        let mut result: Value = serde_json::from_str(outcome.result.as_ref()?.get()).ok()?;
        Some((outcome.database.clone(), result["counted"].take()))
    };
    report.databases.iter().filter_map(of).collect()
}

/// The body of a change to many jobs. Its `counted` has a part for each database.
struct Bulk {
    asked: Value,
    counted: Option<BTreeMap<String, String>>,
}

impl Bulk {
    fn read(many: &Many, body: &Body, path: &str) -> Result<Self, Problem> {
        let mut asked = Value::Object(body.parse("{}")?);
        many.refuse_ids(|name| !asked["filter"][name].is_null(), path)?;
        let counted = serde_json::from_value(asked["counted"].take()).map_err(|_| {
            Problem::invalid("with several databases, \"counted\" is a dry run's total.counted")
        })?;
        Ok(Self { asked, counted })
    }

    fn body_for(&self, database: &str) -> Result<Bytes, Problem> {
        let mut asked = self.asked.clone();
        if let Some(counted) = &self.counted {
            let uncounted = || Problem::invalid("it was not counted, so nothing was changed");
            asked["counted"] = counted.get(database).ok_or_else(uncounted)?.as_str().into();
        }
        Ok(asked.to_string().into())
    }
}
