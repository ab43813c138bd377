use anyhow::Result;
use pgrondo::Target;
use pgrondo::admin::RawJson;
use serde_json::json;

use crate::globals::Globals;
use crate::id::named;
use crate::job_options::{JobOptions, OneOffOptions};
use crate::{output, values};

/// Add a job for each subscription of a topic, and print their ids
///
/// The options go on top of each subscription's own.
#[derive(clap::Args)]
#[command(mut_arg("queue", |queue| queue.hide(true)))]
#[command(after_help = r#"Examples:
  pgrondo publish order.paid '{"order": 42}'
  pgrondo publish order.paid '{"order": 42}' --key acme --delay 1m"#)]
pub struct Args {
    /// Words with dots between them
    topic: String,
    /// Each job's args
    #[arg(value_name = "JSON", default_value = "{}", value_parser = values::json, allow_negative_numbers = true)]
    payload: RawJson,
    #[command(flatten)]
    options: JobOptions,
    #[command(flatten)]
    one_off: OneOffOptions,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let options = args.one_off.add_to(args.options.into_options()?);
    let client = globals.client().await?;
    let ids = client
        .publish_with(&args.topic, &args.payload, options)
        .await?;
    if globals.json {
        return output::json(&json!({ "ids": ids }));
    }
    if ids.is_empty() {
        output::remark(format_args!("No subscription matches {:?}.", args.topic));
    }
    ids.into_iter().map(named).try_for_each(output::line)
}
