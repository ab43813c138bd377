use anyhow::Result;
use pgrondo::admin::{Figures, KindFigures, Period};

use crate::globals::Globals;
use crate::{output, words};

/// Compare the kinds of jobs by their rate, failures, wait and run time
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pgrondo kinds list")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List each kind's figures, with in brackets the change from the period before
    #[command(after_help = "\
Examples:
  pgrondo kinds list
  pgrondo kinds list --last day --sort run")]
    List {
        /// hour or day
        #[arg(long, value_name = "PERIOD", default_value = "hour")]
        last: Period,
        /// What comes first: the highest of a figure, or the first name
        #[arg(long, value_enum, default_value = "failed")]
        sort: Sort,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Failed,
    Rate,
    Wait,
    Run,
    Name,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let Command::List { last, sort } = args.command;
    let mut kinds = globals.client().await?.kind_figures(last).await?;
    let rank = |KindFigures { latest, .. }: &KindFigures| match sort {
        Sort::Failed => latest.failed as f64,
        Sort::Rate => latest.per_minute,
        Sort::Wait => latest.wait_p95.unwrap_or(0.0),
        Sort::Run => latest.run_p95.unwrap_or(0.0),
        Sort::Name => 0.0,
    };
    kinds.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let headings = [
        "KIND", "ATTEMPTS", "PER MIN", "FAILED", "WAIT P50", "P95", "P99", "RUN P50", "P95", "P99",
    ];
    let what = format!("kinds that have run in the last {last}");
    output::list(globals.json, &kinds, &what, headings, row)
}

fn row(kind: &KindFigures) -> [String; 10] {
    let (now, before) = (&kind.latest, &kind.previous);
    let change = |figure: fn(&Figures) -> Option<f64>| match (figure(now), figure(before)) {
        (Some(now), Some(before)) if before > 0.0 => {
            format!(" ({:+.0}%)", (now / before - 1.0) * 100.0)
        }
        _ => String::new(),
    };
    let failed = now.failure_share().map(|share| {
        let points = (before.failure_share())
            .map(|before| format!(" ({:+.1} points)", (share - before) * 100.0));
        let (count, percent) = (words::count(now.failed), share * 100.0);
        format!("{count}, {percent:.1}%{}", words::or_blank(points))
    });
    [
        words::cut(&kind.kind, 60).into(),
        words::count(now.attempts),
        format!("{:.2}", now.per_minute) + &change(|it| Some(it.per_minute)),
        words::or_blank(failed),
        time(now.wait_p50),
        time(now.wait_p95) + &change(|it| it.wait_p95),
        time(now.wait_p99),
        time(now.run_p50),
        time(now.run_p95) + &change(|it| it.run_p95),
        time(now.run_p99),
    ]
}

fn time(seconds: Option<f64>) -> String {
    words::or_blank(seconds.map(|seconds| match seconds {
        ..0.01 => format!("{:.1}ms", seconds * 1e3),
        ..1.0 => format!("{:.0}ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1}s"),
        _ => words::roughly(std::time::Duration::from_secs(seconds as u64)),
    }))
}
