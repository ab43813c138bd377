use anyhow::Result;
use pgrondo::admin::Action;

use crate::globals::Globals;
use crate::id::named;
use crate::selection::{Filters, Selection};
use crate::{output, words};

/// See why jobs died, and replay or discard them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo dead list
  pgrondo dead replay --error timeout --rate 20/s
  pgrondo dead discard --kind old_report --yes")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Group the dead jobs by cause, largest group first
    #[command(after_help = "\
Examples:
  pgrondo dead list --queue mail --since 1d
  pgrondo jobs list --state dead          (the jobs one by one)")]
    List(Filters),
    /// Give dead jobs a fresh set of attempts
    #[command(after_help = "\
Examples:
  pgrondo dead replay 42
  pgrondo dead replay --error timeout --dry-run
  pgrondo dead replay --all --rate 100/s --yes")]
    Replay {
        /// Spread their start times, as in 100/s
        #[arg(long)]
        rate: Option<String>,
        #[command(flatten)]
        jobs: Selection,
    },
    /// Give up on dead jobs; they stay readable for the retention
    #[command(after_help = "\
Examples:
  pgrondo dead discard 42
  pgrondo dead discard --until 30d --yes")]
    Discard(Selection),
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    match args.command {
        Command::List(filters) => list(&filters, globals).await,
        Command::Replay { rate, jobs } => {
            jobs.change(Action::Replay, rate.as_deref(), globals).await
        }
        Command::Discard(jobs) => jobs.change(Action::Discard, None, globals).await,
    }
}

async fn list(filters: &Filters, globals: &Globals) -> Result<()> {
    let filter = filters.to_filter()?;
    let causes = globals.client().await?.dead_causes(&filter).await?;
    let headings = ["JOBS", "QUEUE", "KIND", "LAST", "EXAMPLE", "CAUSE"];
    output::list(globals.json, &causes, "dead jobs", headings, |group| {
        [
            words::count(group.jobs),
            group.queue.clone(),
            group.kind.clone(),
            words::from_now(group.last_at),
            named(group.example_id),
            group.cause.clone(),
        ]
    })
}
