mod file;

use std::time::Duration;

use anyhow::Result;
use pgrondo::admin::RawJson;
use pgrondo::{Client, NewJob, ResultError};
use serde::Serialize;

use crate::globals::Globals;
use crate::id::named;
use crate::job_options::{JobOptions, OneOffOptions};
use crate::progress::Progress;
use crate::{output, values};

/// Add a job and print its id, or add a file of jobs and print their count
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  pgrondo enqueue greet '{"name": "Ada"}'
  pgrondo enqueue report --queue reports --delay 10m --unique-key daily
  pgrondo enqueue add '{"a": 2, "b": 3}' --wait --wait-timeout 30s
  pgrondo enqueue send_invoice --file invoices.csv --type amount=number --key-from customer
  jq -c '.users[]' export.json | pgrondo enqueue welcome --file -"#)]
pub struct Args {
    /// The name that picks the handler
    kind: String,
    /// The job's args [default: {}]
    #[arg(value_name = "JSON", value_parser = values::json, allow_negative_numbers = true)]
    args: Option<RawJson>,
    /// Wait for the job to end, and print its result; fail if it does not complete
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long; the job carries on
    #[arg(long, requires = "wait", value_name = "D", value_parser = pgrondo::duration::parse)]
    wait_timeout: Option<Duration>,
    #[command(flatten)]
    options: JobOptions,
    #[command(flatten)]
    one_off: OneOffOptions,
    #[command(flatten)]
    from: file::Args,
}

#[derive(Serialize)]
struct Ended<'a> {
    id: i64,
    state: &'a str,
    result: Option<&'a RawJson>,
    error: Option<&'a str>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let options = args.one_off.add_to(args.options.into_options()?);
    if let Some(path) = &args.from.file {
        return file::run(path, &args.from, &args.kind, &options, globals).await;
    }
    let client = globals.client().await?;
    let job = NewJob::raw(
        args.kind,
        args.args.as_ref().map_or("{}", |json| json.get()),
    );
    let job = job.options(options).enqueue(&client).await?;
    if job.duplicate && !globals.json {
        output::remark(format_args!(
            "Job {} holds that unique key already.",
            named(job.id)
        ));
    }
    if args.wait {
        let patience = args.wait_timeout.unwrap_or(Duration::MAX);
        return wait(&client, job.id, patience, globals.json).await;
    }
    output::outcome(globals.json, &job, named(job.id))
}

async fn wait(client: &Client, id: i64, patience: Duration, as_json: bool) -> Result<()> {
    let progress = Progress::spinner();
    progress.set_prefix(format!("job {id}:"));
    let outcome = tokio::select! {
        outcome = client.result::<RawJson>(id, patience) => outcome,
        () = narrate(client, id, &progress), if !progress.is_hidden() => unreachable!("it never ends"),
    };
    drop(progress);
    let (state, error) = match &outcome {
        Ok(result) if !as_json => return output::line(output::compact(result)),
        Ok(_) => ("completed", None),
        Err(ResultError::Dead { error, .. }) => ("dead", error.as_deref()),
        Err(ResultError::Cancelled { error, .. }) => ("cancelled", error.as_deref()),
        Err(_) => return Ok(outcome.map(drop)?),
    };
    if as_json {
        output::json(&Ended {
            id,
            state,
            result: outcome.as_ref().ok(),
            error,
        })?;
    }
    Ok(outcome.map(drop)?)
}

/// Shows why the wait goes on, since the usual cause is that no worker runs.
async fn narrate(client: &Client, id: i64, progress: &Progress) {
    loop {
        if let Ok(Some(explanation)) = client.explain(id).await {
            progress.set_message(output::escape(&explanation.detail));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
