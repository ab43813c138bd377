//! Where a call runs: on pgrondo's own pool, or on the caller's connection or transaction.
//!
//! Every such call is one `SELECT` whose parameters are built-in types and whose rows are each one
//! `bigint[]`. That is all that an adapter has to carry, and no driver needs to look up a type.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::json;
use crate::json_array::JsonArray;
use crate::options::Options;
use crate::schema::Schema;

/// Some call of this process has named no schema, and so gone to the environment's.
pub(crate) static HAS_ASSUMED_SCHEMA: AtomicBool = AtomicBool::new(false);

/// Somewhere to enqueue, cancel or signal: a [`&Client`](Client), or your own connection or
/// transaction, in which case the call takes effect only if that commits.
///
/// | driver | targets | cargo feature |
/// |---|---|---|
/// | tokio-postgres | `&Client`, `&Transaction` | |
/// | deadpool-postgres | `&Pool`, `&Object`, `&Transaction` | |
/// | sqlx | `&PgPool`, `&mut PgConnection`, `&mut PoolConnection`, `&mut Transaction` | `sqlx` |
/// | diesel-async | `&mut AsyncPgConnection` | `diesel-async` |
/// | sea-orm | `&DatabaseConnection`, `&DatabaseTransaction` | `sea-orm` |
#[diagnostic::on_unimplemented(
    message = "pgrondo cannot run a call on `{Self}`",
    note = "pass a reference, such as `&db`, `&tx` or `&mut tx`",
    note = "sqlx, diesel-async and sea-orm each need pgrondo's cargo feature of that name",
    note = "pgrondo supports sqlx 0.9, diesel-async 0.10, sea-orm 2 and deadpool-postgres 0.15; the types of another version, such as sqlx 0.8, are not targets"
)]
pub trait Target: Driver + Sized {
    /// Names the schema that pgrondo is installed in. Without this, a target other than a
    /// [`Client`] uses `PGRONDO_SCHEMA`, else `pgrondo`.
    fn in_schema(self, schema: &Schema) -> InSchema<Self> {
        InSchema {
            target: self,
            schema: schema.clone(),
        }
    }

    /// Ends a waiting job, or asks a running one to stop. False if it has ended or is unknown.
    fn cancel(self, id: i64) -> impl Future<Output = Result<bool>> + Send {
        const SQL: &str = "SELECT ARRAY[pgrondo.cancel($1)::int::bigint]";
        async move { ask(self, SQL, &[Param::Int(id)]).await }
    }

    /// Like [`cancel`](Self::cancel), for the job that holds a unique key.
    fn cancel_unique(
        self,
        kind: &str,
        unique_key: &str,
        queue: &str,
    ) -> impl Future<Output = Result<bool>> + Send {
        const SQL: &str = "SELECT ARRAY[pgrondo.cancel_unique($1, $2, $3)::int::bigint]";
        async move {
            json::refuse_nul(kind, "the job's kind")?;
            json::refuse_nul(unique_key, "the unique key")?;
            json::refuse_nul(queue, "the queue's name")?;
            ask(self, SQL, &[kind, unique_key, queue].map(Param::Text)).await
        }
    }

