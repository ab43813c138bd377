//! Jobs, filtered and in pages.

use askama::Template;
use axum::response::Redirect;
use pgrondo::admin::JobState;
use pgrondo::{Client, JobName};
use tokio::join;

use super::paging::Paging;
use super::search::{Results, search};
use crate::filter::CHOOSING;
use crate::form::Refusal;
use crate::params::Params;
use crate::place::Place;
use crate::problem::Problem;
use crate::show::{Count, Moment};
use crate::site::{COUNTED, Site};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs<'a> {
    visit: &'a Visit,
    chosen: Params,
    found: &'a Results,
    /// The job whose id is the number that was searched for.
    by_id: Option<Named>,
    /// How much of the history has been searched, while that goes on.
    percent: Option<i64>,
    paging: Paging,
    /// Each state, with its count where that is known for this filter.
    tabs: Vec<(JobState, Option<u64>)>,
    queues: Vec<&'a str>,
}

#[derive(Clone)]
struct Named {
    id: i64,
    kind: String,
    queue: String,
}

pub async fn page(mut visit: Visit) -> Answer {
    let (site, chosen) = (visit.site.clone(), visit.params.only(CHOOSING));
    let paged = chosen.with("before", visit.params.text("before"));
    let (found, counts, by_id) = join!(
        search(&site, &paged, &visit.params),
        site.counts(visit.patience()),
        named(&site, chosen.text("search"))
    );
    let found = match found {
        Err(problem) if problem.is_invalid() => {
            visit.refusal = Some(Refusal::new("filter", chosen.clone(), &problem));
            Results::default()
        }
        found => found?,
    };
    let counts = counts.ok();
    let totals = counts
        .as_ref()
        .filter(|_| is_countable(&chosen))
        .map(|counts| counts.totals(chosen.get("queue")));
    let percent = match found.reached {
        Some(id) => Some(percent(&site, paged.number("before")?, id).await?),
        None => None,
    };
    let content = Jobs {
        visit: &visit,
        found: &found,
        by_id: by_id?,
        percent,
        paging: Paging::new(&visit, "/jobs", &chosen, found.older),
        tabs: tabs(totals),
        queues: counts
            .iter()
            .flat_map(|counts| &counts.queues)
            .take(super::MOST_ROWS)
            .map(|one| one.queue.as_str())
            .collect(),
        chosen,
    };
    let here = paged.with("trail", visit.params.text("trail"));
    let next = (found.carried.pairs()).fold(here, |all, (name, value)| all.with(name, value));
    let next = format!("{}/jobs{}", visit.base(), next.query());
    (visit.page("jobs", "Jobs", content))
        .continued(next, found.reached.is_some())
        .counted(found.at.unwrap_or_else(jiff::Timestamp::now))
        .send()
}

pub fn is_countable(chosen: &Params) -> bool {
    (chosen.pairs()).all(|(name, _)| matches!(name, "queue" | "state"))
}

pub fn tabs(totals: Option<[(JobState, u64); 6]>) -> Vec<(JobState, Option<u64>)> {
    let states = (COUNTED.into_iter()).chain([JobState::Completed, JobState::Cancelled]);
    (states.enumerate())
        .map(|(index, state)| (state, totals.and_then(|all| Some(all.get(index)?.1))))
        .collect()
}

/// The label and the name of each bulk action that suits the chosen state.
pub fn actions(chosen: &Params) -> &'static [(&'static str, &'static str)] {
    let implied = chosen.get("cause").map_or("", |_| "dead");
    match chosen.get("state").unwrap_or(implied) {
        "dead" => &[
            ("Replay", "replay"),
            ("Move", "move"),
            ("Discard", "discard"),
        ],
        "scheduled" | "retrying" => &[("Run", "retry"), ("Move", "move"), ("Cancel", "cancel")],
        "completed" | "cancelled" => &[("Rerun", "retry")],
        "running" => &[("Cancel", "cancel")],
        _ => &[("Move", "move"), ("Cancel", "cancel")],
    }
}

/// The search field in the frame. A bare number may as well be an order's, so it is searched for.
pub async fn find<P: Place>(visit: Visit<P>) -> Redirect {
    let (base, text) = (visit.base(), visit.params.text("search").trim());
    if let Ok(job) = text.trim_start_matches('#').parse::<JobName>()
        && (job.database.as_ref()).is_some_and(|name| visit.names().contains(name))
    {
        return Redirect::to(&format!("{}/jobs/{job}", visit.root()));
    }
    Redirect::to(&match text.strip_prefix('#').map(str::parse::<i64>) {
        Some(Ok(id)) => format!("{base}/jobs/{id}"),
        _ => format!(
            "{base}/jobs{}",
            Params::default().with("search", text).query()
        ),
    })
}

async fn named(site: &Site, text: &str) -> Result<Option<Named>, Problem> {
    let Ok(id) = text.trim().trim_start_matches('#').parse::<i64>() else {
        return Ok(None);
    };
    let load = |db: Client| async move {
        Ok(db.job(id).await?.map(|job| Named {
            id,
            kind: job.kind,
            queue: job.queue,
        }))
    };
    Ok((*site.lookup(&id.to_string(), load).await?).clone())
}

/// By ids, which is near enough. It is never all, since the search still goes on.
async fn percent(site: &Site, before: Option<i64>, reached: i64) -> Result<i64, Problem> {
    let storage = site.storage().await?;
    let segments = storage.segments.iter();
    let lowest = segments.clone().filter_map(|it| it.first_id).min();
    let highest = segments
        .filter_map(|it| it.last_id)
        .max()
        .unwrap_or(reached);
    let top = before.map_or(highest, |before| before.min(highest)) as f64;
    let share = (top - reached as f64) / (top - lowest.unwrap_or(0) as f64).max(1.0);
    Ok(((share * 100.0) as i64).clamp(0, 99))
}

impl Jobs<'_> {
    fn actions(&self) -> &[(&str, &str)] {
        actions(&self.chosen)
    }

    fn has_stray_cause(&self) -> bool {
        self.chosen.get("cause").is_some() && !matches!(self.chosen.text("state"), "" | "dead")
    }

    fn has_rare_filters(&self) -> bool {
        !self
            .chosen
            .only(&[
                "key",
                "unique_key",
                "batch",
                "error",
                "cause",
                "failed",
                "since",
                "until",
                "ids",
            ])
            .is_empty()
    }
}
