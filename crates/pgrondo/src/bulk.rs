//! Enqueueing many jobs, all or nothing.
//!
//! Every job is serialised and checked before anything is sent, straight into the chunk that
//! carries it. A [`Client`] sends its chunks one by one in a transaction. Any other target gets
//! them all in one statement: we cannot tell whether it is in a transaction, and a `BEGIN` of ours
//! would stay open on the caller's connection if this future were dropped.

use std::fmt;

use futures_util::future::BoxFuture;

use crate::client::Client;
use crate::enqueue::{Enqueued, enqueue_jobs_sql};
use crate::error::{Error, Result};
use crate::json_array::JsonArray;
use crate::new_job::Head;
use crate::options::{Options, option_setters};
use crate::schema::Schema;
use crate::target::{Driver, Param, Target, call_on};

/// A chunk ends at either size, which bounds what the server holds for one call.
const CHUNK_JOBS: usize = 32_768;
const CHUNK_BYTES: usize = 4 << 20;

/// PostgreSQL drops a connection that sends a message of 1 GiB.
const STATEMENT_BYTES: usize = 1_000_000_000;

/// Jobs on their way to the queue. Options set here apply to all of them, over their own.
/// Awaiting it gives an [`Enqueued`] for each, in order.
#[must_use = "nothing is enqueued until this is awaited"]
pub struct EnqueueMany<'a> {
    target: Box<dyn Driver + 'a>,
    bulk: Result<Bulk>,
    overrides: Options,
}

impl<'a> EnqueueMany<'a> {
    pub(crate) fn new(target: impl Target + 'a, bulk: Result<Bulk>) -> Self {
        Self {
            target: Box::new(target),
            bulk,
            overrides: Options::new(),
        }
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Options {
        &mut self.overrides
    }

    async fn send(mut self) -> Result<Vec<Enqueued>> {
        let parts = self.bulk?.into_parts(&self.overrides)?;
        let answers = match self.target.client() {
            _ if parts.is_empty() => Vec::new(),
            Some(client) if parts.len() > 1 => {
                let client = client.clone();
                send_in_transaction(&client, &self.target.schema()?, &parts).await?
            }
            _ => send_at_once(&mut *self.target, &parts).await?,
        };
        Ok(answers.into_iter().map(Enqueued::from_answer).collect())
    }
}

impl<'a> IntoFuture for EnqueueMany<'a> {
    type Output = Result<Vec<Enqueued>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

impl fmt::Debug for EnqueueMany<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnqueueMany")
            .field("overrides", &self.overrides)
            .finish_non_exhaustive()
    }
}

async fn send_in_transaction(client: &Client, schema: &Schema, parts: &[Part]) -> Result<Vec<i64>> {
    let mut connection = client.connection().await?;
    let transaction = connection.transaction().await?;
    let mut answers = Vec::new();
    for part in parts.chunks(1) {
        answers.extend(send_at_once(&mut transaction.in_schema(schema), part).await?);
    }
    transaction.commit().await?;
    Ok(answers)
}

async fn send_at_once(target: &mut dyn Driver, parts: &[Part]) -> Result<Vec<i64>> {
    let mut params = Vec::new();
    let selects: Vec<_> = parts.iter().map(|part| part.select(&mut params)).collect();
    let bytes: usize = params.iter().map(Param::bytes).sum();
    if bytes > STATEMENT_BYTES {
        let message = format!("the jobs add up to {bytes} bytes, and one call takes 1 GB");
        return Err(Error::invalid(message).with_hint(
            "make several calls in one transaction, or enqueue on a pgrondo::Client, \
             which has no such limit",
        ));
    }
    call_on(target, &selects.join(" UNION ALL "), &params).await
}

/// Serialised jobs, in order.
#[derive(Default)]
pub(crate) struct Bulk {
    chunks: Vec<Chunk>,
}

#[derive(Default)]
struct Chunk {
    args: JsonArray,
    /// Each head, and how many jobs in a row have it.
    runs: Vec<(Head, usize)>,
}

