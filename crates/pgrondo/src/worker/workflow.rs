//! What a handler keeps across attempts: steps, sleeps, signals and checkpoints.
//!
//! A job that sleeps or waits leaves its handler, and later runs it again from the top.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Context;
use super::core::{Outcome, Stop, clean_json};
use super::failure::Failure;
use super::source::{JsonText, Parent, Signal};
use crate::error::{Error, ErrorKind, Result};
use crate::target::{self, Param, Target};

fn encode(value: &(impl Serialize + ?Sized), what: &str) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| {
        Error::new(
            ErrorKind::Conversion,
            format!("could not encode {what}: {cause}"),
        )
    })
}

impl Context {
    /// Runs `work` and stores its result, unless an earlier run did: then that result is returned.
    /// A name stands for one step of the job, so in a loop give each its own.
    ///
    /// A crash between the work and the store repeats the work.
    ///
    /// ```no_run
    /// # async fn charge() -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn handler(ctx: pgrondo::Context) -> Result<(), pgrondo::Failure> {
    /// let receipt: String = ctx.step("charge", async { Ok(charge().await?) }).await?;
    /// # Ok(()) }
    /// ```
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let what = format!("the result of the step {name:?}");
        let stored = match self.job.step(name).await? {
            Some(stored) => stored,
            None => {
                let result = encode(&work.await?, &what)?;
                self.job.save_step(name, &result).await?
            }
        };
        // Decoded on the first run too, so that every run sees the same.
        Ok(JsonText(stored.get()).parse(&what)?)
    }

    /// Sleeps without holding a slot or spending an attempt. Pass the error on with `?`: the
    /// handler runs again once `duration` has passed since the first call, and this then returns `Ok`.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), Failure> {
        match self.job.sleep_step(name, duration).await? {
            Duration::ZERO => Ok(()),
            left => Err(Failure::snooze(left)),
        }
    }

    /// Waits for a [signal](crate::Target::signal) without holding a slot, and returns its payload,
    /// or `None` after the timeout. Pass the error on with `?`, as for [`Self::sleep`].
    ///
    /// A signal that was sent earlier counts. Each wait on a name takes the next signal of that
    /// name, so wait outside of steps, which later runs skip.
    pub async fn wait_for_signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<T>, Failure> {
        let nth = self.job.next_wait(name);
        match self.job.await_signal(name, nth, timeout.into()).await? {
            Signal::Received(payload) => {
                Ok(Some(JsonText(payload.get()).parse("the signal's payload")?))
            }
            Signal::TimedOut => Ok(None),
            Signal::Waiting(delay) => Err(Failure(Outcome::Waiting {
                signals: vec![name.to_owned()],
                calls: Vec::new(),
                delay,
            })),
        }
    }

    /// Stores where the job has got to, for [`Self::checkpoint`] in a later attempt.
    pub async fn save_checkpoint(&self, checkpoint: &(impl Serialize + ?Sized)) -> Result<()> {
        let progress = format!(
            r#"{{"checkpoint":{}}}"#,
            encode(checkpoint, "the checkpoint")?
        );
        self.job.save_progress(&progress).await
    }

    /// The checkpoint that was stored last.
    pub async fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let stored = self.job.checkpoint().await?;
        stored
            .map(|json| JsonText(json.get()).parse("the checkpoint"))
            .transpose()
    }

    /// The jobs that this one waited for, by id, with their results.
    pub async fn parents(&self) -> Result<Vec<Parent>> {
        self.job.parents().await
    }

    /// Prepares to complete the job inside your own transaction, so that its effects on this
    /// database happen exactly once. Call this before the transaction begins.
    ///
    /// ```no_run
    /// # async fn handler(ctx: pgrondo::Context, pg: &mut tokio_postgres::Client) -> Result<(), pgrondo::Failure> {
    /// let completion = ctx.isolate().await?;
    /// let tx = pg.transaction().await?;
    /// tx.execute("UPDATE accounts SET balance = balance + 10 WHERE id = 1", &[]).await?;
    /// completion.complete(&tx, &()).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    pub async fn isolate(&self) -> Result<Completion, Failure> {
        match self.job.isolate().await? {
            true => Ok(Completion(self.clone())),
            false => Err(Stop::LeaseLost.into()),
        }
    }
}

/// The right to complete a job in a transaction. See [`Context::isolate`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Completion(Context);

impl Completion {
    /// Completes the job with `result` if the transaction commits. Whatever the handler returns
    /// after that is ignored. If the job is no longer this worker's, the transaction fails.
    pub async fn complete(
        &self,
        transaction: impl Target,
        result: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        const SQL: &str =
            "SELECT '{}'::bigint[] FROM pgrondo.complete($1, $2, nullif($3, 'null')::jsonb)";
        let context = &self.0;
        let result = encode(result, "the job's result")?;
        let result = clean_json(&result);
        let params = [
            Param::Int(context.job.lease()),
            Param::Int(context.id()),
            Param::Text(&result),
        ];
        // Once the job has ended, its feed takes no more.
        context.job.flush_feed().await;
        context.job.keep_running();
        let target = transaction.in_schema(context.client().schema());
        target::call(target, SQL, &params).await.map(drop)
    }
}
