use std::collections::BTreeMap;

use anyhow::Result;
use pgrondo::Client;
use serde_json::json;

use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::output;

/// Read and change the installation's settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pgrondo config get\n  pgrondo config set retention 7d")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print one setting, or all
    #[command(after_help = "Examples:\n  pgrondo config get\n  pgrondo config get retention")]
    Get {
        /// The setting's name
        name: Option<String>,
    },
    /// Change a setting, for all workers at once
    #[command(after_help = "\
Settings:
  retention       how long an ended job stays readable [default: 24h]
  dead_retention  how long a dead job waits to be replayed [default: forever]
  reclaim         how history is removed: truncate or delete [default: truncate]
  snapshot_grace  how long a prune waits for older snapshots [default: 10m]
  notify          whether producers wake workers; off for two-phase commit [default: on]

Examples:
  pgrondo config set retention 7d
  pgrondo config set reclaim delete")]
    Set {
        /// The setting's name
        name: String,
        /// Its new value
        value: String,
    },
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    let name = match args.command {
        Command::Get { name: None } => {
            let all = settings(&client).await?;
            if globals.json {
                return output::json(&all);
            }
            return output::table(&[], all.iter().map(|(name, value)| [name, value]));
        }
        Command::Get { name: Some(name) } => name,
        Command::Set { name, value } => {
            client.configure(&name, &value).await?;
            name
        }
    };
    let all = settings(&client).await?;
    let value = all.get(&name).ok_or_else(|| {
        let names: Vec<_> = all.keys().map(String::as_str).collect();
        wrong_call(format!(
            "there is no setting {name:?}\nhint: the settings are {}",
            names.join(", ")
        ))
    })?;
    output::outcome(globals.json, &json!({ name: value }), value)
}

/// By name. `held_until` is among them during a hold.
pub async fn settings(client: &Client) -> Result<BTreeMap<String, String>> {
    let settings = client.config().await?.into_iter();
    Ok(settings
        .map(|setting| (setting.name, setting.value))
        .collect())
}
