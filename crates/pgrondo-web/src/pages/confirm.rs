//! The count that comes before every change to many jobs, and the change itself.

use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;
use pgrondo::admin::{Change, Changed};

use crate::bulk::{self, QUICK};
use crate::filter::{self, CHOOSING};
use crate::form::Refusal;
use crate::notice;
use crate::params::Params;
use crate::place::Place;
use crate::problem::Problem;
use crate::show::Count;
use crate::site::Read;
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    visit: &'a Visit,
    action: &'a str,
    chosen: Params,
    /// None while a move still lacks its queue.
    counted: Option<&'a Counted>,
    /// Whether a move leads to a queue that no worker serves.
    is_unserved: bool,
    back: String,
}

pub struct Counted {
    pub total: Changed,
    /// Names the jobs, so that the change touches no others.
    pub jobs: String,
    pub until: Timestamp,
}

pub async fn page(mut visit: Visit, Path(action): Path<String>) -> Answer {
    let to = visit.params.get("to").map(str::to_owned);
    let counted = match (action.as_str(), &to) {
        ("move", None) => None,
        _ => match count(&visit, &action, visit.patience()).await {
            Err(problem) if problem.is_invalid() && action == "move" => {
                visit.refusal = Some(Refusal::new("move", visit.params.only(&["to"]), &problem));
                None
            }
            counted => Some(counted?),
        },
    };
    let is_unserved = match &to {
        Some(to) => {
            !(visit.site.workers().await?.iter()).any(|it| it.alive && it.queues.contains(to))
        }
        None => false,
    };
    let content = Confirm {
        visit: &visit,
        action: &action,
        chosen: visit.params.only(CHOOSING),
        counted: counted.as_deref(),
        is_unserved,
        back: origin(&visit, &action),
    };
    visit.page("jobs", "Confirm", content).live(false).send()
}

pub async fn count(visit: &Visit, action: &str, patience: Option<Duration>) -> Read<Counted> {
    let mut filter = filter::read(&visit.params.only(CHOOSING))?;
    let change = bulk::action(action, visit.params.get("to"))?;
    let key = format!("{change:?}{filter:?}");
    let until = filter.until.unwrap_or(Timestamp::MAX).min(Timestamp::now());
    filter.until = Some(until);
    let change = visit.site.db.change_jobs(change, &filter);
    let count = async move {
        let (total, jobs) = bulk::count(change).await?;
        Ok(Counted { total, jobs, until })
    };
    visit.site.cache.get(&key, patience, count).await
}

/// The change that a confirmation's form asks for.
pub fn change(visit: &Visit, action: &str, form: &Params) -> Result<Change, Problem> {
    let chosen = visit.params.only(CHOOSING);
    let filter = filter::read(&chosen.with("until", form.required("until")?))?;
    let action = bulk::action(action, visit.params.get("to"))?;
    let mut change = visit.site.db.change_jobs(action, &filter);
    if let Some(rate) = form.get("rate") {
        change = change.rate(rate);
    }
    if let Some(counted) = form.get("counted") {
        change = change.only(counted);
    }
    Ok(change)
}

pub async fn perform(mut visit: Visit, Path(action): Path<String>, body: Bytes) -> Answer {
    let form = Params::parse(&body);
    let change = change(&visit, &action, &form)?;
    if let Some(back) = form.get("back") {
        visit.params = visit.params.with("back", back);
    }
    let (after, offered) = (origin(&visit, &action), form.number("jobs")?.unwrap_or(0));
    let Ok(ended) = tokio::time::timeout(QUICK, visit.site.start_bulk(&action, change)).await
    else {
        return Ok(Redirect::to(&after).into_response());
    };
    match ended.expect("the task is never aborted") {
        Err(problem) if problem.is_invalid() => {
            visit.refusal = Some(Refusal::new("confirm", form.only(&["rate"]), &problem));
            page(visit, Path(action)).await
        }
        done => Ok(visit.done(&after, &notice::code(&action, &done?, offered))),
    }
}

/// The page that led here, with its filter; or else one that lists the jobs in question.
pub fn origin<P: Place>(visit: &Visit<P>, action: &str) -> String {
    let named = visit.params.get("back").map(|back| visit.within_site(back));
    let is_origin = |path: &str| path.starts_with("/jobs") || path == "/dead";
    (named.or_else(|| visit.came_from(is_origin))).unwrap_or_else(|| match action {
        "replay" | "discard" => format!("{}/dead", visit.base()),
        _ => format!(
            "{}/jobs{}",
            visit.base(),
            visit.params.only(CHOOSING).query()
        ),
    })
}

impl Confirm<'_> {
    fn skipped(&self, counted: &Counted) -> String {
        notice::skipped(self.action, counted.total.skipped_unique)
    }

    fn effect(&self) -> &str {
        effect(self.action)
    }
}

impl Counted {
    /// Each step of a count finds the dependents of its own jobs, and stops after 10,000.
    pub fn dependents(&self) -> String {
        let jobs = self.total.dependents;
        let doubt = match jobs {
            10_001.. => "10,000 or more other jobs".to_owned(),
            _ if self.jobs.matches('_').count() > 1 => format!("up to {}", jobs.of("other job")),
            _ => jobs.of("other job"),
        };
        format!("This also cancels {doubt}: children and follow-ups that depend on these.")
    }
}

pub fn effect(action: &str) -> &'static str {
    match action {
        "cancel" => "Waiting jobs end at once, and running ones are asked to stop.",
        "retry" => "Waiting jobs become due now, and ended ones get a fresh set of attempts.",
        "replay" => "Each gets a fresh set of attempts.",
        "discard" => "They leave the dead jobs, and are gone for good after the retention period.",
        _ => "Only jobs that wait or are dead can move.",
    }
}
