use anyhow::Result;
use pgrondo::Client;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::globals::Globals;
use crate::id::named;
use crate::{output, words};

/// See the workers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pgrondo workers list")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the workers that are running or have lately lapsed
    #[command(
        after_help = "Examples:\n  pgrondo workers list\n  pgrondo workers list --json | jq '.[].info.pools'"
    )]
    List,
    /// List the twenty jobs that each worker has held longest
    #[command(after_help = "Examples:\n  pgrondo workers jobs")]
    Jobs,
    /// List the workers that were lost in the last day, and the jobs rescued from them
    #[command(after_help = "Examples:\n  pgrondo workers lost")]
    Lost,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    match args.command {
        Command::List => list(&client, globals.json).await,
        Command::Jobs => jobs(&client, globals.json).await,
        Command::Lost => lost(&client, globals.json).await,
    }
}

fn reported(info: &RawValue, key: &str) -> String {
    let info: Value = serde_json::from_str(info.get()).unwrap_or_default();
    match &info[key] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

async fn jobs(client: &Client, as_json: bool) -> Result<()> {
    let jobs = client.worker_jobs().await?;
    let headings = ["WORKER", "JOB", "QUEUE", "KIND", "CLAIMED"];
    output::list(as_json, &jobs, "running jobs", headings, |job| {
        [
            job.worker.clone(),
            named(job.id),
            job.queue.clone(),
            job.kind.clone(),
            words::from_now(job.started_at),
        ]
    })
}

async fn lost(client: &Client, as_json: bool) -> Result<()> {
    let lost = client.lost_workers().await?;
    let headings = ["ID", "HOST", "PID", "LAST BEAT", "RESCUED", "JOBS"];
    output::list(as_json, &lost, "lost workers", headings, |worker| {
        let jobs: Vec<_> = worker.jobs.iter().copied().map(named).collect();
        [
            worker.id.clone(),
            reported(&worker.info, "host"),
            reported(&worker.info, "pid"),
            words::from_now(worker.beat_at),
            words::count(worker.rescued),
            words::cut(&jobs.join(", "), 60).into(),
        ]
    })
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let workers = client.workers().await?;
    let headings = [
        "ID",
        "STATE",
        "HOST",
        "PID",
        "VERSION",
        "HOLDS",
        "STARTED",
        "LAST BEAT",
        "QUEUES",
    ];
    output::list(as_json, &workers, "workers", headings, |worker| {
        let reported = |key| reported(&worker.info, key);
        let state = match (worker.alive, worker.upkeep) {
            (false, _) => "lapsed",
            _ if worker.late => "late",
            (true, false) => "alive",
            (true, true) => "alive, upkeep",
        };
        [
            worker.id.clone(),
            state.to_owned(),
            reported("host"),
            reported("pid"),
            reported("version"),
            words::count(worker.running),
            words::from_now(worker.started_at),
            words::from_now(worker.beat_at),
            words::cut(&worker.queues.join(", "), 60).into(),
        ]
    })
}
