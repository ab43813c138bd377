//! Jobs, filtered and in pages.

use askama::Template;
use axum::response::Redirect;
use jiff::Timestamp;
use pgrondo::Client;
use pgrondo::admin::{Filter, JobRecord, JobState};
use tokio::join;

use crate::filter::{self, CHOOSING};
use crate::params::Params;
use crate::show::{Count, Moment, Text};
use crate::site::COUNTED;
use crate::visit::{Answer, Visit};

const PREVIEW: usize = 200;

/// Only what the table shows, so that the cache keeps no payloads.
struct Row {
    id: i64,
    kind: String,
    queue: String,
    state: JobState,
    attempts: String,
    args: String,
    error: Option<String>,
    when: (&'static str, Timestamp),
}

struct Found {
    rows: Vec<Row>,
    next: Option<i64>,
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs<'a> {
    visit: &'a Visit,
    chosen: Params,
    found: &'a Found,
    /// Each state, with its count where that is known for this filter.
    tabs: Vec<(JobState, Option<u64>)>,
    queues: Vec<&'a str>,
}

pub async fn page(visit: Visit) -> Answer {
    let (site, chosen) = (&visit.site, visit.params.only(CHOOSING));
    let paged = chosen.with("before", visit.params.text("before"));
    let (filter, key) = (filter::read(&paged)?, paged.query());
    let (found, counts) = join!(
        site.lookup(&key, |db| search(db, filter)),
        site.counts(visit.patience())
    );
    let (found, counts) = (found?, counts.ok());
    let is_countable = chosen
        .pairs()
        .all(|(name, _)| matches!(name, "queue" | "state"));
    let totals = counts
        .as_ref()
        .filter(|_| is_countable)
        .map(|counts| counts.totals(chosen.get("queue")));
    let states = COUNTED
        .into_iter()
        .chain([JobState::Completed, JobState::Cancelled]);
    let content = Jobs {
        visit: &visit,
        found: &found,
        tabs: states
            .enumerate()
            .map(|(index, state)| (state, totals.and_then(|all| Some(all.get(index)?.1))))
            .collect(),
        queues: counts
            .iter()
            .flat_map(|counts| &counts.queues)
            .take(super::MOST_ROWS)
            .map(|one| one.queue.as_str())
            .collect(),
        chosen,
    };
    visit.page("jobs", "Jobs", content).send()
}

/// The search field in the frame: a number is a job's id.
pub async fn find(visit: Visit) -> Redirect {
    let (base, text) = (visit.base(), visit.params.text("search"));
    Redirect::to(&match text.trim().trim_start_matches('#').parse::<i64>() {
        Ok(id) => format!("{base}/jobs/{id}"),
        Err(_) => format!("{base}/jobs{}", visit.params.only(&["search"]).query()),
    })
}

/// One bounded step. If that leaves the page short, it offers to look further.
async fn search(db: Client, filter: Filter) -> pgrondo::Result<Found> {
    let page = db.list_jobs(&filter).await?;
    Ok(Found {
        rows: page.jobs.into_iter().map(Row::new).collect(),
        next: page.next,
    })
}

impl Row {
    fn new(job: JobRecord) -> Self {
        let (verb, at) = match job.state {
            JobState::Running => ("started", job.started_at),
            JobState::Scheduled | JobState::Retrying | JobState::Ready => ("due", job.run_at),
            _ => ("ended", job.finished_at),
        };
        let missing = if job.abridged {
            "(large: see the job's page)"
        } else {
            "null"
        };
        Self {
            id: job.id,
            state: job.state,
            attempts: format!("{}/{}", job.attempt, job.max_attempts),
            args: job
                .args
                .as_ref()
                .map_or(missing, |args| args.get())
                .cut(PREVIEW),
            error: job.error.map(|error| headline(&error).cut(PREVIEW)),
            when: at.map_or(("enqueued", job.enqueued_at), |at| (verb, at)),
            kind: job.kind,
            queue: job.queue,
        }
    }
}

/// Python puts the exception last; others put it first.
fn headline(error: &str) -> &str {
    let mut lines = error.lines().filter(|line| !line.trim().is_empty());
    if error.starts_with("Traceback") {
        lines.next_back()
    } else {
        lines.next()
    }
    .unwrap_or_default()
}

impl Jobs<'_> {
    /// The label and the name of each bulk action that suits the chosen state.
    fn actions(&self) -> &[(&str, &str)] {
        match self.chosen.text("state") {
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

    fn has_rare_filters(&self) -> bool {
        !self
            .chosen
            .only(&[
                "key",
                "unique_key",
                "batch",
                "error",
                "cause",
                "since",
                "until",
                "ids",
            ])
            .is_empty()
    }
}
