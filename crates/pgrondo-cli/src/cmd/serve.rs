use anyhow::Result;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::globals::Globals;
use crate::output;
use crate::signals::StopSignals;
use crate::web::{Dashboard, Options};

/// Serve the dashboard, the JSON API, /metrics, /healthz and /readyz
///
/// Its URL is printed. It starts, and says so on its pages, even while the database is away.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo serve
  pgrondo serve --listen 0.0.0.0:8470 --token-file token.txt --allow-host jobs.example.com
  pgrondo serve --read-only --prefix /admin/jobs")]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let dashboard = Dashboard::bind(&args.options, globals).await?;
    let url = dashboard.url()?;
    if globals.json {
        output::json(&json!({ "url": url }))?;
    } else {
        output::line(&url)?;
    }
    let stop = CancellationToken::new();
    let insisted = async {
        signals.next().await;
        stop.cancel();
        signals.next().await;
    };
    tokio::select! {
        served = dashboard.run(&stop) => served,
        () = insisted => Ok(()),
    }
}
