use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use pgrondo::{Citus, Database, Schema, Worker};
use pgrondo_supervisor::{
    DEFAULT_FILE, DEFAULT_LEASE, Databases, Mistake, Order, Plan, PoolSettings, Span, Supervisor,
    Watcher, inherited_socket,
};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::many;
use crate::signals::StopSignals;

/// Run jobs in child processes: COMMAND, or else the pools of pgrondo.toml
///
/// A timeout or a cancel ends the job's whole process group. SIGTERM or Ctrl-C waits for running
/// jobs, a second one stops at once, and SIGHUP rereads the file and replaces the children one by one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo run -- python tasks.py
  pgrondo run --queue mail --concurrency 200 --jobs-per-child 100 -- node tasks.js
  pgrondo run --exec --timeout 10m -- ./resize.sh
  pgrondo run --url https://example.com/jobs --secret-env JOBS_SECRET
  pgrondo run --database eu=$EU_URL --database us=$US_URL -- python tasks.py
  pgrondo run --citus -- python tasks.py
  pgrondo run --metrics 127.0.0.1:8187
  pgrondo run --upkeep-only")]
pub struct Args {
    /// The file of pools and schedules [default: pgrondo.toml]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["command", "url"])]
    config: Option<PathBuf>,

    /// One of several databases to serve, also as NAME=env:VARIABLE; repeat it. It replaces the file's [databases]
    #[arg(long = "database", value_name = "NAME=URL")]
    databases: Vec<String>,

    /// Replace the children when their source or the file changes, for development
    #[arg(long, conflicts_with = "upkeep_only")]
    watch: bool,

    /// Give jobs to the application that started this, over the socket at this descriptor
    #[arg(long, value_name = "FD", conflicts_with_all = ["command", "config", "watch", "upkeep_only"])]
    attach: Option<RawFd>,

    /// How long this worker may be silent before its jobs go to others [default: 30s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<Span>,

    /// How often to look for jobs without being woken, or `off` [default: 5s]
    #[arg(long, value_name = "DURATION|off", value_parser = poll)]
    poll: Option<Poll>,

    /// How long a shutdown waits for running jobs [default: 20s]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Span>,

    /// Exit once the queues have no job that runs or could start now
    #[arg(long)]
    until_empty: bool,

    /// A direct connection for LISTEN, if the database URL leads to a transaction pooler
    #[arg(
        long,
        value_name = "URL",
        env = "PGRONDO_LISTEN_URL",
        hide_env_values = true
    )]
    listen_url: Option<String>,

    /// Leave rescue, schedules and pruning to other workers
    #[arg(long)]
    no_upkeep: bool,

    /// Run no jobs: only rescue, schedules and pruning
    #[arg(long, conflicts_with_all = ["no_upkeep", "command", "url", "until_empty"])]
    upkeep_only: bool,

    /// Serve /metrics, /healthz and /readyz here, as in 127.0.0.1:8187
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,

    #[command(flatten)]
    pool: PoolSettings,
}

#[derive(Clone, Copy)]
struct Poll(Option<Duration>);

