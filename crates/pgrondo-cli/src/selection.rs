//! Choosing jobs by their traits, and changing all that were chosen.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use jiff::Timestamp;
use pgrondo::admin::{Action, Changed, Filter, JobState};
use serde_json::json;

use crate::confirm::Confirm;
use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::id::{self, Id};
use crate::progress::Progress;
use crate::{output, values, words};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// In this queue
    #[arg(short, long)]
    queue: Option<String>,
    /// Of this kind
    #[arg(long)]
    kind: Option<String>,
    /// With this key
    #[arg(long)]
    key: Option<String>,
    /// With this unique key
    #[arg(long, value_name = "KEY")]
    unique_key: Option<String>,
    /// scheduled, blocked, ready, running, retrying, completed, cancelled or dead
    #[arg(long)]
    state: Option<JobState>,
    /// In this batch
    #[arg(long, value_name = "ID")]
    batch: Option<Id>,
    /// Enqueued since a time, or since an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    since: Option<Timestamp>,
    /// Enqueued until a time, or until an age
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    until: Option<Timestamp>,
    /// With this text in the error, whatever its case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// With this text in the kind, key, args or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Dead of this cause, as `pgrondo dead list` shows it
    #[arg(long, value_name = "TEXT")]
    cause: Option<String>,
    /// With an attempt that failed, whatever has become of them since
    #[arg(long)]
    failed: bool,
}

impl Filters {
    pub fn to_filter(&self) -> Result<Filter> {
        let texts = [
            &self.queue,
            &self.kind,
            &self.key,
            &self.unique_key,
            &self.error,
            &self.search,
            &self.cause,
        ];
        if texts.into_iter().flatten().any(String::is_empty) {
            // An unset shell variable must not widen a change to every job.
            return Err(wrong_call("a filter's text is empty"));
        }
        let mut filter = Filter::new();
        [
            filter.queue,
            filter.kind,
            filter.key,
            filter.unique_key,
            filter.error,
            filter.search,
            filter.cause,
        ] = texts.map(Clone::clone);
        filter.failed = self.failed.then_some(true);
        (filter.state, filter.batch) = (self.state, self.batch.as_ref().map(Id::number));
        (filter.since, filter.until) = (self.since, self.until);
        Ok(filter)
    }
}

/// The jobs that a command is to change.
#[derive(clap::Args)]
pub struct Selection {
    /// The jobs' ids; or choose them with the filters
    #[arg(value_name = "ID")]
    ids: Vec<Id>,
    /// Every job that this applies to
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Count the jobs, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    pub filters: Filters,
}

impl Selection {
    /// The ids, if the call consists of nothing else.
    pub fn bare_ids(&self) -> Option<Vec<i64>> {
        let is_bare = !self.dry_run && self.filters.to_filter().is_ok_and(|f| f == Filter::new());
        Some(id::own(&self.ids)).filter(|ids| is_bare && !ids.is_empty())
    }

    pub fn has_only_filters(&self) -> bool {
        self.ids.is_empty() && !self.all && !self.dry_run
    }

    /// Counts the jobs and asks, unless they were named by their ids. Then changes them, in steps.
    pub async fn change(
        &self,
        action: Action,
        rate: Option<&str>,
        globals: &Globals,
    ) -> Result<()> {
        let mut filter = self.filters.to_filter()?;
        if !self.ids.is_empty() {
            filter.ids = Some(id::own(&self.ids));
        } else if filter == Filter::new() && !self.all && !self.dry_run {
            return Err(wrong_call(
                "no jobs are chosen\nhint: give their ids, a filter such as --queue, or --all",
            ));
        }
        let client = globals.client().await?;
        let (verb, done) = match action {
            Action::Cancel => ("cancel", "Cancelled"),
            Action::Retry => ("retry", "Retried"),
            Action::Replay => ("replay", "Replayed"),
            Action::Discard => ("discard", "Discarded"),
            _ => ("move", "Moved"),
        };
        let run = async |dry_run: bool, only: Option<String>, progress: Progress| {
            let mut change = client.change_jobs(action.clone(), &filter).dry_run(dry_run);
            if let Some(rate) = rate {
                change = change.rate(rate);
            }
            if let Some(counted) = only {
                change = change.only(counted);
            }
            let mut total = Changed::default();
            loop {
                match change.step().await {
                    Ok(Some(so_far)) => total = so_far,
                    Ok(None) => return Ok((total, change.counted().to_owned())),
                    Err(error) if total.changed == 0 => return Err(error.into()),
                    Err(error) => {
                        let jobs = words::counted(total.changed, "job");
                        return Err(error).context(format!("stopped after changing {jobs}"));
                    }
                }
                progress.set_position(total.matched);
                progress.set_message(words::counted(total.matched, "job"));
            }
        };

        let must_ask = self.ids.is_empty() && !self.confirm.yes;
        let (mut expected, mut confirmed) = (None, None);
        if self.dry_run || must_ask || io::stderr().is_terminal() {
            let (count, counted) = run(true, None, Progress::spinner()).await?;
            let mut plan = format!("{verb} {}", words::counted(count.matched, "job"));
            if count.dependents > 0 {
                let others = words::counted(count.dependents, "dependent job");
                plan += &format!(", and so cancel {others}");
            }
            let skipped = skipped(&count, &action);
            if self.dry_run {
                let mut facts = json!(count);
                facts["dry_run"] = true.into();
                let sentence = format_args!("This would {plan}.{skipped}");
                return output::outcome(globals.json, &facts, sentence);
            }
            if must_ask && count.matched == 0 {
                let sentence = format_args!("There is no job to {verb}.{skipped}");
                return output::outcome(globals.json, &count, sentence);
            }
            if must_ask {
                self.confirm.ask(&plan).await?;
                // The question may stay open for hours, and its answer is about these jobs.
                confirmed = Some(counted);
            }
            expected = Some(count.matched);
        }

        let progress = expected.map_or_else(Progress::spinner, Progress::bar);
        let (total, _) = run(false, confirmed, progress).await?;
        let mut sentence = format!("{done} {}.", words::counted(total.changed, "job"));
        if total.matched > total.changed {
            sentence += &format!(
                " {} more matched, but could not be changed.",
                total.matched - total.changed
            );
        }
        sentence += &skipped(&total, &action);
        output::outcome(globals.json, &total, sentence)?;
        if total.changed == 0 && !self.ids.is_empty() {
            anyhow::bail!(
                "there is no job to {verb} among these ids\nhint: `pgrondo jobs show ID` gives a job's state"
            );
        }
        Ok(())
    }
}

/// A sentence on the jobs that their unique keys keep back, if there are any.
fn skipped(total: &Changed, action: &Action) -> String {
    let jobs = words::counted(total.skipped_unique, "job");
    match action {
        _ if total.skipped_unique == 0 => String::new(),
        Action::Move(_) => format!(" {jobs} cannot move: a unique key belongs to its queue."),
        _ => format!(" {jobs} cannot run again while another holds the same unique key."),
    }
}
