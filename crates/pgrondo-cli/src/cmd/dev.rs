use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::TryStreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use pgrondo_devdb::{Builder, Download, Error, Installation, Server, install_command};
use serde_json::json;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::dev_record::Record;
use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::output;
use crate::signals::StopSignals;

const DEFAULT_DIR: &str = ".pgrondo";

/// Run a private PostgreSQL with pgrondo installed, and the dashboard, until Ctrl-C
///
/// Its URL is printed, and other pgrondo commands find it without being told. Its data lasts
/// between runs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo dev
  pgrondo dev --demo
  pgrondo dev --port 5544 --set log_statement=all")]
pub struct Args {
    /// Also run a small, realistic workload, and show its live counts
    #[arg(long)]
    pub demo: bool,

    /// Where to keep the data
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,

    /// PostgreSQL's port [default: the same as last time, else any free one]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// The dashboard's address [default: 127.0.0.1:8470, else any free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// One of PostgreSQL's settings, for this run (repeatable)
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,

    /// Use a downloaded PostgreSQL even if one is installed
    #[arg(long)]
    download: bool,
}

type Companions<'a> = FuturesUnordered<LocalBoxFuture<'a, Result<()>>>;

/// What runs beside the server. Each gets options that lead to it, and returns once `stop` is
/// cancelled. If one fails, everything stops.
fn companions<'a>(
    args: &'a Args,
    globals: &'a Globals,
    stop: &'a CancellationToken,
) -> Companions<'a> {
    let companions = Companions::new();
    companions.push(Box::pin(async {
        let client = globals.builder()?.build()?;
        pgrondo_supervisor::beside_dev(client, globals.database()?.url, stop).await
    }));
    companions.push(Box::pin(super::serve::beside_dev(
        args.listen.as_deref(),
        globals,
        stop,
    )));
    if args.demo {
        companions.push(Box::pin(crate::demo::run(globals, stop)));
    }
    companions
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    globals.refuse_names(
        "dev",
        "it runs its own server, and the pgrondo.toml of this directory",
    )?;
    globals.schema()?;
    let mut server = block_in_place(|| start_server(&args))?;
    let outcome = serve(&args, globals, &mut server).await;
    let stopped = block_in_place(|| server.stop());
    outcome?;
    stopped?;
    tracing::info!(
        "PostgreSQL has stopped; its data stays in {}",
        args.dir.display()
    );
    Ok(())
}

fn start_server(args: &Args) -> Result<Server> {
    let mut builder = Builder::in_dir(&args.dir).with_password();
    for setting in &args.settings {
        let (name, value) = setting
            .split_once('=')
            .ok_or_else(|| wrong_call("--set takes NAME=VALUE"))?;
        builder = builder.setting(name, value);
    }
    if let Some(port) = args.port {
        builder = builder.port(port);
    }
    if args.download {
        builder = builder.installation(download()?);
    }
    if args.dir == Path::new(DEFAULT_DIR) {
        // It holds a password, and lies inside the user's project.
        let _ = std::fs::create_dir(DEFAULT_DIR)
            .and_then(|()| std::fs::write(args.dir.join(".gitignore"), "*\n"));
    }
    match builder.clone().start() {
        Err(Error::NotInstalled { major: None }) => {
            Ok(builder.installation(download()?).start()?)
        }
        Err(Error::InUse(dir)) => bail!(
            "`pgrondo dev` is already running with the data in {}\n\
             hint: other pgrondo commands use it as it is; for a second server, pass --dir",
            dir.display()
        ),
        outcome => Ok(outcome?),
    }
}

fn download() -> Result<Installation> {
    Download::from_env().install().map_err(|cause| {
        anyhow!(
            "could not download PostgreSQL: {cause}\nhint: install it with: {}",
            install_command()
        )
    })
}

async fn serve(args: &Args, globals: &Globals, server: &mut Server) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    // The user's PG* variables are meant for another server, and may ask for TLS.
    let url = format!("{}?sslmode=disable&channel_binding=disable", server.url());
    let mut globals = globals.clone();
    globals.database_url = Some(url.clone());
    globals.builder()?.connect().await?.migrate().await?;

    let record = Record {
        url,
        schema: globals.schema()?.name().to_owned(),
        dir: args.dir.canonicalize()?,
        project: std::env::current_dir().context("the current directory is gone")?,
    };
    let _published = record
        .publish()
        .inspect_err(|cause| tracing::warn!("other commands will need --database-url: {cause:#}"));
    announce(server, &record, globals.json)?;

    let stop = CancellationToken::new();
    let mut companions = companions(args, &globals, &stop);
    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        Err(failure) = finish(&mut companions) => Err(failure),
        failure = death_of(server) => Err(failure),
    };
    stop.cancel();
    tokio::select! {
        finished = finish(&mut companions) => outcome.and(finished),
        // A second signal means "now".
        () = signals.next() => outcome,
    }
}

fn announce(server: &Server, record: &Record, as_json: bool) -> Result<()> {
    let major = server.installation().major();
    tracing::info!(
        "PostgreSQL {major} is ready, with its data in {}; Ctrl-C stops it",
        record.dir.display()
    );
    if as_json {
        let (url, port) = (server.url(), server.port());
        return output::json(
            &json!({ "url": url, "port": port, "schema": record.schema, "dir": record.dir.to_string_lossy() }),
        );
    }
    output::line(server.url())
}

async fn finish(companions: &mut Companions<'_>) -> Result<()> {
    companions.try_collect().await
}

async fn death_of(server: &mut Server) -> anyhow::Error {
    while server.is_running() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    anyhow!(
        "PostgreSQL has ended by itself; see {}",
        server.log_file().display()
    )
}
