use anyhow::{Result, bail};
use pgrondo::Citus;
use serde::Serialize;

use crate::globals::Globals;
use crate::output;

/// Set up a Citus cluster, given its coordinator
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo citus install --table orders
  pgrondo run --citus -- python tasks.py")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install or upgrade on every node, and make the enqueue that runs on a tenant's node
    ///
    /// It turns `notify` off, and copies the coordinator's grants to the nodes. Run it again after
    /// adding a node, before shards move there.
    #[command(after_help = "Examples:\n  pgrondo citus install --table orders")]
    Install {
        /// A table that is distributed by tenant. Jobs go where its rows do
        #[arg(long, value_name = "NAME")]
        table: String,
    },
}

#[derive(Serialize)]
struct Outcome {
    database: String,
    from: Option<u32>,
    to: Option<u32>,
    error: Option<String>,
}

pub async fn run(Args { command }: Args, globals: &Globals) -> Result<()> {
    let Command::Install { table } = command;
    globals.refuse_names("citus install", "give the coordinator with --database-url")?;
    let mut citus = Citus::new(globals.builder()?.connect().await?);
    let outcomes: Vec<_> = (citus.install(&table).await?.into_iter())
        .map(|(database, migrated)| Outcome {
            database,
            from: migrated.as_ref().ok().and_then(|it| it.from),
            to: migrated.as_ref().ok().map(|it| it.to),
            error: migrated.err().map(|error| error.message().to_owned()),
        })
        .collect();
    let headings = ["DATABASE", "RESULT"];
    output::list(globals.json, &outcomes, "nodes", headings, |it| {
        let result = match (it.from, it.to) {
            (_, None) => format!("failed: {}", it.error.as_deref().unwrap_or_default()),
            (None, Some(to)) => format!("installed at version {to}"),
            (Some(from), Some(to)) if from < to => format!("upgraded from version {from} to {to}"),
            (_, Some(to)) => format!("up to date, at version {to}"),
        };
        [it.database.clone(), result]
    })?;
    let failed = outcomes.iter().filter(|it| it.error.is_some());
    let failed: Vec<_> = failed.map(|it| it.database.as_str()).collect();
    if !failed.is_empty() {
        bail!(
            "it failed on {}, so the tenants' enqueue is as it was\nhint: it is safe to run again",
            failed.join(", ")
        );
    }
    Ok(())
}
