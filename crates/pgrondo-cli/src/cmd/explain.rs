use anyhow::Result;

use super::jobs::unknown;
use crate::globals::Globals;
use crate::id::Id;
use crate::output;

/// Say why a job is not running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo explain 42
  pgrondo explain 42 --json | jq -r .reason")]
pub struct Args {
    /// The job's id
    id: Id,
}

pub async fn run(Args { id }: Args, globals: &Globals) -> Result<()> {
    let id = id.number();
    let why = globals
        .client()
        .await?
        .explain(id)
        .await?
        .ok_or_else(|| unknown(id))?;
    output::outcome(
        globals.json,
        &why,
        format_args!("{}: {}", why.reason, why.detail),
    )
}
