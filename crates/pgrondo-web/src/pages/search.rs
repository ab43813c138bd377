//! A list of jobs that fills over several requests.
//!
//! Each request takes one bounded step. What has been found, and where to go on, ride in the address
//! of the next request, so the server keeps nothing and any replica can answer it. The jobs found
//! are read again by id, so they stay in the list however far a later step gets.

use std::cmp::Reverse;

use jiff::Timestamp;
use pgrondo::Client;
use pgrondo::admin::{Filter, JobRecord, JobState};
use pgrondo::health::telling_line;

use crate::filter;
use crate::marks::{find, marked};
use crate::params::Params;
use crate::problem::Problem;
use crate::show::Markup;
use crate::site::{Read, Site};

pub const PAGE: usize = 50;
const PREVIEW: usize = 200;
/// For so many seconds after a long search, only the newest jobs are searched again.
const SETTLED_FOR: i64 = 60;

/// Only what the table shows, so that the cache keeps no payloads.
#[derive(Clone)]
pub struct Row {
    pub id: i64,
    pub kind: Markup,
    pub queue: String,
    pub state: &'static str,
    pub attempts: String,
    /// Only if it is what matched.
    pub key: Option<Markup>,
    pub args: Markup,
    pub error: Option<Markup>,
    /// The match is in what the row cannot show.
    pub is_match_hidden: bool,
    pub enqueued_at: Timestamp,
    pub when: (&'static str, Timestamp),
}

struct Step {
    rows: Vec<Row>,
    next: Option<i64>,
}

#[derive(Default)]
pub struct Results {
    pub rows: Vec<Row>,
    /// The `before` of the following page.
    pub older: Option<i64>,
    /// The id that the search has come down to, while it goes on.
    pub reached: Option<i64>,
    /// What the next request adds to the page's address.
    pub carried: Params,
    pub at: Option<Timestamp>,
}

/// `paged` is the filter with its `before`, and `carried` has what the last request passed on.
pub async fn search(site: &Site, paged: &Params, carried: &Params) -> Result<Results, Problem> {
    let from: Option<i64> = carried.number("from")?;
    let onward = from.map_or_else(|| paged.clone(), |from| paged.with("before", from));
    let step = read(site, &onward, false).await?;
    let mut rows = step.rows.clone();
    let is_whole = from.is_none() && (step.next.is_none() || rows.len() == PAGE);
    let found = carried.get("found").filter(|_| !is_whole);
    if let Some(ids) = found {
        let known = read(site, &paged.with("ids", ids), true).await?;
        rows.extend(known.rows.iter().cloned());
        rows.sort_by_key(|row| Reverse(row.id));
        rows.dedup_by_key(|row| row.id);
    }

    let now = Timestamp::now().as_second();
    let has_gaps = rows.len() < PAGE && found.is_some_and(|ids| ids.split(',').count() >= PAGE);
    let settled = (carried.number::<i64>("settled")?)
        .filter(|at| !is_whole && !has_gaps && *at > now - SETTLED_FOR);
    let is_full_at = |id| rows.get(PAGE - 1).is_some_and(|last| last.id >= id);
    let reached = step.next.filter(|id| settled.is_none() && !is_full_at(*id));
    let has_older = reached.is_none() && (step.next.is_some() || rows.len() > PAGE);
    rows.truncate(PAGE);

    let ids: Vec<_> = rows.iter().map(|row| row.id.to_string()).collect();
    let carried = Params::default().with("found", ids.join(","));
    Ok(Results {
        older: rows.get(PAGE - 1).filter(|_| has_older).map(|row| row.id),
        carried: match reached {
            Some(id) => carried.with("from", id),
            None => carried.with("settled", settled.unwrap_or(now)),
        },
        reached,
        rows,
        at: Some(step.at),
    })
}

async fn read(site: &Site, params: &Params, to_the_end: bool) -> Read<Step> {
    let filter = filter::read(params)?;
    let key = format!("{to_the_end}{}", params.query());
    site.lookup(&key, |db| list(db, filter, to_the_end)).await
}

async fn list(db: Client, mut filter: Filter, to_the_end: bool) -> pgrondo::Result<Step> {
    let sought = (filter.search.clone().or(filter.error.clone())).unwrap_or_default();
    let mut rows = Vec::new();
    loop {
        let page = db.list_jobs(&filter).await?;
        rows.extend(page.jobs.into_iter().map(|job| Row::new(job, &sought)));
        filter.before = page.next;
        if !to_the_end || page.next.is_none() || rows.len() >= PAGE {
            let next = page.next;
            return Ok(Step { rows, next });
        }
    }
}

impl Row {
    fn new(job: JobRecord, sought: &str) -> Self {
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
        let matches = |text: &&str| find(text, sought).is_some();
        let mark = |text: &str| marked(text, sought, PREVIEW);
        let args = job.args.as_ref().map_or(missing, |args| args.get());
        let key = job.key.as_deref().filter(matches);
        let error = job.error.as_deref().map(|error| {
            let telling = telling_line(error);
            let mut lines = [telling].into_iter().chain(error.lines());
            lines.find(matches).unwrap_or(telling)
        });
        let shown = [Some(job.kind.as_str()), Some(args), key, error];
        Self {
            id: job.id,
            state: super::state_word(job.state, job.discarded),
            attempts: format!("{}/{}", job.attempt, job.max_attempts),
            is_match_hidden: sought.contains(char::is_alphanumeric)
                && !shown.iter().flatten().any(matches),
            kind: mark(&job.kind),
            key: key.map(mark),
            args: mark(args),
            error: error.map(mark),
            enqueued_at: job.enqueued_at,
            when: at.map_or(("enqueued", job.enqueued_at), |at| (verb, at)),
            queue: job.queue,
        }
    }
}
