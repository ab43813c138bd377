//! One job: why it is where it is, what happened to it, and what it carries.

use askama::Template;
use axum::extract::Path;
use pgrondo::Client;
use pgrondo::admin::{Attempt, Explanation, JobDetails, JobRecord, JobState, RawJson, Sample};
use tokio::try_join;

use super::family::{Family, Member};
use super::feed::{Line, MOST_LINES};
use super::state_word;
use crate::json::{Pretty, pretty};
use crate::marks::linked;
use crate::params::{Params, whole_number};
use crate::problem::Problem;
use crate::show::{Count, Markup, Moment, Text, span};
use crate::visit::{Answer, Visit};

/// Of attempts and of steps, the latest this many are shown.
const MOST_LISTED: usize = 50;
const MOST_READS: usize = 4;

/// The payloads are taken out of the records and kept as they are shown, which bounds their size.
struct Detail {
    job: JobRecord,
    values: Vec<(&'static str, Pretty)>,
    explanation: Option<Explanation>,
    attempts: Latest<Attempt>,
    steps: Latest<(String, jiff::Timestamp, Pretty)>,
    ties: JobDetails,
    feed: Vec<Line>,
}

struct Latest<T> {
    shown: Vec<T>,
    left_out: usize,
}

#[derive(Template)]
#[template(path = "job.html")]
struct Job<'a> {
    visit: &'a Visit,
    detail: &'a Detail,
    job: &'a JobRecord,
    family: Option<Family<'a>>,
    called: Vec<Member<'a>>,
    state: &'a str,
    /// The list that the reader came from.
    list: String,
    api: String,
}

pub async fn page(visit: Visit, Path(id): Path<String>) -> Answer {
    let id: i64 = whole_number("job's id", &id)?;
    let reading = visit
        .site
        .lookup(&id.to_string(), |db| load(db, id))
        .await?;
    let detail = reading.as_ref().ok_or_else(|| Problem::no_job(id))?;
    let job = &detail.job;
    let (parents, children) = (
        members(&detail.ties.parents),
        members(&detail.ties.children),
    );
    let state = state_word(job.state, detail.ties.discarded);
    let own = Member {
        id,
        kind: &job.kind,
        state,
    };
    let has_family = !parents.is_empty() || !children.is_empty();
    let content = Job {
        visit: &visit,
        detail,
        job,
        family: has_family.then(|| Family::new(visit.base(), &parents, &own, &children)),
        called: members(&detail.ties.called),
        state,
        list: (visit.came_from(|path| path == "/jobs"))
            .unwrap_or_else(|| format!("{}/jobs", visit.base())),
        api: format!("/api/jobs/{id}"),
    };
    visit
        .page("jobs", &format!("{} #{id}", job.kind.cut(60)), content)
        .counted(reading.at)
        .send()
}

/// A job is read in several statements. If it moved on between them, the page would contradict
/// itself, so it is read again.
async fn load(db: Client, id: i64) -> pgrondo::Result<Option<Detail>> {
    let stage = |job: &JobRecord| (job.state, job.started_at, job.finished_at);
    for _ in 1..MOST_READS {
        let detail = read(&db, id).await?;
        if detail.as_ref().map(|it| stage(&it.job)) == db.job(id).await?.as_ref().map(stage) {
            return Ok(detail);
        }
    }
    read(&db, id).await
}

