//! A transactional job queue on PostgreSQL.
//!
//! A job that is enqueued in your own transaction exists if, and only if, that commits.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use pgrondo::{Client, Job, Worker};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Greet { name: String }
//!
//! impl Job for Greet { const KIND: &str = "greet"; }
//!
//! # async fn example(tx: tokio_postgres::Transaction<'_>) -> pgrondo::Result<()> {
//! let db = Client::from_env().await?;
//! db.migrate().await?;
//!
//! Greet { name: "Ada".into() }.enqueue(&db).await?;
//! Greet { name: "Bo".into() }.enqueue(&tx).delay(Duration::from_secs(60)).unique_key("bo").await?;
//! tx.commit().await?;
//!
//! Worker::new(db)
//!     .handle(|job: Greet, _ctx| async move { println!("Hello, {}!", job.name); Ok(()) })
//!     .run()
//!     .await
//! # }
//! ```
//!
//! | to | see |
//! |---|---|
//! | connect and install | [`Client`], [`Client::migrate`] |
//! | enqueue | [`Job`], [`NewJob`], [`Options`] |
//! | use your own transaction, cancel, signal | [`Target`] |
//! | run jobs | [`Worker`], [`Context`], [`Failure`] |
//! | test your own jobs | [`testing`] |
//! | group jobs, or repeat them | [`Batch`], [`Schedule`] |
//! | await a result, or follow a feed | [`Client::result`], [`Returns`], [`Client::follow`] |
//! | publish to subscribers | [`Target::publish`], [`Subscription`] |
//! | look into the queue and operate it | [`Client`]'s other methods, and [`admin`] |
//!
//! The cargo features `sqlx`, `diesel-async` and `sea-orm` make those libraries' connections and
//! transactions [targets](Target). With `opentelemetry`, a trace goes on from an enqueue to its
//! handler. With `anyhow`, handlers and steps may [return its error](JobError).

#[macro_use]
mod log;

mod adapter;
pub mod admin;
mod batch;
mod bulk;
mod citus;
mod client;
mod databases;
#[doc(hidden)]
pub mod db;
pub mod duration;
mod enqueue;
mod error;
mod feed;
mod feed_entry;
#[doc(hidden)]
pub mod health;
mod job;
mod json;
mod json_array;
#[doc(hidden)]
pub mod many;
mod migrate;
mod new_job;
mod options;
mod polling;
mod results;
mod schedule;
mod schema;
mod target;
mod template;
pub mod testing;
mod trace;
mod typed;
mod waiters;
mod words;
pub mod worker;

pub use batch::Batch;
pub use bulk::EnqueueMany;
pub use citus::Citus;
pub use client::{Client, ClientBuilder};
pub use databases::{Database, JobName};
pub use enqueue::{Enqueue, Enqueued};
pub use error::{Error, ErrorKind, Result};
pub use feed_entry::FeedEntry;
pub use job::Job;
pub use migrate::Migrated;
pub use new_job::NewJob;
pub use options::{OnDuplicate, OnParentFailure, Options, UniqueWhile};
pub use results::ResultError;
pub use schedule::{Missed, Overlap, Schedule};
pub use schema::Schema;
pub use target::{InSchema, Target};
pub use template::{Death, OnDead, Subscription};
pub use typed::{JobId, Returns};
pub use worker::{
    Child, ChildFailed, ChunkJob, Context, Failure, FailureError, FailureKind, JobError, Scope,
    Worker,
};

/// A handler's calls leave room for the user's own nesting below the compiler's limit of 128. This
/// needs a crate of its own, since the compiler remembers what it has proved `Send`.
///
/// ```no_run,standalone_crate
/// #![recursion_limit = "100"]
/// use pgrondo::{Context, NewJob, Worker};
///
/// fn example(worker: Worker) -> Worker {
///     worker.handle_kind("job", |ctx: Context| async move {
///         let step = ctx.step("step", async { Ok(ctx.checkpoint::<u8>().await?) });
///         tokio::try_join!(step, ctx.sleep("sleep", std::time::Duration::ZERO))?;
///         NewJob::raw("next", "{}").enqueue(ctx.client()).await?;
///         Ok(())
///     })
/// }
/// ```
#[cfg(doctest)]
struct HandlersAreShallow;
