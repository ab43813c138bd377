//! One job: why it is where it is, what happened to it, and what it carries.

use askama::Template;
use axum::extract::Path;
use pgrondo::Client;
use pgrondo::admin::{Attempt, Explanation, JobRecord, JobState, RawJson, Relative};
use tokio::try_join;

use super::family::{Family, MOST_DRAWN, Member};
use crate::json::{Pretty, pretty};
use crate::params::whole_number;
use crate::problem::Problem;
use crate::show::{Count, Moment, Text, span};
use crate::visit::{Answer, Visit};

/// Of attempts and of steps, the latest this many are shown.
const MOST_LISTED: usize = 50;

/// The payloads are taken out of the records and kept as they are shown, which bounds their size.
struct Detail {
    job: JobRecord,
    values: Vec<(&'static str, Pretty)>,
    explanation: Option<Explanation>,
    attempts: Latest<Attempt>,
    steps: Latest<(String, jiff::Timestamp, Pretty)>,
    parents: Vec<Relative>,
    children: Vec<Relative>,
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
    let (parents, children) = (members(&detail.parents), members(&detail.children));
    let own = Member {
        id,
        kind: &job.kind,
        state: job.state.as_str(),
    };
    let has_family = !parents.is_empty() || !children.is_empty();
    let content = Job {
        visit: &visit,
        detail,
        job,
        family: has_family.then(|| Family::new(visit.base(), &parents, &own, &children)),
        api: format!("/api/jobs/{id}"),
    };
    visit
        .page("jobs", &format!("{} #{id}", job.kind.cut(60)), content)
        .send()
}

async fn load(db: Client, id: i64) -> pgrondo::Result<Option<Detail>> {
    let Some(mut job) = db.job(id).await? else {
        return Ok(None);
    };
    let drawn = MOST_DRAWN as u32 + 1;
    let (explanation, attempts, steps, mut parents, mut children) = try_join!(
        db.explain(id),
        db.attempts(id),
        db.steps(id),
        db.parents(id, drawn),
        db.children(id, drawn)
    )?;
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
    for relative in parents.iter_mut().chain(&mut children) {
        (relative.result, relative.error) = (None, None);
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
        parents,
        children,
    }))
}

fn members(relatives: &[Relative]) -> Vec<Member<'_>> {
    relatives
        .iter()
        .map(|relative| Member {
            id: relative.id,
            kind: relative.kind.as_deref().unwrap_or("a pruned job"),
            state: relative.state.map_or("gone", JobState::as_str),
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
            JobState::Dead => Some("Replay"),
            JobState::Completed | JobState::Cancelled => Some("Run again"),
            _ => None,
        }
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
