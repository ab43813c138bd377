use anyhow::Result;
use serde_json::Value;

use crate::globals::Globals;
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
}

pub async fn run(
    Args {
        command: Command::List,
    }: Args,
    globals: &Globals,
) -> Result<()> {
    let workers = globals.client().await?.workers().await?;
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
    output::list(globals.json, &workers, "workers", headings, |worker| {
        let info: Value = serde_json::from_str(worker.info.get()).unwrap_or_default();
        let reported = |key: &str| match &info[key] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let state = match (worker.alive, worker.upkeep) {
            (false, _) => "lapsed",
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
