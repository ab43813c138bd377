//! `pgrondo bench`: the queue against a bare table, and its features against its plain drain.
//!
//! Everything goes through the library's public API with its default settings. Only ratios within
//! one run mean anything, so the two sides of each take turns.

mod consumer;
mod drain;
mod floor;
mod pickup;
mod report;
mod scratch;
mod standard;
mod sustained;
mod workload;

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::ValueEnum;

use crate::globals::Globals;
use crate::progress::Progress;
use crate::signals::StopSignals;
use drain::Shape;
use report::{Figures, Report};
use scratch::Scratch;

/// Measure the queue on this database, beside a bare table
///
/// It works in a scratch schema, which it removes, and takes under 40 seconds by default. It
/// loads the server as hard as it can, so mind what else runs there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo bench
  pgrondo bench --scale 0.1 --json
  pgrondo bench --cell keys --cell batch
  pgrondo bench --cell steady --rate 10000 --retention 30s --duration 10m")]
pub struct Args {
    /// Measure this in place of the standard cell (repeatable)
    #[arg(long = "cell", value_name = "NAME")]
    cells: Vec<Cell>,

    /// Multiply every number of jobs, and every default time, by this
    #[arg(long, default_value = "1", value_name = "FACTOR", value_parser = factor)]
    scale: f64,

    /// How often to repeat each side [default: 3, or fewer where a round is long]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,

    /// How long each side of hot-unique, old-snapshot and steady runs [default: 45s]
    #[arg(long, value_name = "D", value_parser = pgrondo::duration::parse)]
    duration: Option<Duration>,

    /// Jobs a second in the steady cell
    #[arg(long, default_value = "10000", value_name = "N")]
    rate: NonZeroU32,

    /// The retention in the steady cell
    #[arg(long, default_value = "30s", value_name = "D", value_parser = pgrondo::duration::parse)]
    retention: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cell {
    /// Bulk and single enqueues, the drain, pick-up and WAL, against a bare table
    Standard,
    /// The drain with 16 slots in place of 256
    #[value(name = "slots-16")]
    Slots16,
    /// The drain of 1,000 keys with a limit of 2
    Keys,
    /// A million distinct keys against a thousand
    DistinctKeys,
    /// One hot unique key, with and without an old snapshot
    HotUnique,
    /// The drain of a batch of 100,000
    Batch,
    /// The drain when every tenth job fails once
    Retries,
    /// The drain of 100 queues
    #[value(name = "queues-100")]
    Queues100,
    /// A closed loop of producer and worker, with and without an old snapshot
    OldSnapshot,
    /// Disk use and catalog size over time, at a steady rate
    Steady,
}

fn factor(text: &str) -> Result<f64> {
    let factor = text
        .parse()
        .ok()
        .filter(|factor| (0.001..=100.0).contains(factor));
    factor.ok_or_else(|| anyhow!("use a number from 0.001 to 100"))
}

impl Args {
    fn jobs(&self, at_full_scale: u64) -> u64 {
        ((at_full_scale as f64 * self.scale) as u64).max(1)
    }

    fn seconds(&self, at_full_scale: f64) -> Duration {
        Duration::from_secs_f64(at_full_scale * self.scale)
    }

    fn rounds_or(&self, default: usize) -> usize {
        self.rounds.map_or(default, NonZeroUsize::get)
    }

    fn duration(&self) -> Duration {
        self.duration.unwrap_or_else(|| self.seconds(45.0))
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let progress = Progress::spinner();
    let cells = match &args.cells[..] {
        [] => &[Cell::Standard],
        chosen => chosen,
    };
    let mut report = tokio::select! {
        report = Report::new(globals, args.scale) => report?,
        () = signals.next() => return Err(anyhow!("stopped")),
    };
    for &cell in cells {
        let name = cell
            .to_possible_value()
            .expect("no cell is hidden")
            .get_name()
            .to_owned();
        progress.set_prefix(name.clone());
        // Not raced with the signals: a migration that we gave up on could still commit.
        let scratch = Scratch::create(globals, progress.handle()).await?;
        let outcome = tokio::select! {
            outcome = measure(cell, &scratch, &args) => outcome,
            () = signals.next() => Err(anyhow!("stopped before the end")),
        };
        scratch.remove(&mut signals).await?;
        report.add(name, outcome?);
    }
    drop(progress);
    report.print(globals.json)
}

async fn measure(cell: Cell, scratch: &Scratch, args: &Args) -> Result<Figures> {
    let against_plain = async |shape, jobs| {
        let sides = [("plain", Shape::Plain), ("this", shape)];
        drain::compare(scratch, sides, args.jobs(jobs), args.rounds_or(3)).await
    };
    match cell {
        Cell::Standard => standard::measure(scratch, args).await,
        Cell::Slots16 => against_plain(Shape::FewSlots, 200_000).await,
        Cell::Keys => against_plain(Shape::Keys(1_000), 100_000).await,
        Cell::Batch => against_plain(Shape::Batch, 100_000).await,
        Cell::Retries => against_plain(Shape::Retries, 200_000).await,
        Cell::Queues100 => against_plain(Shape::Queues(100), 200_000).await,
        Cell::DistinctKeys => drain::distinct_keys(scratch, args).await,
        Cell::HotUnique => sustained::hot_unique(scratch, args).await,
        Cell::OldSnapshot => sustained::old_snapshot(scratch, args).await,
        Cell::Steady => sustained::steady(scratch, args).await,
    }
}
