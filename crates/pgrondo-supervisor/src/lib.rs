//! The supervisor: a worker whose handlers are processes.
//!
//! The library's worker claims and finishes jobs. Its executor passes each to the `engine`, which
//! does the I/O that the pure `state` machine decides on. This file starts the two and stops them.
//!
//! This crate is a part of the `pgrondo` command, and its API may change in any release.

mod config;
mod dev;
mod engine;
mod http;
mod keeper;
mod os;
mod probe;
pub mod protocol;
mod state;
mod watch;

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{Stream, StreamExt};
use pgrondo::worker::Control;
use pgrondo::{Database, Schema, Worker};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub use config::{BadConfig, DEFAULT_FILE, Databases, Mistake, Plan, PoolSettings, Span};
pub use dev::beside_dev;
use engine::{Application, Engine, Inbox, Input, Metrics, Processes, Surroundings};
pub use http::result_of_answer;
use keeper::Keeper;
pub use os::{inherited_socket, log, terminal, watchdog};
pub use watch::Watcher;

pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// What the world outside asks of a running supervisor.
pub enum Order {
    /// Drain; the second time, stop at once.
    Stop,
    Reload(Plan),
    /// Both at once, so that no database is given the schedules of a file that it is not in.
    ReloadOver(Plan, Vec<Database>),
    /// Serve these databases from now on, and drain the others.
    Databases(Vec<Database>),
    /// Replace the children of the pool with this name.
    Restart(String),
}

pub struct Supervisor {
    /// What lasting children get as `PGRONDO_SCHEMA`.
    pub schema: Schema,
    /// Configured, but for its executor.
    pub worker: Worker,
    pub plan: Plan,
    pub probes: Option<TcpListener>,
    /// The socket to the application that started us, which is then the only child.
    pub application: Option<UnixStream>,
    /// No other code in this process waits for a child, so every exit may be collected.
    pub adopts_orphans: bool,
    /// Fail, instead of trying for ever, if a pool's children cannot start.
    pub gives_up: bool,
}

/// Ends the children even if the supervisor's future is dropped.
struct StopOnDrop(Inbox);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Input::StopNow);
    }
}

impl Supervisor {
    pub async fn run(self, orders: impl Stream<Item = Order>) -> Result<()> {
        log::detach().context("cannot start the log's thread")?;
        let outcome = self.supervise(orders).await;
        log::rejoin().await;
        outcome
    }

    async fn supervise(self, orders: impl Stream<Item = Order>) -> Result<()> {
        let Self { schema, plan, .. } = self;
        let (inbox, inputs) = mpsc::unbounded_channel();
        let _guard = StopOnDrop(inbox.clone());
        let mut worker = self.worker.executor(Processes(inbox.clone()));
        worker = worker.byte_budget(engine::BYTE_BUDGET);
        os::return_large_buffers();
        if let Some(longest) = plan.pools.iter().map(|pool| pool.policy.kill_after).max() {
            worker = worker.stop_grace(longest);
        }
        let control = worker.control();
        let metrics = Metrics::default();
        let mut chores = JoinSet::new();
        if let Some(listener) = self.probes {
            chores.spawn(probe::serve(listener, control.clone(), metrics.clone()));
        }
        chores.spawn(open_gates_when_ready(control.clone(), inbox.clone()));
        if control.served().len() != 1 {
            os::allow_many_files();
        }
        let mut keeper = Keeper::new(&control, &inbox, plan.declarations);
        let (declarations, mut declared) = mpsc::unbounded_channel();
        let _ = inbox.send(Input::Configure(plan.pools));
        let (configured, mut engine) = start_engine(
            Surroundings {
                schema,
                control: control.clone(),
                runtime: tokio::runtime::Handle::current(),
                inbox: inbox.clone(),
                declarations,
                metrics,
                application: self.application.map(Application::new),
                adopts_orphans: self.adopts_orphans,
                gives_up: self.gives_up,
            },
            inputs,
        )?;
        // A worker with no queues yet would take them for empty.
        let _ = configured.await;

        let mut orders = std::pin::pin!(orders.fuse());
        let mut working = std::pin::pin!(worker.run_until(std::future::pending::<()>()));

        let (mut worked, mut supervised, mut mistake) = (None, None, None);
        let mut stops = 0;
        let drain = || {
            control.shutdown();
            let _ = inbox.send(Input::Drain);
        };
        while worked.is_none() || supervised.is_none() {
            tokio::select! {
                outcome = &mut working, if worked.is_none() => {
                    worked = Some(outcome);
                    drain();
                }
                outcome = &mut engine, if supervised.is_none() => {
                    supervised = Some(outcome.unwrap_or_else(|_| Err(anyhow!("the supervisor failed"))));
                    drain();
                }
                found = keeper.mistake(), if mistake.is_none() => {
                    mistake = Some(found);
                    drain();
                }
                Some(declared) = declared.recv() => keeper.save_code(declared),
                Some(order) = orders.next() => match order {
                    Order::Stop => {
                        stops += 1;
                        if stops == 1 {
                            tracing::info!("stopping once the running jobs end; a second signal stops at once");
                            drain();
                        } else {
                            control.stop_now();
                            let _ = inbox.send(Input::StopNow);
                        }
                    }
                    Order::Reload(plan) => {
                        let _ = inbox.send(Input::Configure(plan.pools));
                        keeper.save_file(plan.declarations);
                    }
                    Order::ReloadOver(plan, databases) => {
                        let _ = inbox.send(Input::Configure(plan.pools));
                        set_databases(&control, databases);
                        keeper.save_file(plan.declarations);
                    }
                    Order::Databases(databases) => {
                        set_databases(&control, databases);
                        keeper.follow_databases();
                    }
                    Order::Restart(pool) => drop(inbox.send(Input::Restart(pool))),
                },
            }
        }
        worked.transpose()?;
        supervised.transpose()?;
        match mistake {
            Some(mistake) => Err(mistake),
            None if stops == 0 => keeper.finish().await,
            None => Ok(()),
        }
    }
}

fn set_databases(control: &Control, databases: Vec<Database>) {
    os::allow_many_files();
    if let Err(cause) = control.set_databases(databases) {
        tracing::error!("the databases stay as they were: {cause}");
    }
}

/// Sooner than the engine's next tick would.
async fn open_gates_when_ready(control: Control, inbox: Inbox) {
    let mut ready = control.watch_ready();
    while ready.changed().await.is_ok() && inbox.send(Input::Tick).is_ok() {}
}

/// Gives the news that the engine has taken its first turn, and then how it ended.
fn start_engine(
    around: Surroundings,
    inputs: mpsc::UnboundedReceiver<Input>,
) -> Result<(oneshot::Receiver<()>, oneshot::Receiver<Result<()>>)> {
    let (started, has_started) = oneshot::channel();
    let (ended, has_ended) = oneshot::channel();
    let thread = std::thread::Builder::new().name("supervisor".to_owned());
    let run = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        (runtime.enable_all().build()?).block_on(Engine::new(around).run(inputs, started))
    };
    thread
        .spawn(move || drop(ended.send(run())))
        .context("cannot start the supervisor's thread")?;
    Ok((has_started, has_ended))
}
