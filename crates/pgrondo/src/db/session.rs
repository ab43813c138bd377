//! One open connection, and the only way in which we send statements.
//!
//! Statements are unnamed and carry their parameters' types, so each is one round trip and works
//! behind a transaction pooler. Their results must have built-in types: for any other, the driver
//! prepares a named statement to look it up. Only a session that is known to have a server process
//! to itself keeps its frequent statements prepared.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{
    AsyncMessage, Client, IsolationLevel, Notification, Row, Statement, Transaction,
};

use super::cancel::{Cancel, Route};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::Schema;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// A bulk enqueue's text depends on its chunks, so the number of texts has no bound of its own.
const MOST_PREPARED: usize = 32;

/// A statement's parameters, each with its type.
pub type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// What `NOTIFY` sends to a session. It yields `None` once the connection has ended.
pub type Notifications = mpsc::UnboundedReceiver<Notification>;

/// An open connection. Its methods point `pgrondo.` at the schema, and run at READ COMMITTED.
///
/// To give up on a statement, drop its future and then the session. That asks the server to cancel
/// it, but it may still commit.
pub struct Session {
    client: Client,
    schema: Schema,
    /// Has the socket closed without a goodbye, after the cancel if there is one.
    hang_up: mpsc::Sender<Option<Cancel>>,
    /// Set while a statement runs that must not be cancelled.
    left_to_run: AtomicBool,
    /// Statements that were sent and not answered. One whose future was dropped counts for good.
    unanswered: AtomicUsize,
    /// Set when the driver was used directly, so that `unanswered` may have missed something.
    unwatched: AtomicBool,
    in_transaction: AtomicBool,
    broken: AtomicBool,
    read_only: AtomicBool,
    /// Present when a pooler kept our settings from a database with another default isolation.
    /// Each statement then gets a transaction of its own, one at a time.
    own_transactions: Option<Mutex<()>>,
    /// By their text. Absent where a pooler may hand each transaction another server process.
    prepared: Option<Mutex<HashMap<String, Statement>>>,
}