    /// Stores a signal for a job, and wakes the job if it waits for that name. False if the job has
    /// ended, and an error if it is unknown.
    fn signal(
        self,
        id: i64,
        name: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> impl Future<Output = Result<bool>> + Send {
        const SQL: &str = "SELECT ARRAY[pgrondo.signal($1, $2, $3::jsonb)::int::bigint]";
        let payload = json::encode(payload, "the signal's payload");
        async move {
            json::refuse_nul(name, "the signal's name")?;
            let params = [Param::Int(id), Param::Text(name), Param::Text(&payload?)];
            ask(self, SQL, &params).await
        }
    }

    /// Like [`signal`](Self::signal), for the job that holds a unique key. False if none does.
    fn signal_unique(
        self,
        kind: &str,
        unique_key: &str,
        name: &str,
        payload: &(impl Serialize + ?Sized),
        queue: &str,
    ) -> impl Future<Output = Result<bool>> + Send {
        const SQL: &str =
            "SELECT ARRAY[pgrondo.signal_unique($1, $2, $3, $4::jsonb, $5)::int::bigint]";
        let payload = json::encode(payload, "the signal's payload");
        async move {
            json::refuse_nul(kind, "the job's kind")?;
            json::refuse_nul(unique_key, "the unique key")?;
            json::refuse_nul(name, "the signal's name")?;
            json::refuse_nul(queue, "the queue's name")?;
            let payload = payload?;
            ask(
                self,
                SQL,
                &[kind, unique_key, name, &payload, queue].map(Param::Text),
            )
            .await
        }
    }

    /// Gives each [subscriber](crate::Subscription) of a topic a job of its own, with the payload as
    /// its args. Returns their ids.
    fn publish(
        self,
        topic: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> impl Future<Output = Result<Vec<i64>>> + Send {
        self.publish_with(topic, payload, Options::new())
    }

    /// Like [`publish`](Self::publish), with options that go on top of each subscription's own.
    fn publish_with(
        self,
        topic: &str,
        payload: &(impl Serialize + ?Sized),
        mut options: Options,
    ) -> impl Future<Output = Result<Vec<i64>>> + Send {
        const SQL: &str = "SELECT pgrondo.publish($1, $2::jsonb, $3::jsonb)";
        let payload = json::encode(payload, "the payload");
        async move {
            json::refuse_nul(topic, "the topic")?;
            if options.chosen_queue().is_some() {
                return Err(Error::invalid(
                    "a subscriber's queue is chosen by its subscription, not by publish",
                ));
            }
            options.add_trace();
            let (payload, options) = (payload?, options.to_json()?);
            call(self, SQL, &[topic, &payload, &options].map(Param::Text)).await
        }
    }

    /// Has a queue, or one of its keys, start nothing for this long. That time only ever moves
    /// later, and [`Client::resume`] clears it. A handler returns [`Failure::back_off`](crate::Failure::back_off) instead.
    fn back_off(
        self,
        queue: &str,
        duration: Duration,
        key: Option<&str>,
    ) -> impl Future<Output = Result<()>> + Send {
        const SQL: &str =
            "SELECT '{}'::bigint[] FROM pgrondo.back_off($1, $2::jsonb, $3::jsonb #>> '{}')";
        async move {
            json::refuse_nul(queue, "the queue's name")?;
            let (seconds, key) = (
                duration.as_secs_f64().to_string(),
                json::encode(&key, "the key")?,
            );
            call(self, SQL, &[queue, &seconds, &key].map(Param::Text))
                .await
                .map(drop)
        }
    }

    /// Wakes a queue's workers, for jobs that were enqueued with `notify(false)`.
    fn wake(self, queue: &str) -> impl Future<Output = Result<()>> + Send {
        const SQL: &str = "SELECT '{}'::bigint[] FROM pgrondo.wake($1)";
        async move {
            json::refuse_nul(queue, "the queue's name")?;
            call(self, SQL, &[Param::Text(queue)]).await.map(drop)
        }
    }

    /// Lets a [batch](crate::Batch) end once its jobs have. Until it ends, it still takes jobs.
    fn close_batch(self, batch: i64) -> impl Future<Output = Result<()>> + Send {
        const SQL: &str = "SELECT '{}'::bigint[] FROM pgrondo.close_batch($1)";
        async move { call(self, SQL, &[Param::Int(batch)]).await.map(drop) }
    }

    /// Closes a batch and cancels its jobs. Returns how many it cancelled.
    fn cancel_batch(mut self, batch: i64) -> impl Future<Output = Result<u64>> + Send {
        const SQL: &str = "SELECT ARRAY[pgrondo.cancel_batch($1)::bigint]";
        async move {
            let cancelled = call_for_one(&mut self, SQL, &[Param::Int(batch)]).await?;
            Ok(cancelled.unsigned_abs())
        }
    }
}

/// A target, and the schema that its calls use. See [`Target::in_schema`].
#[derive(Debug, Clone)]
pub struct InSchema<T> {
    target: T,
    schema: Schema,
}

impl<T: Target> Target for InSchema<T> {}

impl<T: Target> Driver for InSchema<T> {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        self.target.query(sql, params)
    }

    fn schema(&self) -> Result<Schema> {
        Ok(self.schema.clone())
    }

    fn client(&self) -> Option<&Client> {
        self.target.client()
    }

    fn is_pool(&self) -> bool {
        self.target.is_pool()
    }
}

/// The numbers in all rows of a statement, in order.
pub(crate) type Answer<'a> = BoxFuture<'a, Result<Vec<i64>>>;

/// What an adapter provides. It cannot be named outside this crate, which seals [`Target`].
pub trait Driver: Send {
    /// Runs a statement as it is written.
    #[doc(hidden)]
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a>;

