use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use pgrondo::admin::{QueueRecord, QueueSettings};
use pgrondo::{Client, Target};
use serde_json::json;

use crate::globals::Globals;
use crate::output;
use crate::values::OnDead;
use crate::words::{self, count, or_blank};

/// Watch, pause and limit queues
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo queues list
  pgrondo queues pause mail --reason 'the provider is down'
  pgrondo queues set mail --rate 10/s")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the queues, with their live jobs and their limits
    #[command(after_help = "Examples:\n  pgrondo queues list\n  pgrondo queues list --totals")]
    List {
        /// Show the permanent counts of all the jobs that each queue has had
        #[arg(long)]
        totals: bool,
    },
    /// List the keys that back off, or are at their limit or rate
    #[command(after_help = "Examples:\n  pgrondo queues keys\n  pgrondo queues keys sync")]
    Keys {
        /// Only those of this queue
        queue: Option<String>,
    },
    /// Stop a queue's jobs from starting; running ones finish
    #[command(
        after_help = "Examples:\n  pgrondo queues pause mail --reason 'the provider is down'"
    )]
    Pause {
        /// The queue's name
        queue: String,
        /// Why, for whoever finds it paused
        #[arg(long)]
        reason: Option<String>,
        /// Who paused it [default: the database user]
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
    },
    /// Start none of a queue's jobs, or none of one key's, for a time
    #[command(after_help = "\
Examples:
  pgrondo queues back-off mail 10m
  pgrondo queues back-off sync 90s --key acme")]
    BackOff {
        /// The queue's name
        queue: String,
        /// For how long; it never shortens an earlier back-off
        #[arg(value_parser = pgrondo::duration::parse)]
        duration: Duration,
        /// Only the jobs of this key
        #[arg(long)]
        key: Option<String>,
    },
    /// End a queue's pause, and its back-offs and those of its keys
    #[command(after_help = "Examples:\n  pgrondo queues resume mail")]
    Resume {
        /// The queue's name
        queue: String,
    },
    /// Change a queue's limits, for all workers at once; "off" removes one
    #[command(after_help = "\
Examples:
  pgrondo queues set mail --rate 10/s --burst 50
  pgrondo queues set sync --key-limit 2 --max-running 100
  pgrondo queues set mail --rate off")]
    Set {
        /// The queue's name
        queue: String,
        #[command(flatten)]
        limits: Box<Limits>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Limits {
    /// How fast jobs may start, as in 10/s, 600/m or 5/10s
    #[arg(long)]
    rate: Option<OrOff<String>>,
    /// How many may start at once after a lull
    #[arg(long, value_name = "N")]
    burst: Option<OrOff<u32>>,
    /// How many may run at once, across all workers
    #[arg(long, value_name = "N")]
    max_running: Option<OrOff<u32>>,
    /// How many of one key's jobs may run at once, for jobs with no limit of their own
    #[arg(long, value_name = "N")]
    key_limit: Option<OrOff<u32>>,
    /// How fast each key's jobs may start, for jobs with no rate of their own
    #[arg(long, value_name = "RATE")]
    key_rate: Option<OrOff<String>>,
    /// How many of one key's jobs may start at once after a lull
    #[arg(long, value_name = "N")]
    key_burst: Option<OrOff<u32>>,
    /// The shared rate limits that it draws on, in place of those so far
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    rate_limits: Vec<OrOff<String>>,
    /// From 0 to 0.5: the share of starts kept for lower priorities
    #[arg(long, value_name = "SHARE")]
    low_priority_share: Option<OrOff<f64>>,
    /// How often each step may fail, for jobs that say nothing of their attempts
    #[arg(long, value_name = "N")]
    step_attempts: Option<OrOff<u32>>,
    /// The job to enqueue when one dies: a kind, or JSON with its kind, queue and options
    #[arg(long, value_name = "KIND|JSON")]
    on_dead: Option<OrOff<OnDead>>,
}

#[derive(Clone)]
struct OrOff<T>(Option<T>);

impl<T: FromStr<Err: Display>> FromStr for OrOff<T> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "off" {
            return Ok(Self(None));
        }
        let value = text
            .parse()
            .map_err(|fault| anyhow!("{fault}; give a value, or \"off\""))?;
        Ok(Self(Some(value)))
    }
}

