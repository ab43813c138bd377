//! One database, as the worker's tasks share it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Notify, RwLock, Semaphore, oneshot, watch};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::call::{Tries, in_time, only};
use super::feed_buffer::Feeds;
use super::health::Health;
use super::shared::Shared;
use crate::client::Client;
use crate::databases::Database;
use crate::db::{Params, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::worker::core::SourceId;

/// The driver's buffers never shrink, so a connection that has carried this much at once is closed.
const LARGEST_BUFFER: usize = 8 << 20;

/// How long a chore waits for another, before it takes a connection of its own.
const CHORE_PATIENCE: Duration = Duration::from_secs(1);

/// A step's result on its way to the database.
pub struct StepToSave {
    pub lease: i64,
    pub id: i64,
    pub name: String,
    pub result: Arc<str>,
    pub tries: Tries,
    /// Gets the stored result, or `None` if the job's ticket was locked.
    pub reply: oneshot::Sender<Result<Option<Box<RawValue>>>>,
}

pub struct Source {
    pub id: SourceId,
    pub shared: Arc<Shared>,
    pub client: Client,
    /// `None` for a worker's only database, which has no name.
    pub database: Option<Database>,
    /// The worker's id in this database. It has another in each, so that two sources that lead to
    /// one installation, as an old and a new URL may, cannot disown each other's leases.
    pub worker: String,
    /// What tells its installation from the others, once that is known.
    pub(super) installation: Mutex<Option<String>>,
    pub health: Health,
    /// It is to drain, since it was removed or the worker shuts down.
    pub leaving: CancellationToken,
    pub ended: CancellationToken,
    pub tasks: TaskTracker,
    chores: Semaphore,
    /// Each declaration on its way holds a share.
    pub(super) declaring: RwLock<()>,
    /// `LISTEN` was found not to work.
    pub polling: AtomicBool,
    pub leads_upkeep: watch::Sender<bool>,
    pub(super) steps: Mutex<Vec<StepToSave>>,
    pub(super) feeds: Feeds,
    // Each of these wakes one task.
    pub outcomes_wait: Notify,
    pub requests_wait: Notify,
    pub beat_soon: Notify,
    pub(super) steps_wait: Notify,
    pub(super) listen_again: Notify,
    pub(super) poll_now: Notify,
    pub(super) rescue_now: Notify,
    pub(super) schedules_changed: Notify,
}

impl Source {
    pub(super) fn new(
        id: SourceId,
        shared: &Arc<Shared>,
        client: Client,
        database: Option<Database>,
    ) -> Self {
        let name = database.as_ref().map(|database| Arc::clone(&database.name));
        Self {
            id,
            shared: Arc::clone(shared),
            client,
            worker: match database {
                Some(_) => uuid::Uuid::new_v4().to_string(),
                None => shared.id.clone(),
            },
            database,
            installation: Mutex::default(),
            health: Health::new(name, shared.ready.clone()),
            leaving: shared.shutdown.child_token(),
            ended: shared.ended.child_token(),
            tasks: TaskTracker::new(),
            chores: Semaphore::new(1),
            declaring: RwLock::new(()),
            polling: AtomicBool::new(false),
            leads_upkeep: watch::Sender::new(false),
            steps: Mutex::default(),
            feeds: Feeds::default(),
            outcomes_wait: Notify::new(),
            requests_wait: Notify::new(),
            beat_soon: Notify::new(),
            steps_wait: Notify::new(),
            listen_again: Notify::new(),
            poll_now: Notify::new(),
            rescue_now: Notify::new(),
            schedules_changed: Notify::new(),
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.database.as_ref().map(Database::name)
    }

    /// Whether a schedule for this database, or for each, belongs here. A database with no name
    /// stands for them all, as it does in development.
    pub fn takes_schedule_for(&self, database: Option<&str>) -> bool {
        (self.name().zip(database)).is_none_or(|(own, wanted)| own == wanted)
    }

    /// Spawns a task that ends with the source.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        (self.tasks).spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    /// Ends those tasks, and gives the statements that they leave a moment to be cancelled.
    pub async fn end(&self) {
        self.ended.cancel();
        self.tasks.close();
        let _ = timeout(Duration::from_secs(1), self.tasks.wait()).await;
        crate::db::finish_cancels().await;
    }

    /// Makes calls that no job waits for. Those of a named database take turns, so that it needs
    /// only one connection of its pool while it is idle.
    pub async fn as_chore<T>(&self, calls: impl Future<Output = T>) -> T {
        let _turn = match self.database {
            Some(_) => timeout(CHORE_PATIENCE, self.chores.acquire()).await.ok(),
            None => None,
        };
        calls.await
    }

    /// Like [`Self::value`], for a call that no job waits for.
    pub(super) async fn chore<T>(&self, sql: &str, params: &Params<'_>, tries: Tries) -> Result<T>
    where
        T: for<'a> FromSql<'a>,
    {
        self.as_chore(self.value(sql, params, tries)).await
    }

    pub fn lease_period(&self) -> Duration {
        self.shared.rules().lease
    }

    /// How long a call on the pool may take at its first try.
    pub fn patience(&self) -> Duration {
        (self.lease_period() / 2).clamp(Duration::from_secs(5), Duration::from_secs(15))
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        params: &Params<'_>,
        tries: Tries,
    ) -> Result<Vec<Row>> {
        self.send(sql, params, 0, tries).await
    }

    /// Like [`Self::query`], for parameters that may be large. `bytes` is their size.
    pub(super) async fn send(
        &self,
        sql: &str,
        params: &Params<'_>,
        bytes: usize,
        tries: Tries,
    ) -> Result<Vec<Row>> {
        let call = async {
            let connection = self.client.connection().await?;
            query_and_shrink(&connection, sql, params, bytes).await
        };
        let answer = in_time(tries.stretch(self.patience()), call).await;
        answer.inspect_err(|error| self.suspect(error))
    }

    /// Runs a statement that returns one value.
    pub(super) async fn value<T>(&self, sql: &str, params: &Params<'_>, tries: Tries) -> Result<T>
    where
        T: for<'a> FromSql<'a>,
    {
        Ok(only(&self.query(sql, params, tries).await?)?.try_get(0)?)
    }

    /// Tells the database what an app declares. The first heartbeat comes before it, since only
    /// the declarations of live workers count.
    pub async fn declare(&self, app: Option<&str>, from: &str, declaration: &str) -> Result<Value> {
        let _share = self.declaring.read().await;
        let sql = "SELECT pgrondo.declare($1::uuid, $2, $3, $4::jsonb)";
        let params: &Params<'_> = &[
            self.worker_param(),
            (&app, Type::TEXT),
            (&from, Type::TEXT),
            (&declaration, Type::TEXT),
        ];
        let mut tries = Tries::default();
        loop {
            let _ = self.health.watch().wait_for(|ready| *ready).await;
            match self.chore(sql, params, tries).await {
                Err(error) if error.is_transient() => tries.pause().await,
                answer => return answer,
            }
        }
    }

    pub(super) fn worker_param(&self) -> (&(dyn ToSql + Sync), Type) {
        (&self.worker, Type::TEXT)
    }

    /// The other connections most likely lead to the same dead end as the one that failed.
    pub fn suspect(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable || error.sqlstate() == Some("25006") {
            self.client.pool().discard_idle();
            self.beat_soon.notify_one();
        }
    }
}

/// Runs a statement whose parameters have `bytes`, and leaves no large buffer behind.
pub async fn query_and_shrink(
    session: &Session,
    sql: &str,
    params: &Params<'_>,
    bytes: usize,
) -> Result<Vec<Row>> {
    let answer = session.query_frequent(sql, params).await;
    let rows = answer.iter().flatten().map(Row::raw_size_bytes);
    if rows.fold(bytes, usize::max) > LARGEST_BUFFER {
        session.retire();
    }
    answer
}
