mod change;
mod follow;
mod list;
mod show;

use anyhow::{Result, anyhow};
use pgrondo::admin::{Action, JobRecord};

use crate::globals::Globals;
use crate::id::named;
use crate::selection::Selection;

/// Find, inspect and change jobs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs list --queue mail --state retrying
  pgrondo jobs show 42
  pgrondo jobs cancel --kind old_report --dry-run")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    List(list::Args),
    Show(show::Args),
    Follow(follow::Args),
    Cancel(change::Cancel),
    Retry(change::Retry),
    /// Put waiting or dead jobs in another queue
    #[command(after_help = "\
Examples:
  pgrondo jobs move 42 --to slow
  pgrondo jobs move --queue mial --to mail --yes")]
    Move {
        /// The queue to move them to
        #[arg(long, value_name = "QUEUE")]
        to: String,
        #[command(flatten)]
        jobs: Selection,
    },
    Erase(change::Erase),
    Signal(change::Signal),
    SignalUnique(change::SignalUnique),
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    match args.command {
        Command::List(args) => list::run(args, globals).await,
        Command::Show(args) => show::run(args, globals).await,
        Command::Follow(args) => follow::run(args, globals).await,
        Command::Cancel(args) => args.run(globals).await,
        Command::Retry(args) => args.run(globals).await,
        Command::Move { to, jobs } => jobs.change(Action::Move(to), None, globals).await,
        Command::Erase(args) => args.run(globals).await,
        Command::Signal(args) => args.run(globals).await,
        Command::SignalUnique(args) => args.run(globals).await,
    }
}

fn state(job: &JobRecord) -> String {
    let note = if job.discarded { " (discarded)" } else { "" };
    format!("{}{note}", job.state)
}

pub fn unknown(id: i64) -> anyhow::Error {
    let id = named(id);
    anyhow!(
        "there is no job {id}: it was never committed, or it ended longer ago than the retention"
    )
}