impl Limits {
    fn into_settings(self) -> QueueSettings {
        let mut settings = QueueSettings::new();
        if let Some(OrOff(rate)) = &self.rate {
            settings = settings.rate(rate.as_deref());
        }
        if let Some(OrOff(burst)) = self.burst {
            settings = settings.burst(burst);
        }
        if let Some(OrOff(limit)) = self.max_running {
            settings = settings.max_running(limit);
        }
        if let Some(OrOff(limit)) = self.key_limit {
            settings = settings.key_limit(limit);
        }
        if let Some(OrOff(share)) = self.low_priority_share {
            settings = settings.low_priority_share(share);
        }
        if let Some(OrOff(rate)) = &self.key_rate {
            settings = settings.key_rate(rate.as_deref());
        }
        if let Some(OrOff(burst)) = self.key_burst {
            settings = settings.key_burst(burst);
        }
        if let Some(OrOff(attempts)) = self.step_attempts {
            settings = settings.step_attempts(attempts);
        }
        if let Some(OrOff(job)) = self.on_dead {
            settings = settings.on_dead(job.map(|job| job.0));
        }
        if !self.rate_limits.is_empty() {
            settings = settings.rate_limits(self.rate_limits.into_iter().filter_map(|name| name.0));
        }
        settings
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    let (queue, paused, changed) = match args.command {
        Command::List { totals: false } => return list(&client, globals.json).await,
        Command::List { totals: true } => return totals(&client, globals.json).await,
        Command::Keys { queue } => {
            return super::held_keys::list(&client, queue.as_deref(), globals.json).await;
        }
        Command::Set { queue, limits } => return set(&client, &queue, *limits, globals.json).await,
        Command::BackOff {
            queue,
            duration,
            key,
        } => {
            return back_off(&client, &queue, duration, key.as_deref(), globals.json).await;
        }
        Command::Pause { queue, reason, by } => {
            warn_if_new(&client, &queue).await?;
            let changed = client
                .pause(&queue, reason.as_deref(), by.as_deref())
                .await?;
            (queue, true, changed)
        }
        Command::Resume { queue } => {
            let changed = client.resume(&queue).await?;
            if !changed {
                warn_if_new(&client, &queue).await?;
            }
            (queue, false, changed)
        }
    };
    let facts = json!({ "queue": queue, "paused": paused, "changed": changed });
    output::outcome(
        globals.json,
        &facts,
        words::switched("queue", &queue, paused, changed),
    )
}

/// Any name is a queue, so a misspelt one would otherwise look like a success.
async fn warn_if_new(client: &Client, queue: &str) -> Result<()> {
    let known = client.queues().await?;
    let names = known.iter().map(|known| known.queue.as_str());
    if !names.clone().any(|name| name == queue) {
        let nearest = words::nearest(queue, names).map(|name| format!(" Did you mean {name:?}?"));
        output::remark(format_args!(
            "No job or worker uses the queue {queue:?} yet.{}",
            or_blank(nearest)
        ));
    }
    Ok(())
}

async fn back_off(
    client: &Client,
    queue: &str,
    duration: Duration,
    key: Option<&str>,
    as_json: bool,
) -> Result<()> {
    warn_if_new(client, queue).await?;
    client.back_off(queue, duration, key).await?;
    let who = key.map_or("The".to_owned(), |key| format!("The key {key:?} of the"));
    output::outcome(
        as_json,
        &json!({ "queue": queue, "key": key, "seconds": duration.as_secs_f64() }),
        format_args!(
            "{who} queue {queue:?} starts nothing for at least {}.",
            pgrondo::duration::format(duration)
        ),
    )
}

async fn set(client: &Client, queue: &str, limits: Limits, as_json: bool) -> Result<()> {
    warn_if_new(client, queue).await?;
    client
        .configure_queue(queue, &limits.into_settings())
        .await?;
    let record = client
        .queues()
        .await?
        .into_iter()
        .find(|record| record.queue == queue);
    let limits = record
        .as_ref()
        .map(describe_limits)
        .filter(|limits| !limits.is_empty());
    let limits = limits.as_deref().unwrap_or("no limits");
    output::outcome(
        as_json,
        &record,
        format_args!("The queue {queue:?} has {limits}."),
    )
}

fn describe_limits(queue: &QueueRecord) -> String {
    let limits = [
        queue.rate.as_ref().map(|rate| format!("rate {rate}")),
        queue.burst.map(|burst| format!("burst {burst}")),
        queue
            .max_running
            .map(|limit| format!("max-running {limit}")),
        queue.key_limit.map(|limit| format!("key-limit {limit}")),
        queue
            .key_rate
            .as_ref()
            .map(|rate| format!("key-rate {rate}")),
        queue.key_burst.map(|burst| format!("key-burst {burst}")),
        queue
            .rate_limits
            .as_ref()
            .filter(|names| !names.is_empty())
            .map(|names| format!("rate-limits {}", names.join(","))),
        queue
            .low_priority_share
            .filter(|share| *share > 0.0)
            .map(|share| format!("low-priority-share {share}")),
        queue
            .step_attempts
            .map(|limit| format!("step-attempts {limit}")),
        queue
            .on_dead
            .as_ref()
            .map(|job| format!("on-dead {}", or_blank(job["kind"].as_str()))),
    ];
    limits.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let headings = [
        "QUEUE",
        "READY",
        "LONGEST WAIT",
        "RUNNING",
        "SCHEDULED",
        "RETRYING",
        "BLOCKED",
        "DEAD",
        "WORKERS",
        "NOTES",
    ];
    output::list(
        as_json,
        &client.queues().await?,
        "queues yet",
        headings,
        |queue| {
            let waited = queue
                .oldest_ready_at
                .map(|since| Timestamp::now().duration_since(since).unsigned_abs());
            let pause = queue.paused_at.map(|since| {
                let reason = queue
                    .pause_reason
                    .as_ref()
                    .map(|reason| format!(": {reason}"));
                format!(
                    "paused {} by {}{}",
                    words::from_now(since),
                    or_blank(queue.paused_by.as_ref()),
                    or_blank(reason)
                )
            });
            let back_off = queue
                .backed_off_until
                .map(|until| format!("backs off, and goes on {}", words::from_now(until)));
            let limits = Some(describe_limits(queue)).filter(|limits| !limits.is_empty());
            [
                queue.queue.clone(),
                count(queue.ready),
                or_blank(waited.map(words::roughly)),
                count(queue.running),
                count(queue.scheduled),
                count(queue.retrying),
                count(queue.blocked),
                count(queue.dead),
                count(queue.workers),
                pause
                    .into_iter()
                    .chain(back_off)
                    .chain(limits)
                    .collect::<Vec<_>>()
                    .join("; "),
            ]
        },
    )
}

async fn totals(client: &Client, as_json: bool) -> Result<()> {
    let headings = [
        "QUEUE",
        "ENQUEUED",
        "COMPLETED",
        "CANCELLED",
        "DEAD",
        "LIVE",
        "FAILURES",
        "RESCUES",
    ];
    output::list(
        as_json,
        &client.tally().await?,
        "queues yet",
        headings,
        |tally| {
            [
                tally.queue.clone(),
                count(tally.enqueued),
                count(tally.completed),
                count(tally.cancelled),
                count(tally.dead),
                count(tally.live),
                count(tally.failures),
                count(tally.rescues),
            ]
        },
    )
}
