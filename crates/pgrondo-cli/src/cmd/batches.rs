use anyhow::{Context, Result};
use pgrondo::admin::BatchRecord;
use pgrondo::{Batch, Client, NewJob, Target};
use serde_json::json;

use crate::confirm::Confirm;
use crate::globals::Globals;
use crate::id::{Id, named};
use crate::output;
use crate::words::{self, count, moment, or_blank};

/// Group jobs, and run one when they have all ended
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  batch=$(pgrondo batches create --name import --on-success publish)
  pgrondo enqueue import_row --file rows.csv --batch $batch
  pgrondo batches close $batch")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List batches, newest first
    #[command(after_help = "Examples:\n  pgrondo batches list -n 10")]
    List {
        /// How many to list
        #[arg(short = 'n', long, default_value = "50", value_name = "N")]
        limit: u32,
        /// Begin below this id
        #[arg(long, value_name = "ID")]
        before: Option<Id>,
    },
    /// Show a batch and its counts
    #[command(
        after_help = "Examples:\n  pgrondo batches show 7\n  pgrondo jobs list --batch 7 --state dead"
    )]
    Show(Numbered),
    /// Create a batch, and print its id
    #[command(
        after_help = "Examples:\n  pgrondo batches create --name import --on-end send_summary --queue mail"
    )]
    Create {
        /// A name for people to find it by
        #[arg(long)]
        name: Option<String>,
        /// The kind of job to run once all its jobs have completed
        #[arg(long, value_name = "KIND")]
        on_success: Option<String>,
        /// The kind of job to run once all its jobs have ended
        #[arg(long, value_name = "KIND")]
        on_end: Option<String>,
        /// The queue of those two jobs
        #[arg(short, long, default_value = "default")]
        queue: String,
        /// The args of those two jobs
        #[arg(long, value_name = "JSON", default_value = "{}")]
        args: String,
    },
    /// Let a batch end once its jobs have
    #[command(after_help = "Examples:\n  pgrondo batches close 7")]
    Close(Numbered),
    /// Close a batch and cancel its jobs
    #[command(after_help = "Examples:\n  pgrondo batches cancel 7 --yes")]
    Cancel {
        #[command(flatten)]
        batch: Numbered,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(clap::Args)]
struct Numbered {
    /// The batch's id
    id: Id,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let (client, as_json) = (globals.client().await?, globals.json);
    match args.command {
        Command::List { limit, before } => {
            let before = before.as_ref().map(Id::number);
            list(&client.batches(before, limit).await?, as_json)
        }
        Command::Show(Numbered { id }) => show(&find(&client, id.number()).await?, as_json),
        Command::Create {
            name,
            on_success,
            on_end,
            queue,
            args,
        } => {
            let job = |kind| NewJob::raw(kind, &args).queue(&queue);
            let mut batch = name.into_iter().fold(Batch::new(), Batch::name);
            batch = on_success
                .map(job)
                .into_iter()
                .fold(batch, Batch::on_success);
            batch = on_end.map(job).into_iter().fold(batch, Batch::on_end);
            let id = batch.create(&client).await?;
            output::outcome(as_json, &json!({ "id": id }), named(id))
        }
        Command::Close(Numbered { id }) => {
            let id = id.number();
            find(&client, id).await?;
            client.close_batch(id).await?;
            output::outcome(
                as_json,
                &find(&client, id).await?,
                format_args!("Closed batch {}.", named(id)),
            )
        }
        Command::Cancel {
            batch: Numbered { id },
            confirm,
        } => {
            let (id, name) = (id.number(), named(id.number()));
            let pending = words::counted(find(&client, id).await?.pending, "job");
            let change = format!("cancel batch {name}, with {pending} pending");
            confirm.ask(&change).await?;
            let cancelled = client.cancel_batch(id).await?;
            let sentence = format!(
                "Cancelled batch {name} and {}.",
                words::counted(cancelled, "job")
            );
            output::outcome(
                as_json,
                &json!({ "id": id, "cancelled": cancelled }),
                sentence,
            )
        }
    }
}

async fn find(client: &Client, id: i64) -> Result<BatchRecord> {
    client
        .batch(id)
        .await?
        .with_context(|| format!("there is no batch {}", named(id)))
}

fn list(batches: &[BatchRecord], as_json: bool) -> Result<()> {
    let headings = [
        "ID",
        "NAME",
        "STATE",
        "TOTAL",
        "PENDING",
        "COMPLETED",
        "CANCELLED",
        "DEAD",
        "CREATED",
    ];
    output::list(as_json, batches, "batches", headings, |batch| {
        [
            named(batch.id),
            or_blank(batch.name.as_ref()),
            batch.state.to_string(),
            count(batch.total),
            count(batch.pending),
            count(batch.completed),
            count(batch.cancelled),
            count(batch.dead),
            words::from_now(batch.created_at),
        ]
    })
}

fn show(batch: &BatchRecord, as_json: bool) -> Result<()> {
    if as_json {
        return output::json(batch);
    }
    let job = |id: Option<i64>| or_blank(id.map(|id| format!("job {}", named(id))));
    output::facts([
        ("id", named(batch.id)),
        ("name", or_blank(batch.name.as_deref().map(output::escape))),
        ("state", batch.state.to_string()),
        ("total", count(batch.total)),
        ("pending", count(batch.pending)),
        ("completed", count(batch.completed)),
        ("cancelled", count(batch.cancelled)),
        ("dead", count(batch.dead)),
        ("created", moment(batch.created_at)),
        ("closed", or_blank(batch.closed_at.map(moment))),
        ("ended", or_blank(batch.ended_at.map(moment))),
        ("on success", job(batch.on_success)),
        ("on end", job(batch.on_end)),
    ])
}
