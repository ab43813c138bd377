use anyhow::Result;
use futures_util::TryStreamExt;
use jiff::tz::TimeZone;
use pgrondo::FeedEntry;
use pgrondo::admin::RawJson;
use serde::Deserialize;

use crate::globals::Globals;
use crate::id::{Id, named};
use crate::output;

/// Print what a job has emitted and logged, and go on until it ends
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs follow 42
  pgrondo jobs follow 42 --no-wait
  pgrondo jobs follow 42 --after 17 --json | jq .value")]
pub struct Args {
    /// The job's id
    id: Id,
    /// Begin after the entry of this number
    #[arg(long, default_value = "0", value_name = "SEQ", value_parser = clap::value_parser!(i64).range(0..))]
    after: i64,
    /// Print what is there so far, and stop
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(Args { id, after, no_wait }: Args, globals: &Globals) -> Result<()> {
    let (client, id) = (globals.client().await?, id.number());
    client.state(id).await?.ok_or_else(|| super::unknown(id))?;
    let print = |entry: &FeedEntry| match globals.json {
        true => output::json(entry),
        false => print_lines(entry),
    };
    if no_wait {
        return client.feed(id, after).await?.iter().try_for_each(print);
    }
    let mut feed = client.follow(id, after);
    while let Some(entry) = feed.try_next().await? {
        print(&entry)?;
    }
    if let Some(state) = client.state(id).await?.filter(|_| !globals.json) {
        output::remark(format_args!("Job {} is {state}.", named(id)));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Log {
    level: String,
    message: String,
    fields: Option<RawJson>,
}

/// Each line has the entry's number, time and type, so that a text cannot pass for another entry.
fn print_lines(entry: &FeedEntry) -> Result<()> {
    let (label, text) = match (entry.kind.as_str(), entry.value(), entry.value()) {
        (
            "log",
            Ok(Log {
                level,
                message,
                fields,
            }),
            _,
        ) => match fields {
            Some(fields) => (level, format!("{message} {}", output::compact(&fields))),
            None => (level, message),
        },
        ("output", _, Ok(lines)) => (entry.kind.clone(), lines),
        _ => (entry.kind.clone(), output::compact(&entry.value)),
    };
    let at = entry.at.to_zoned_datetime(TimeZone::system());
    for line in text.trim_end().split('\n') {
        let line = format!("{} {} {label:<6} {line}", entry.seq, at.strftime("%T"));
        output::line(output::escape(&line))?;
    }
    Ok(())
}