fn poll(text: &str) -> Result<Poll, String> {
    match text {
        "off" => Ok(Poll(None)),
        _ => text.parse().map(|Span(period)| Poll(Some(period))),
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let signals = (StopSignals::catch()?, signal(SignalKind::hangup())?);
    let application = args.attach.map(|fd| {
        inherited_socket(fd)
            .map_err(|cause| wrong_call(format!("--attach {fd} is no socket: {cause}")))
    });
    let application = application.transpose()?;
    let reads_no_file = args.attach.is_some() || args.pool.name_a_pool();
    // clap finds this conflict only if --config comes after the command's name.
    if reads_no_file && args.config.is_some() {
        return Err(wrong_call(
            "--config cannot be used with a COMMAND, --url or --attach\n\
             hint: put the command under [pools.NAME] in the file",
        ));
    }
    let here = here();
    let plan = args.plan(&here)?;
    let watcher = args.watch.then(|| {
        let file = (!args.pool.name_a_pool()).then(|| args.file(&here));
        let mut watcher = Watcher::new(file, || args.plan(&here));
        watcher.follow(&plan);
        watcher
    });
    let databases = args.databases(&plan, globals)?;
    let has_names = databases.is_some();
    // The other commands here would show jobs in databases that this worker never looks at.
    let is_told = has_names || globals.citus || has_url_flag(globals);
    if reads_no_file && !is_told && many::file_names_databases(&here) {
        tracing::warn!(
            "the [databases] of {DEFAULT_FILE} are not served, since only its own pools use them; \
             put the command under [pools.NAME], or pass --database NAME=URL"
        );
    }
    let (databases, citus) = match globals.citus {
        true => args
            .cluster(globals)
            .await
            .map(|(nodes, citus)| (Some(nodes), Some(citus)))?,
        false => (databases, None),
    };
    let (worker, schema) = args.connect(databases, globals).await?;
    let supervisor = Supervisor {
        worker: args.worker(worker),
        schema,
        plan,
        probes: args.listen().await?,
        application,
        adopts_orphans: true,
        gives_up: args.until_empty,
    };
    let orders = stream::unfold(signals, async |(mut stops, mut hangups)| {
        let order = loop {
            tokio::select! {
                () = stops.next() => break Order::Stop,
                _ = hangups.recv(), if args.attach.is_none() => match args.plan(&here) {
                    Ok(plan) => {
                        tracing::info!("reloading; children are replaced one by one");
                        break Order::Reload(plan);
                    }
                    Err(cause) => tracing::error!("not reloaded: {cause:#}"),
                },
            }
        };
        Some((order, (stops, hangups)))
    });
    let changes = stream::unfold(watcher, async |watcher| {
        let mut watcher = watcher?;
        Some((watcher.next().await, Some(watcher)))
    });
    let orders = stream::select(orders, changes).flat_map(|order| {
        let Order::Reload(plan) = order else {
            return stream::iter(Some(order));
        };
        let order = match args.databases(&plan, globals) {
            Ok(Some(databases)) if has_names => Ok(Order::ReloadOver(plan, databases)),
            Ok(None) if !has_names => Ok(Order::Reload(plan)),
            Ok(_) => Err(anyhow!(
                "to add or remove [databases] itself takes a restart"
            )),
            Err(cause) => Err(cause),
        };
        let order = order.inspect_err(|cause| tracing::error!("not reloaded: {cause:#}"));
        stream::iter(order.ok())
    });
    let nodes = stream::unfold(citus, async |citus| {
        let mut citus = citus?;
        Some((Order::Databases(citus.changed().await), Some(citus)))
    });
    supervisor.run(stream::select(orders, nodes)).await
}

/// The working directory by the name under which it was entered. That may be a link, such as
/// `current`, which a deploy moves before it reloads.
fn here() -> PathBuf {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let named = std::env::var_os("PWD").map(PathBuf::from);
    (named.filter(|path| path.is_absolute() && identity(path) == identity(Path::new("."))))
        .or_else(|| std::env::current_dir().ok())
        .unwrap_or_default()
}

fn has_url_flag(globals: &Globals) -> bool {
    globals.database_url.is_some() && globals.database_url != std::env::var("DATABASE_URL").ok()
}

fn wrong_flag(mistake: Mistake) -> anyhow::Error {
    let flag = match mistake.key {
        "command" => "COMMAND".to_owned(),
        "queues" => "--queue".to_owned(),
        key => format!("--{}", key.replace('_', "-")),
    };
    wrong_call(format!("{flag} {}", mistake.problem))
}

impl Args {
    fn lease(&self) -> Duration {
        self.lease.map_or(DEFAULT_LEASE, |span| span.0)
    }

    fn file(&self, here: &Path) -> PathBuf {
        here.join(self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE)))
    }

    fn plan(&self, here: &Path) -> Result<Plan> {
        let settings = self.pool.clone();
        let pool = if self.attach.is_some() {
            let refusal = "of the pool's options, --attach takes only --queue, --concurrency, \
                           --timeout and --kill-after";
            let pool = settings.for_application(self.lease());
            pool.ok_or_else(|| wrong_call(refusal))?
                .map_err(wrong_flag)?
        } else if !settings.name_a_pool() {
            return self.plan_from_file(here);
        } else {
            let pool = settings
                .resolve("default", here, self.lease())
                .map_err(wrong_flag)?;
            pool.check_command().map_err(|cause| anyhow!(cause))?;
            pool
        };
        Ok(Plan {
            pools: vec![pool],
            ..Plan::default()
        })
    }

    fn plan_from_file(&self, here: &Path) -> Result<Plan> {
        let path = self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
        if self.pool != PoolSettings::default() {
            return Err(wrong_call(
                "pool options need a command\n\
                 hint: put it after `--`, or set them under [pools.NAME] in pgrondo.toml",
            ));
        }
        if self.config.is_none() && !self.file(here).exists() {
            if self.upkeep_only {
                return Ok(Plan::default());
            }
            return Err(wrong_call(
                "there is no command, and no pgrondo.toml in this directory\n\
                 hint: pgrondo run -- python tasks.py",
            ));
        }
        let mut plan = Plan::read(here, path, self.lease())?;
        if self.upkeep_only {
            plan.pools.clear();
        } else if plan.pools.is_empty() {
            return Err(wrong_call(format!(
                "{} has no [pools.NAME]\nhint: for schedules and upkeep alone, pass --upkeep-only",
                path.display()
            )));
        }
        for pool in &plan.pools {
            if let Err(cause) = pool.check_command() {
                bail!("pool {} of {}: {cause}", pool.name, path.display());
            }
        }
        Ok(plan)
    }

    /// `None` stands for the one database that has no name.
    fn databases(&self, plan: &Plan, globals: &Globals) -> Result<Option<Vec<Database>>> {
        let named = match (&self.databases[..], &plan.databases) {
            ([], None) => return Ok(None),
            _ if globals.citus => {
                return Err(wrong_call("--citus cannot be used with named databases"));
            }
            ([], Some(in_file)) => in_file.clone(),
            (flags, _) => Databases::from_flags(flags)?,
        };
        // The variable is often set for the children's sake, but the flag can only be a mistake.
        if has_url_flag(globals) {
            return Err(wrong_call(
                "--database-url cannot be used with named databases",
            ));
        }
        Ok(Some(named.build(&globals.schema()?)?))
    }

    /// A coordinator that is away is waited for, like any database, with no nodes meanwhile.
    async fn cluster(&self, globals: &Globals) -> Result<(Vec<Database>, Citus)> {
        let mut citus = Citus::new(globals.builder()?.build()?);
        match citus.nodes().await {
            Err(error) if error.is_transient() && !self.until_empty => Ok((Vec::new(), citus)),
            nodes => Ok((nodes?, citus)),
        }
    }

    /// A script waits for a run with --until-empty, so that run must not wait for a database.
    async fn connect(
        &self,
        databases: Option<Vec<Database>>,
        globals: &Globals,
    ) -> Result<(Worker, Schema)> {
        let Some(databases) = databases else {
            let client = globals.builder()?.build()?;
            if self.until_empty {
                client.check_schema().await?;
            }
            let schema = client.schema().clone();
            return Ok((Worker::new(client), schema));
        };
        if self.until_empty {
            try_join_all(databases.iter().map(async |database| {
                let checked = database.client().check_schema().await;
                checked.with_context(|| format!("the database {}", database.name()))
            }))
            .await?;
        }
        Ok((Worker::over(databases), globals.schema()?))
    }

    fn worker(&self, worker: Worker) -> Worker {
        let mut worker = worker.lease(self.lease()).upkeep(!self.no_upkeep);
        if let Some(Poll(period)) = self.poll {
            worker = worker.poll(period);
        }
        if let Some(Span(grace)) = self.grace {
            worker = worker.shutdown_grace(grace);
        }
        if let Some(url) = self.listen_url.as_ref().filter(|url| !url.is_empty()) {
            worker = worker.listen_url(url);
        }
        if self.until_empty {
            worker = worker.until_empty();
        }
        worker
    }

    async fn listen(&self) -> Result<Option<TcpListener>> {
        let Some(address) = &self.metrics else {
            return Ok(None);
        };
        let listener = (TcpListener::bind(address).await)
            .with_context(|| format!("cannot serve --metrics at {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        Ok(Some(listener))
    }
}
