use anyhow::Result;
use serde_json::json;

use crate::globals::Globals;
use crate::output;

/// Let a database role use the queue; run it as the schema's owner
#[derive(clap::Args)]
#[command(after_help = "\
Access:
  producer  enqueue, cancel and signal jobs
  worker    that, and claim and finish jobs, and do upkeep
  reader    read jobs, queues and storage
  operator  produce and read, and pause, limit, retry, replay and configure

Examples:
  pgrondo grant shop_web producer
  pgrondo grant shop_jobs worker reader")]
pub struct Args {
    /// A role that exists already
    role: String,
    /// What it may act as
    #[arg(required = true, value_parser = ["producer", "worker", "reader", "operator"])]
    access: Vec<String>,
}

pub async fn run(Args { role, access }: Args, globals: &Globals) -> Result<()> {
    let client = globals.client().await?;
    for access in &access {
        client.grant_access(&role, access).await?;
    }
    let sentence = format!("The role {role:?} may act as {}.", access.join(" and "));
    output::outcome(
        globals.json,
        &json!({ "role": role, "access": access }),
        sentence,
    )
}
