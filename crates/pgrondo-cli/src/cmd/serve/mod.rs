mod options;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pgrondo_web::Dashboard;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::options::Options;
use crate::globals::Globals;
use crate::output;
use crate::signals::StopSignals;

/// Serve the dashboard, the JSON API, /metrics, /healthz and /readyz
///
/// Its URL is printed. It starts, and says so on its pages, even while the database is away.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo serve
  pgrondo serve --listen 0.0.0.0:8470 --token-file token.txt --allow-host jobs.example.com
  pgrondo serve --database eu=$EU_URL --database us=$US_URL
  pgrondo serve --read-only --prefix /admin/jobs")]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    // Each follower of a feed holds a socket, and the usual soft limit is 1,024 files.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    let dashboard = bind(&args.options, globals).await?;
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

/// The dashboard of `pgrondo dev`. Unless told where to listen, it takes any port if the usual one
/// is in use.
pub async fn beside_dev(
    listen: Option<&str>,
    globals: &Globals,
    stop: &CancellationToken,
) -> Result<()> {
    let dashboard = match bind(&Options::listening(listen), globals).await {
        Err(_) if listen.is_none() => bind(&Options::listening(Some("0")), globals).await?,
        bound => bound?,
    };
    tracing::info!("the dashboard is at {}", dashboard.url()?);
    dashboard.run(stop).await
}

async fn bind(options: &Options, globals: &Globals) -> Result<Dashboard> {
    let settings = options.check()?;
    match &globals.named[..] {
        [] => Dashboard::bind(settings, globals.builder()?).await,
        named => Dashboard::bind_many(settings, named, globals.patience()).await,
    }
}