    #[doc(hidden)]
    fn schema(&self) -> Result<Schema> {
        static FROM_ENV: LazyLock<Result<Schema>> = LazyLock::new(Schema::from_env);
        if !HAS_ASSUMED_SCHEMA.load(Relaxed) {
            HAS_ASSUMED_SCHEMA.store(true, Relaxed);
        }
        FROM_ENV.clone()
    }

    /// Our own client, if that is what this is.
    #[doc(hidden)]
    fn client(&self) -> Option<&Client> {
        None
    }

    /// Whether each statement may go to another connection, and so is in no caller's transaction.
    #[doc(hidden)]
    fn is_pool(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
    /// Sent as `jsonb[]` or as `text[]`, so the statement casts it.
    Jsons(&'a JsonArray),
}

impl Param<'_> {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Int(_) => size_of::<i64>(),
            Self::Text(text) => text.len(),
            Self::Jsons(array) => array.bytes(),
        }
    }
}

/// Runs a `SELECT` that is written with the prefix `pgrondo.` and ends before its `WHERE`.
pub(crate) async fn call(
    mut target: impl Target,
    sql: &str,
    params: &[Param<'_>],
) -> Result<Vec<i64>> {
    call_on(&mut target, sql, params).await
}

pub(crate) async fn call_on(
    target: &mut dyn Driver,
    sql: &str,
    params: &[Param<'_>],
) -> Result<Vec<i64>> {
    let schema = target.schema()?;
    let answer = match target.client() {
        Some(client) if *client.schema() == schema => {
            client.check_schema_once().await?;
            target.query(&schema.sql(sql), params).await
        }
        // Nothing tells us which database this connection leads to, so each call checks.
        _ => {
            let version = Schema::latest_version();
            let guarded = format!("{sql} WHERE pgrondo.check_version({version})");
            target.query(&schema.sql(&guarded), params).await
        }
    };
    answer.map_err(|error| match error.sqlstate() {
        Some("RN001") => error.with_kind(ErrorKind::SchemaTooOld),
        Some("RN002") => error.with_kind(ErrorKind::SchemaTooNew),
        _ => schema.explain(error),
    })
}

pub(crate) async fn call_for_one(
    target: &mut dyn Driver,
    sql: &str,
    params: &[Param<'_>],
) -> Result<i64> {
    match call_on(target, sql, params).await?[..] {
        [number] => Ok(number),
        ref other => Err(Error::new(
            ErrorKind::Conversion,
            format!("the database gave {} answers in place of one", other.len()),
        )),
    }
}

async fn ask(mut target: impl Target, sql: &str, params: &[Param<'_>]) -> Result<bool> {
    Ok(call_for_one(&mut target, sql, params).await? != 0)
}