async fn read(db: &Client, id: i64) -> pgrondo::Result<Option<Detail>> {
    let Some(mut job) = db.job(id).await? else {
        return Ok(None);
    };
    let (explanation, attempts, steps, ties) = try_join!(
        db.explain(id),
        db.attempts(id),
        db.steps(id),
        db.job_details(id)
    )?;
    let Some(ties) = ties else {
        return Ok(None);
    };
    let feed = match ties.feed_length {
        0 => Vec::new(),
        length => db.feed(id, (length - MOST_LINES).max(0)).await?,
    };
    let show = |value: Option<RawJson>| pretty(value.as_ref().map_or("null", |value| value.get()));
    let mut values = vec![("Args", show(job.args.take()))];
    for (title, value) in [
        ("Result", job.result.take()),
        ("Checkpoint", job.checkpoint.take()),
        ("Meta", job.meta.take()),
        ("Options", job.options.take()),
    ] {
        if value
            .as_ref()
            .is_some_and(|value| title == "Result" || value.get() != "{}")
        {
            values.push((title, show(value)));
        }
    }
    let attempts = Latest::of(attempts, |mut attempt| {
        attempt.result = None;
        attempt
    });
    let steps = Latest::of(steps, |step| (step.name, step.saved_at, show(step.result)));
    Ok(Some(Detail {
        job,
        values,
        explanation,
        attempts,
        steps,
        ties,
        feed: feed.iter().map(Line::new).collect(),
    }))
}

fn members(relatives: &Sample) -> Vec<Member<'_>> {
    relatives
        .jobs
        .iter()
        .map(|relative| Member {
            id: relative.id,
            kind: relative.kind.as_deref().unwrap_or("a pruned job"),
            state: relative
                .state
                .map_or("gone", |state| state_word(state, relative.discarded)),
        })
        .collect()
}

impl<T> Latest<T> {
    fn of<Row>(rows: Vec<Row>, keep: impl FnMut(Row) -> T) -> Self {
        let left_out = rows.len().saturating_sub(MOST_LISTED);
        Self {
            shown: rows.into_iter().skip(left_out).map(keep).collect(),
            left_out,
        }
    }
}

impl Job<'_> {
    fn retry_label(&self) -> Option<&str> {
        match self.job.state {
            JobState::Scheduled | JobState::Retrying => Some("Run now"),
            JobState::Dead if !self.detail.ties.discarded => Some("Replay"),
            JobState::Dead | JobState::Completed | JobState::Cancelled => Some("Run again"),
            _ => None,
        }
    }

    /// It names what this page shows, so that it does nothing to a job that has moved on.
    fn retry_path(&self) -> String {
        let endings = self.detail.attempts.shown.iter().map(|it| it.ended_at);
        let as_of = endings.chain(self.job.finished_at).max();
        // The state dead leaves discarded jobs out.
        let state = if self.detail.ties.discarded {
            ""
        } else {
            self.state
        };
        let expected = Params::default()
            .with("id", self.job.id)
            .with("state", state)
            .with("as_of", as_of.unwrap_or(self.job.enqueued_at));
        format!("retry{}", expected.query())
    }

    /// Whether a cancel may reach other jobs, and so has to be counted first.
    fn has_dependents(&self) -> bool {
        let ties = &self.detail.ties;
        self.job.batch.is_some() || ties.children.total + ties.called.total > 0
    }

    fn why(&self, explanation: &Explanation) -> Markup {
        linked(self.visit.base(), &explanation.detail.sentence())
    }

    fn only_signal(&self) -> &str {
        match &self.detail.ties.signals[..] {
            [name] => name,
            _ => "",
        }
    }

    fn is_family_cut(&self) -> bool {
        let ties = &self.detail.ties;
        [&ties.parents, &ties.children]
            .iter()
            .any(|side| side.total > side.jobs.len() as u64)
    }

    fn title(&self, attempt: &Attempt) -> String {
        let number = attempt.attempt;
        match attempt.outcome.as_str() {
            "cancelled" => "Cancelled".to_owned(),
            "snoozed" => "Snoozed".to_owned(),
            "dead" => format!("Attempt {number} failed, and was the last"),
            outcome => format!("Attempt {number} {outcome}"),
        }
    }

    fn took(&self, attempt: &Attempt) -> Option<String> {
        Some(span(
            attempt
                .ended_at
                .duration_since(attempt.started_at?)
                .as_secs_f64(),
        ))
    }

    /// The job's error, if no attempt that is still kept shows it.
    fn lone_error(&self) -> Option<&str> {
        let is_shown = self
            .detail
            .attempts
            .shown
            .iter()
            .any(|attempt| attempt.error == self.job.error);
        self.job.error.as_deref().filter(|_| !is_shown)
    }
}
