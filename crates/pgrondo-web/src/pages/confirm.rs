//! The count that comes before every change to many jobs, and the change itself.

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;

use crate::bulk::{self, QUICK};
use crate::filter::{self, CHOOSING};
use crate::params::Params;
use crate::show::Count;
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    visit: &'a Visit,
    action: &'a str,
    chosen: Params,
    /// None while a move still lacks its queue.
    counted: Option<&'a Counted>,
}

struct Counted {
    jobs: u64,
    /// Goes into the filter, so that jobs enqueued after the count are left alone.
    until: Timestamp,
}

pub async fn page(visit: Visit, Path(action): Path<String>) -> Answer {
    let (chosen, to) = (visit.params.only(CHOOSING), visit.params.get("to"));
    let mut filter = filter::read(&chosen)?;
    let counted = if action == "move" && to.is_none() {
        None
    } else {
        let change = bulk::action(&action, to)?;
        let key = format!("{change:?}{filter:?}");
        let until = filter.until.unwrap_or(Timestamp::MAX).min(Timestamp::now());
        filter.until = Some(until);
        let change = visit.site.db.change_jobs(change, &filter);
        let count = async move {
            let jobs = bulk::count(change).await?.matched;
            Ok(Counted { jobs, until })
        };
        Some(visit.site.cache.get(&key, visit.patience(), count).await?)
    };
    let content = Confirm {
        visit: &visit,
        action: &action,
        chosen,
        counted: counted.as_deref(),
    };
    visit.page("jobs", "Confirm", content).live(false).send()
}

pub async fn perform(visit: Visit, Path(action): Path<String>, body: Bytes) -> Answer {
    let (chosen, form) = (visit.params.only(CHOOSING), Params::parse(&body));
    let filter = filter::read(&chosen.with("until", form.required("until")?))?;
    let mut change = visit
        .site
        .db
        .change_jobs(bulk::action(&action, visit.params.get("to"))?, &filter);
    if let Some(rate) = form.get("rate") {
        change = change.rate(rate);
    }
    let after = origin(&visit, &action);
    Ok(
        match tokio::time::timeout(QUICK, visit.site.start_bulk(&action, change)).await {
            Ok(ended) => {
                let changed = ended.expect("the task is never aborted")?.changed;
                visit.done(&after, &format!("{action}&n={changed}"))
            }
            Err(_) => Redirect::to(&after).into_response(),
        },
    )
}

/// The page that lists the jobs in question.
fn origin(visit: &Visit, action: &str) -> String {
    match action {
        "replay" | "discard" => format!("{}/dead", visit.base()),
        _ => format!(
            "{}/jobs{}",
            visit.base(),
            visit.params.only(CHOOSING).query()
        ),
    }
}

impl Confirm<'_> {
    fn effect(&self) -> &str {
        match self.action {
            "cancel" => "Waiting jobs end at once, and running ones are asked to stop.",
            "retry" => "Waiting jobs become due now, and ended ones get a fresh set of attempts.",
            "replay" => "Each gets a fresh set of attempts.",
            "discard" => {
                "They leave the dead jobs, and are gone for good after the retention period."
            }
            _ => "Only jobs that wait or are dead can move.",
        }
    }
}
