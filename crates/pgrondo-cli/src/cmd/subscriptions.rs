use anyhow::Result;
use pgrondo::Client;
use pgrondo::admin::SubscriptionRecord;
use serde_json::json;

use crate::globals::Globals;
use crate::job_options::JobOptions;
use crate::output;
use crate::words::{self, or_blank};

/// Keep subscriptions, which turn each publish to a topic into a job
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo subscriptions add receipt order.paid send_receipt --queue mail
  pgrondo subscriptions list")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(Box<Add>),
    /// List the subscriptions
    #[command(after_help = "Examples:\n  pgrondo subscriptions list")]
    List,
    /// Remove a subscription; its jobs stay
    #[command(after_help = "Examples:\n  pgrondo subscriptions remove receipt")]
    Remove {
        /// The subscription's name
        name: String,
    },
}

/// Create a subscription, or replace the one of that name
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo subscriptions add receipt order.paid send_receipt --queue mail
  pgrondo subscriptions add audit 'order.#' record --max-attempts 5")]
struct Add {
    /// The subscription's name
    name: String,
    /// Words with dots between them, where * stands for one word and # for any number
    topic: String,
    /// The kind of job to enqueue
    kind: String,
    #[command(flatten)]
    options: JobOptions,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let (client, as_json) = (globals.client().await?, globals.json);
    match args.command {
        Command::List => list(&client, as_json).await,
        Command::Add(add) => {
            let options = add.options.into_options()?;
            client
                .subscribe(&add.name, &add.topic, &add.kind, &options)
                .await?;
            output::outcome(
                as_json,
                &find(&client, &add.name).await?,
                format_args!("Saved the subscription {:?}.", add.name),
            )
        }
        Command::Remove { name } => {
            let removed = find(&client, &name).await?;
            client.unsubscribe(&name).await?;
            output::outcome(
                as_json,
                &json!({ "removed": name }),
                words::removed("subscription", &name, removed.app.as_deref()),
            )
        }
    }
}

async fn find(client: &Client, name: &str) -> Result<SubscriptionRecord> {
    words::find("subscription", name, client.subscriptions().await?, |it| {
        &it.name
    })
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    output::list(
        as_json,
        &client.subscriptions().await?,
        "subscriptions",
        ["NAME", "TOPIC", "KIND", "QUEUE", "APP", "OPTIONS"],
        |subscription| {
            let options = Some(output::compact(&subscription.options)).filter(|text| text != "{}");
            [
                subscription.name.clone(),
                subscription.topic.clone(),
                subscription.kind.clone(),
                subscription.queue.clone(),
                or_blank(subscription.app.as_ref()),
                words::cut(&or_blank(options), 60).into(),
            ]
        },
    )
}
