use std::time::Duration;

use anyhow::Result;
use pgrondo::Client;
use pgrondo::admin::Segment;
use serde_json::json;

use super::config::settings;
use crate::globals::Globals;
use crate::output;
use crate::progress::Progress;
use crate::words::{self, count, or_blank};

/// Watch and steer the removal of history
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pgrondo upkeep status\n  pgrondo upkeep hold --for 2h")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each segment, its prunes, and who blocked the last one
    #[command(after_help = "Examples:\n  pgrondo upkeep status")]
    Status,
    /// Stop removing history, as for a pg_dump on a standby
    #[command(after_help = "Examples:\n  pgrondo upkeep hold --for 2h")]
    Hold {
        /// For this long [default: until `pgrondo upkeep release`]
        #[arg(long = "for", value_name = "D", value_parser = pgrondo::duration::parse)]
        duration: Option<Duration>,
    },
    /// End a hold
    #[command(after_help = "Examples:\n  pgrondo upkeep release")]
    Release,
    /// Do all upkeep that is due, once; workers do this by themselves
    #[command(after_help = "Examples:\n  pgrondo upkeep run")]
    Run,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    match args.command {
        Command::Status => return status(&client, globals.json).await,
        Command::Hold { duration } => client.hold_upkeep(duration).await?,
        Command::Release => client.release_upkeep().await?,
        Command::Run => {
            let progress = Progress::spinner();
            progress.set_message("doing upkeep");
            client.maintain().await?;
            drop(progress);
            return output::outcome(
                globals.json,
                &json!({ "done": true }),
                "Did the upkeep that was due.",
            );
        }
    }
    let until = settings(&client).await?.remove("held_until");
    output::outcome(
        globals.json,
        &json!({ "held_until": until }),
        describe_hold(until.as_deref()),
    )
}

pub fn describe_hold(until: Option<&str>) -> String {
    match until.map(|until| until.parse().map(words::moment)) {
        None => "Upkeep is not held.".to_owned(),
        Some(Ok(time)) => format!("Upkeep is held until {time}."),
        Some(Err(_)) => "Upkeep is held until it is released.".to_owned(),
    }
}

/// Who kept the segment's last prune from its lock, if anyone did.
pub fn describe_blocker(segment: &Segment) -> Option<String> {
    if segment.last_outcome.as_deref() != Some("blocked") {
        return None;
    }
    let filled = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    Some(format!(
        "the last prune of segment {} was blocked by {}{}{}{}",
        segment.segment,
        segment
            .blocker_pid
            .map_or("a session that has gone".to_owned(), |pid| format!(
                "pid {pid}"
            )),
        or_blank(filled(&segment.blocker_application).map(|name| format!(" ({name})"))),
        or_blank(
            segment
                .blocker_since
                .map(|since| format!(", which began {}", words::from_now(since)))
        ),
        or_blank(
            filled(&segment.blocker_query).map(|query| format!(": {}", words::cut(&query, 200)))
        ),
    ))
}

async fn status(client: &Client, as_json: bool) -> Result<()> {
    let (config, segments) = (settings(client).await?, client.segments().await?);
    let workers = client.workers().await?;
    let turn = workers
        .iter()
        .find(|worker| worker.alive && worker.upkeep)
        .map(|worker| &worker.id);
    if as_json {
        return output::json(&json!({ "config": config, "turn": turn, "segments": segments }));
    }
    let bytes: u64 = segments.iter().filter_map(|segment| segment.bytes).sum();
    output::facts([
        ("retention", or_blank(config.get("retention"))),
        ("reclaim", or_blank(config.get("reclaim"))),
        ("size", words::bytes(bytes)),
        (
            "turn",
            turn.map_or("no worker does upkeep".to_owned(), |id| {
                format!("worker {id}")
            }),
        ),
        (
            "hold",
            or_blank(
                config
                    .get("held_until")
                    .map(|until| describe_hold(Some(until))),
            ),
        ),
    ])?;
    output::line("")?;
    let headings = [
        "SEGMENT", "STATE", "SIZE", "IDS", "OPENED", "SEALED", "PRUNED", "BLOCKED", "REVIVED",
    ];
    output::list(false, &segments, "segments", headings, |segment| {
        [
            segment.segment.to_string(),
            segment.state.clone(),
            or_blank(segment.bytes.map(words::bytes)),
            or_blank(
                segment
                    .first_id
                    .map(|first| format!("{first}..{}", or_blank(segment.last_id))),
            ),
            or_blank(segment.opened_at.map(words::from_now)),
            or_blank(segment.sealed_at.map(words::from_now)),
            count(segment.pruned),
            count(segment.blocked),
            count(segment.revived),
        ]
    })?;
    segments
        .iter()
        .filter_map(describe_blocker)
        .try_for_each(|blocker| output::line(format_args!("\nNote: {}", output::escape(&blocker))))
}