impl Session {
    pub(super) fn start<S, T>(
        (client, mut socket): (Client, tokio_postgres::Connection<S, T>),
        schema: Schema,
        route: Route,
    ) -> (Self, Notifications)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (sender, notifications) = mpsc::unbounded_channel();
        let (hang_up, mut hung_up) = mpsc::channel::<Option<Cancel>>(1);
        tokio::spawn(async move {
            let cancel = tokio::select! {
                biased;
                Some(cancel) = hung_up.recv() => cancel,
                () = read_messages(&mut socket, sender) => None,
            };
            // Meanwhile the socket stays open, and sends nothing more.
            if let Some(cancel) = cancel {
                Box::pin(cancel.send(route)).await;
            }
        });
        let session = Self {
            client,
            schema,
            hang_up,
            left_to_run: AtomicBool::new(false),
            unanswered: AtomicUsize::new(0),
            unwatched: AtomicBool::new(false),
            in_transaction: AtomicBool::new(false),
            broken: AtomicBool::new(false),
            read_only: AtomicBool::new(false),
            own_transactions: None,
            prepared: None,
        };
        (session, notifications)
    }

    pub(super) fn set_isolation_per_statement(&mut self) {
        self.own_transactions = Some(Mutex::new(()));
    }

    pub(super) fn set_direct(&mut self) {
        self.prepared = Some(Mutex::default());
    }

    /// Whether it is known to have a server process to itself.
    pub(crate) fn is_direct(&self) -> bool {
        self.prepared.is_some()
    }

    /// The schema that `pgrondo.` stands for.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Runs a statement and returns its rows.
    pub async fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        self.run(self.client.query_typed(&self.schema.sql(sql), params))
            .await
    }

    /// Like [`Self::query`], for a statement that is run often. The types of its parameters and
    /// columns must be the same each time, also after a migration.
    pub async fn query_frequent(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        self.query_verbatim(&self.schema.sql(sql), params).await
    }

    /// Like [`Self::query_frequent`], for a statement that names its schema already.
    pub(crate) async fn query_verbatim(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        self.run(async {
            match self.statement(sql, params).await? {
                Some(statement) => {
                    let values: Vec<_> = params.iter().map(|(value, _)| *value).collect();
                    self.client.query(&statement, &values).await
                }
                None => self.client.query_typed(sql, params).await,
            }
        })
        .await
    }

    async fn statement(
        &self,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Option<Statement>, tokio_postgres::Error> {
        let Some(prepared) = &self.prepared else {
            return Ok(None);
        };
        let mut prepared = prepared.lock().await;
        if !prepared.contains_key(sql) && prepared.len() < MOST_PREPARED {
            let types: Vec<_> = params.iter().map(|(_, kind)| kind.clone()).collect();
            let statement = self.client.prepare_typed(sql, &types).await?;
            prepared.insert(sql.to_owned(), statement);
        }
        Ok(prepared.get(sql).cloned())
    }

    /// Like [`Self::query_one`], but a statement that is given up on runs to its end. For work of
    /// any length, which would otherwise be cancelled at every try.
    pub(crate) async fn query_to_the_end(&self, sql: &str) -> Result<Row> {
        self.left_to_run.store(true, Relaxed);
        let outcome = self.query_one(sql, &[]).await;
        self.left_to_run.store(false, Relaxed);
        outcome
    }

    /// Runs a statement that returns exactly one row.
    pub async fn query_one(&self, sql: &str, params: &Params<'_>) -> Result<Row> {
        self.run(self.client.query_typed_one(&self.schema.sql(sql), params))
            .await
    }

    /// Runs a statement that returns at most one row.
    pub async fn query_opt(&self, sql: &str, params: &Params<'_>) -> Result<Option<Row>> {
        self.run(self.client.query_typed_opt(&self.schema.sql(sql), params))
            .await
    }

    /// Runs a statement and returns how many rows it changed.
    pub async fn execute(&self, sql: &str, params: &Params<'_>) -> Result<u64> {
        self.run(self.client.execute_typed(&self.schema.sql(sql), params))
            .await
    }

    /// Runs statements that have no parameters, such as `LISTEN`.
    pub async fn batch(&self, sql: &str) -> Result<()> {
        self.run(self.client.batch_execute(&self.schema.sql(sql)))
            .await
    }

    /// Begins a transaction that the methods above then run in, for callers that cannot keep the
    /// borrow of [`Self::transaction`]. If it is never ended, a pool closes the session.
    pub async fn begin(&self) -> Result<()> {
        self.in_transaction.store(true, Relaxed);
        self.batch(BEGIN).await
    }

    /// Commits what [`Self::begin`] began. If one of its statements failed, it rolls back.
    pub async fn commit(&self) -> Result<()> {
        self.end("COMMIT").await
    }

    /// Rolls back what [`Self::begin`] began.
    pub async fn rollback(&self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    async fn end(&self, statement: &str) -> Result<()> {
        let outcome = self.batch(statement).await;
        self.in_transaction.store(false, Relaxed);
        outcome
    }

    /// Begins a READ COMMITTED transaction. It is the driver's own, so use its `_typed` methods
    /// and pass their SQL through [`Schema::sql`].
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.unwatched.store(true, Relaxed);
        self.unanswered.fetch_add(1, Relaxed);
        let begun = self
            .client
            .build_transaction()
            .isolation_level(IsolationLevel::ReadCommitted)
            .start()
            .await?;
        self.unanswered.fetch_sub(1, Relaxed);
        Ok(begun)
    }

    /// The driver's client, for what the methods above do not cover.
    pub fn driver(&self) -> &Client {
        self.unwatched.store(true, Relaxed);
        &self.client
    }

    /// Cancels what is under way and closes the socket, without waiting for answers. A pool will
    /// not reuse it.
    pub fn discard(&self) {
        self.broken.store(true, Relaxed);
        let must_cancel = self.unanswered.load(Relaxed) > 0 && !self.left_to_run.load(Relaxed);
        let cancel = must_cancel.then(|| Cancel::new(self.client.cancel_token()));
        let _ = self.hang_up.try_send(cancel);
    }

    /// Has a pool close it, in the usual way, instead of lending it again.
    pub(crate) fn retire(&self) {
        self.broken.store(true, Relaxed);
    }

    /// Whether it is open, has no statement or transaction under way, and has not turned read-only.
    pub fn is_usable(&self) -> bool {
        !self.client.is_closed()
            && !self.broken.load(Relaxed)
            && self.unanswered.load(Relaxed) == 0
            && !self.in_transaction.load(Relaxed)
            && !self.turned_read_only()
    }

    /// Whether a pool may lend it again. A statement that was given up on inside the driver may
    /// still be running, and the next borrower would queue behind it, so that case is probed.
    pub(super) async fn is_reusable(&self) -> bool {
        if !self.is_usable() {
            return false;
        }
        if !self.unwatched.swap(false, Relaxed) {
            return true;
        }
        let probe = self.run(self.client.batch_execute(""));
        matches!(
            tokio::time::timeout(PROBE_PATIENCE, probe).await,
            Ok(Ok(()))
        )
    }

    pub(super) fn turned_read_only(&self) -> bool {
        self.read_only.load(Relaxed)
    }

    async fn run<T>(
        &self,
        statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.unanswered.fetch_add(1, Relaxed);
        let outcome = match &self.own_transactions {
            Some(turn) if !self.in_transaction.load(Relaxed) => {
                let _turn = turn.lock().await;
                self.in_own_transaction(statement).await
            }
            _ => statement.await,
        };
        self.unanswered.fetch_sub(1, Relaxed);
        outcome.map_err(|error| self.note_failure(error))
    }

    async fn in_own_transaction<T>(
        &self,
        statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, tokio_postgres::Error> {
        self.client.batch_execute(BEGIN).await?;
        let outcome = statement.await;
        // After a failure, COMMIT rolls back.
        let committed = self.client.batch_execute("COMMIT").await;
        outcome.and_then(|value| committed.map(|()| value))
    }

    fn note_failure(&self, error: tokio_postgres::Error) -> Error {
        // After a FATAL the server closes the socket, but the driver may not have seen that yet.
        let is_fatal = error.as_db_error().is_some_and(|sent| {
            sent.parsed_severity()
                .map_or(sent.severity() != "ERROR", |severity| {
                    severity != Severity::Error
                })
        });
        let error = Error::from(error);
        if is_fatal || error.kind() == ErrorKind::Unavailable {
            self.broken.store(true, Relaxed);
        }
        if error.sqlstate() == Some("25006") {
            self.read_only.store(true, Relaxed);
        }
        self.schema.explain(error)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("schema", &self.schema)
            .field("usable", &self.is_usable())
            .finish_non_exhaustive()
    }
}

async fn read_messages<S, T>(
    socket: &mut tokio_postgres::Connection<S, T>,
    notifications: mpsc::UnboundedSender<Notification>,
) where
    S: AsyncRead + AsyncWrite + Unpin,
    T: AsyncRead + AsyncWrite + Unpin,
{
    while let Some(message) = poll_fn(|cx| socket.poll_message(cx)).await {
        match message {
            Ok(AsyncMessage::Notification(notification)) => drop(notifications.send(notification)),
            Ok(AsyncMessage::Notice(notice))
                if notice.parsed_severity() == Some(Severity::Warning) =>
            {
                log!(WARN, "the database warns: {}", notice.message());
            }
            Ok(_) => {}
            Err(error) => return log!(DEBUG, "a connection ended: {}", Error::from(error)),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Left alone, the task says goodbye to the server, but only after every answer has come.
        if self.unanswered.load(Relaxed) > 0 {
            self.discard();
        }
    }
}
