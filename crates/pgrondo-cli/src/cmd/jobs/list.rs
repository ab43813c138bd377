use std::num::NonZeroU64;

use anyhow::Result;
use pgrondo::admin::JobRecord;

use crate::globals::Globals;
use crate::id::{Id, named};
use crate::progress::Progress;
use crate::selection::Filters;
use crate::{output, words};

const LARGEST_PAGE: u64 = 1_000;

/// List jobs, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs list --queue mail --since 2h
  pgrondo jobs list --search ada@example.com
  pgrondo jobs list --state dead --all --json | jq '.[].args'")]
pub struct Args {
    /// How many to list
    #[arg(short = 'n', long, default_value = "50", value_name = "N")]
    limit: NonZeroU64,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Begin below this id
    #[arg(long, value_name = "ID")]
    before: Option<Id>,
    #[command(flatten)]
    filters: Filters,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let mut filter = args.filters.to_filter()?;
    filter.before = args.before.as_ref().map(Id::number);
    let client = globals.client().await?;
    let wanted = if args.all { u64::MAX } else { args.limit.get() };
    let progress = Progress::spinner();
    let mut printer = Printer {
        as_json: globals.json,
        printed: 0,
        waiting: Vec::new(),
    };
    let mut found = 0;
    while found < wanted {
        filter.limit = Some((wanted - found).min(LARGEST_PAGE) as u32);
        let page = client.list_jobs(&filter).await?;
        found += page.jobs.len() as u64;
        printer.waiting.extend(page.jobs);
        if printer.waiting.len() as u64 >= LARGEST_PAGE {
            progress.suspend(|| printer.flush())?;
        }
        filter.before = page.next;
        let Some(id) = page.next else { break };
        progress.set_message(format!("{found} found; looking below id {id}"));
    }
    drop(progress);
    printer.flush()?;
    match (globals.json, found, filter.before) {
        (true, 0, _) => output::line("[]")?,
        (true, ..) => output::line("]")?,
        (false, 0, _) => output::remark("No job matches."),
        (false, _, Some(id)) => {
            let id = named(id);
            output::remark(format_args!("For older jobs, add --before {id} or --all."))
        }
        (false, _, None) => {}
    }
    Ok(())
}

/// Prints a page at a time, so that a list of any length takes little memory.
struct Printer {
    as_json: bool,
    printed: usize,
    waiting: Vec<JobRecord>,
}

impl Printer {
    fn flush(&mut self) -> Result<()> {
        let jobs = std::mem::take(&mut self.waiting);
        if self.as_json {
            for job in &jobs {
                let opening = if self.printed == 0 { '[' } else { ',' };
                output::line(format_args!("{opening}{}", serde_json::to_string(job)?))?;
                self.printed += 1;
            }
        } else if !jobs.is_empty() {
            let headings = [
                "ID", "STATE", "QUEUE", "KIND", "ATTEMPT", "ENQUEUED", "ARGS", "ERROR",
            ];
            output::table(&headings, jobs.iter().map(row))?;
        }
        Ok(())
    }
}

fn row(job: &JobRecord) -> [String; 8] {
    let args = match &job.args {
        None if job.abridged => "(large)".to_owned(),
        args => words::or_blank(args.as_deref().map(output::compact)),
    };
    [
        named(job.id),
        super::state(job),
        words::cut(&job.queue, 30).into(),
        words::cut(&job.kind, 30).into(),
        format!("{}/{}", job.attempt, job.max_attempts),
        words::from_now(job.enqueued_at),
        words::cut(&args, 40).into(),
        words::headline(job.error.as_deref(), 40),
    ]
}