/// A chunk as it is sent.
enum Part {
    /// Jobs that differ only in their args, for `enqueue_many`.
    Uniform {
        head: Head,
        options: String,
        args: JsonArray,
    },
    /// A JSON array for `enqueue_jobs`.
    Mixed { jobs: String, has_tenants: bool },
}

impl Bulk {
    pub(crate) fn collect<T>(
        jobs: impl IntoIterator<Item = T>,
        mut push: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<Self> {
        let mut bulk = Self::default();
        for (index, job) in jobs.into_iter().enumerate() {
            push(&mut bulk, job).map_err(|error| at_index(error, index))?;
        }
        Ok(bulk)
    }

    pub(crate) fn push(
        &mut self,
        kind: &str,
        home_queue: &'static str,
        options: &Options,
        write_args: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        if self.chunks.last().is_none_or(Chunk::is_full) {
            self.chunks.push(Chunk::default());
        }
        let chunk = self.chunks.last_mut().expect("one was just added");
        chunk.args.push(write_args)?;
        match chunk.runs.last_mut() {
            Some((head, jobs))
                if head.kind == kind
                    && head.home_queue == home_queue
                    && head.options.same_as(options) =>
            {
                *jobs += 1;
            }
            _ => {
                let head = Head {
                    kind: kind.to_owned().into(),
                    home_queue,
                    options: options.clone(),
                };
                chunk.runs.push((head, 1));
            }
        }
        Ok(())
    }

    fn into_parts(self, overrides: &Options) -> Result<Vec<Part>> {
        overrides.to_json()?;
        let mut parts = Vec::new();
        let mut index = 0;
        for Chunk { args, mut runs } in self.chunks {
            for (head, _) in &mut runs {
                head.options.overlay(overrides);
                head.options.add_trace();
            }
            let jobs = args.len();
            if runs.len() == 1 && !runs[0].0.options.needs_array() {
                let (head, _) = runs.remove(0);
                let options = head.checked_options();
                parts.push(Part::Uniform {
                    options: options.map_err(|error| at_index(error, index))?,
                    head,
                    args,
                });
            } else {
                write_mixed(&args, &runs, index, &mut parts)?;
            }
            index += jobs;
        }
        Ok(parts)
    }
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.args.len() >= CHUNK_JOBS || self.args.bytes() >= CHUNK_BYTES
    }
}

/// Each job repeats its head here, so a chunk with large options makes several parts.
fn write_mixed(
    args: &JsonArray,
    runs: &[(Head, usize)],
    mut index: usize,
    parts: &mut Vec<Part>,
) -> Result<()> {
    let mut args = args.iter();
    let mut text = String::new();
    let has_tenants = runs.iter().any(|(head, _)| head.options.has_tenant());
    let part = |text: String| Part::Mixed {
        jobs: text + "]",
        has_tenants,
    };
    for (head, jobs) in runs {
        let opening = head.open_json().map_err(|error| at_index(error, index))?;
        for args in args.by_ref().take(*jobs) {
            if text.len() >= CHUNK_BYTES {
                parts.push(part(std::mem::take(&mut text)));
            }
            let separator = if text.is_empty() { "[" } else { "," };
            text.extend([separator, &opening, args, "}"]);
        }
        index += jobs;
    }
    parts.push(part(text));
    Ok(())
}

impl Part {
    /// Adds its parameters to a statement's, and returns the query that uses them.
    fn select<'a>(&'a self, params: &mut Vec<Param<'a>>) -> String {
        let first = params.len() + 1;
        match self {
            Self::Uniform {
                head,
                options,
                args,
            } => {
                params.extend([
                    Param::Text(&head.kind),
                    Param::Jsons(args),
                    Param::Text(head.queue()),
                    Param::Text(options),
                ]);
                let [kind, args, queue, options] = std::array::from_fn(|place| first + place);
                format!(
                    "SELECT pgrondo.enqueue_many(${kind}, ${args}::jsonb[], ${queue}, ${options}::jsonb)"
                )
            }
            Self::Mixed { jobs, has_tenants } => {
                params.push(Param::Text(jobs));
                enqueue_jobs_sql(first, *has_tenants)
            }
        }
    }
}

fn at_index(error: Error, index: usize) -> Error {
    error.context(format_args!("at index {index}"))
}
