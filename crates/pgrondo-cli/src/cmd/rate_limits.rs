use anyhow::{Result, bail};
use serde_json::json;

use crate::globals::Globals;
use crate::{output, words};

/// Keep rate limits that several queues share
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo rate-limits set stripe 25/s --burst 100
  pgrondo queues set refunds --rate-limits stripe")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the shared limits, and the queues that draw on each
    #[command(after_help = "Examples:\n  pgrondo rate-limits list")]
    List,
    /// Create or change a limit
    #[command(after_help = "Examples:\n  pgrondo rate-limits set stripe 25/s --burst 100")]
    Set {
        /// The limit's name
        name: String,
        /// How fast jobs may start, as in 10/s, 600/m or 5/10s
        rate: String,
        /// How many may start at once after a lull
        #[arg(long, value_name = "N")]
        burst: Option<u32>,
    },
    /// Remove a limit that no queue draws on
    #[command(after_help = "Examples:\n  pgrondo rate-limits remove stripe")]
    Remove {
        /// The limit's name
        name: String,
    },
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    let find = async |name: &str| {
        anyhow::Ok(
            client
                .rate_limits()
                .await?
                .into_iter()
                .find(|limit| limit.name == name),
        )
    };
    match args.command {
        Command::List => {
            let headings = ["NAME", "RATE", "BURST", "QUEUES"];
            output::list(
                globals.json,
                &client.rate_limits().await?,
                "shared rate limits",
                headings,
                |limit| {
                    [
                        limit.name.clone(),
                        limit.rate.clone(),
                        words::or_blank(limit.burst),
                        limit.queues.join(", "),
                    ]
                },
            )
        }
        Command::Set { name, rate, burst } => {
            client.set_rate_limit(&name, &rate, burst).await?;
            output::outcome(
                globals.json,
                &find(&name).await?,
                format_args!("The rate limit {name:?} is {rate}."),
            )
        }
        Command::Remove { name } => {
            if find(&name).await?.is_none() {
                bail!("there is no rate limit {name:?}");
            }
            client.drop_rate_limit(&name).await?;
            output::outcome(
                globals.json,
                &json!({ "removed": name }),
                format_args!("Removed the rate limit {name:?}."),
            )
        }
    }
}
