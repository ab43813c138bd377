use anyhow::Result;
use pgrondo::admin::{Attempt, CalledJob, Explanation, JobRecord, RawJson, Relative, Step};
use serde::Serialize;

use crate::globals::Globals;
use crate::id::{Id, named};
use crate::output;
use crate::words::{self, moment, or_blank};

const MOST_RELATIVES: u32 = 100;

/// Show all that is kept about a job
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs show 42
  pgrondo jobs show 42 --json | jq .result")]
pub struct Args {
    /// The job's id
    id: Id,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    job: JobRecord,
    explain: Option<Explanation>,
    attempts: Vec<Attempt>,
    steps: Vec<Step>,
    parents: Vec<Relative>,
    children: Vec<Relative>,
    called_jobs: Vec<CalledJob>,
}

pub async fn run(Args { id }: Args, globals: &Globals) -> Result<()> {
    let (client, id) = (globals.client().await?, id.number());
    let mut job = client.job(id).await?.ok_or_else(|| super::unknown(id))?;
    job.discarded = (client.job_details(id).await?).is_some_and(|details| details.discarded);
    let shown = Shown {
        job,
        explain: client.explain(id).await?,
        attempts: client.attempts(id).await?,
        steps: client.steps(id).await?,
        parents: client.parents(id, MOST_RELATIVES).await?,
        children: client.children(id, MOST_RELATIVES).await?,
        called_jobs: client.called_jobs(id, MOST_RELATIVES).await?,
    };
    if globals.json {
        output::json(&shown)
    } else {
        shown.print()
    }
}

fn json(value: &Option<RawJson>) -> String {
    or_blank(value.as_deref().map(output::compact))
}

impl Shown {
    fn print(&self) -> Result<()> {
        let job = &self.job;
        let why = self.explain.as_ref().filter(|_| job.state.is_live());
        let progress = job.progress.as_ref().map(|progress| {
            let percent = progress
                .fraction
                .map(|fraction| format!("{:.0}% ", fraction * 100.0));
            or_blank(percent) + progress.message.as_deref().unwrap_or_default()
        });
        output::facts([
            ("id", named(job.id)),
            ("kind", output::escape(&job.kind)),
            ("queue", output::escape(&job.queue)),
            ("state", super::state(job)),
            ("why", or_blank(why.map(|why| output::escape(&why.detail)))),
            (
                "attempt",
                format!("{} of {}", job.attempt, job.max_attempts),
            ),
            ("priority", job.priority.to_string()),
            ("key", or_blank(job.key.as_deref().map(output::escape))),
            ("batch", or_blank(job.batch.map(named))),
            ("enqueued", moment(job.enqueued_at)),
            (
                "due",
                or_blank(job.run_at.filter(|due| *due != job.enqueued_at).map(moment)),
            ),
            ("started", or_blank(job.started_at.map(moment))),
            ("finished", or_blank(job.finished_at.map(moment))),
            ("progress", or_blank(progress)),
            ("args", json(&job.args)),
            (
                "options",
                Some(json(&job.options))
                    .filter(|text| text != "{}")
                    .unwrap_or_default(),
            ),
            ("meta", json(&job.meta)),
            ("checkpoint", json(&job.checkpoint)),
            ("result", json(&job.result)),
            ("error", or_blank(job.error.as_deref())),
        ])?;
        section(
            &self.attempts,
            ["ATTEMPT", "OUTCOME", "ENDED", "TOOK", "ERROR"],
            |attempt| {
                let took = attempt
                    .started_at
                    .map(|start| attempt.ended_at.duration_since(start));
                [
                    attempt.attempt.to_string(),
                    attempt.outcome.clone(),
                    moment(attempt.ended_at),
                    or_blank(took.map(|took| words::roughly(took.unsigned_abs()))),
                    words::headline(attempt.error.as_deref(), 80),
                ]
            },
        )?;
        section(&self.steps, ["STEP", "SAVED", "RESULT"], |step| {
            [
                step.name.clone(),
                moment(step.saved_at),
                words::cut(&json(&step.result), 80).into(),
            ]
        })?;
        for (heading, relatives) in [("PARENT", &self.parents), ("CHILD", &self.children)] {
            section(relatives, [heading, "KIND", "STATE"], |relative| {
                [
                    named(relative.id),
                    or_blank(relative.kind.as_ref()),
                    or_blank(relative.state),
                ]
            })?;
            note_if_cut(relatives.len())?;
        }
        let headings = ["CALLED", "CALL", "KIND", "STATE", "ERROR"];
        section(&self.called_jobs, headings, |called| {
            [
                named(called.id),
                called.name.clone(),
                or_blank(called.kind.as_ref()),
                or_blank(called.state),
                words::headline(called.error.as_deref(), 60),
            ]
        })?;
        note_if_cut(self.called_jobs.len())
    }
}

fn note_if_cut(listed: usize) -> Result<()> {
    if listed == MOST_RELATIVES as usize {
        output::line(format_args!("(the first {MOST_RELATIVES})"))?;
    }
    Ok(())
}

fn section<T, const N: usize>(
    records: &[T],
    headings: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table(&headings, records.iter().map(row))
}
