//! What a handler keeps across attempts: steps, sleeps, signals and checkpoints.
//!
//! A job that sleeps or waits leaves its handler, and later runs it again from the top.

use std::time::Duration;

use futures_util::TryFutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::context::Context;
use super::core::{Stop, clean_json};
use super::failure::{Failure, JobError};
use super::flow::Question;
use super::source::{JsonText, Parent};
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

fn payload<T: DeserializeOwned>(json: &RawValue) -> Result<T> {
    JsonText(json.get()).parse("the signal's payload")
}

impl Context {
    /// Runs `work` and stores its result, unless an earlier run did: then that result is returned.
    /// A name stands for one step of the job, so in a loop give each its own.
    ///
    /// A crash between the work and the store repeats the work. A result that cannot be encoded
    /// or stored is a fatal failure.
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
        let (mut turn, name) = (self.turn(), name.to_owned());
        let mut stored = turn.ask(Question::LoadStep { name: name.clone() }).await?;
        if stored.value.is_none() {
            // Fatal, since another attempt would only repeat the work.
            let encoded = async { encode(&work.await?, &what).map_err(Failure::fatal) };
            let result = turn.run(encoded).await?;
            stored = turn.ask(Question::SaveStep { name, result }).await?;
        }
        // Decoded on the first run too, so that every run sees the same.
        Ok(JsonText(stored.value.unwrap_or_default().get()).parse(&what)?)
    }

    /// Like [`Self::step`], for work with an [error type](JobError) of its own, or anyhow's.
    pub async fn try_step<T: Serialize + DeserializeOwned, E: JobError>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        self.step(name, work.map_err(E::into_failure)).await
    }

    /// Sleeps without holding a slot or spending an attempt. Pass the error on with `?`: the
    /// handler runs again once `duration` has passed since the first call, and this then returns `Ok`.
    ///
    /// It may be joined with steps and other waits, or raced against them, and every run gets the
    /// same winner. A handler that goes on after that error fails.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), Failure> {
        let name = name.to_owned();
        self.turn()
            .ask(Question::Sleep { name, duration })
            .await
            .map(drop)
    }

    /// Waits for a [signal](crate::Target::signal) without holding a slot, and returns its payload,
    /// or `None` after the timeout. Pass the error on with `?`, as for [`Self::sleep`].
    ///
    /// A signal that was sent earlier counts. Each wait on a name takes the next signal of that
    /// name.
    pub async fn wait_for_signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<T>, Failure> {
        let (nth, timeout) = (self.line().next_wait(name), timeout.into());
        let name = name.to_owned();
        let answer = self
            .turn()
            .ask(Question::Signal { name, nth, timeout })
            .await?;
        Ok(answer.value.as_deref().map(payload).transpose()?)
    }

    /// Like [`Self::wait_for_signal`], for the first signal that has any of these names. It gives
    /// that name too. The others stay for later waits.
    ///
    /// ```no_run
    /// # async fn handler(ctx: pgrondo::Context) -> Result<bool, pgrondo::Failure> {
    /// let day = std::time::Duration::from_secs(86_400);
    /// let verdict = ctx.wait_for_any::<()>(&["approve", "reject"], day).await?;
    /// Ok(verdict.is_some_and(|(name, _)| name == "approve"))
    /// # }
    /// ```
    pub async fn wait_for_any<T: DeserializeOwned>(
        &self,
        names: &[&str],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<(String, T)>, Failure> {
        let mut names: Vec<_> = names.iter().map(ToString::to_string).collect();
        names.sort_unstable();
        names.dedup();
        // No name has a NUL, so this list is counted apart from any one signal.
        let nth = self.line().next_wait(&format!("\0{}", names.join("\0")));
        let timeout = timeout.into();
        let answer = self
            .turn()
            .ask(Question::AnySignal {
                names,
                nth,
                timeout,
            })
            .await?;
        let value = answer.value.as_deref().map(payload).transpose()?;
        Ok(answer.name.zip(value))
    }

    /// Stores where the job has got to, for [`Self::checkpoint`] in a later attempt.
    pub async fn save_checkpoint(&self, checkpoint: &(impl Serialize + ?Sized)) -> Result<()> {
        let progress = format!(
            r#"{{"checkpoint":{}}}"#,
            encode(checkpoint, "the checkpoint")?
        );
        self.leased().check_not_completing().await?;
        self.leased().save_progress(&progress).await
    }

    /// The checkpoint that was stored last.
    pub async fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let stored = self.leased().checkpoint().await?;
        stored
            .map(|json| JsonText(json.get()).parse("the checkpoint"))
            .transpose()
    }

    /// The jobs that this one waited for, by id, with their results.
    pub async fn parents(&self) -> Result<Vec<Parent>> {
        self.leased().parents().await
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
        // The handler has not passed that on, and must not complete the job as if its wait were over.
        self.line().suspension().map_or(Ok(()), Err)?;
        self.leased().check_not_completing().await?;
        match self.leased().isolate().await? {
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
    /// after that is ignored, and if it returns `Ok` with no commit, the attempt fails. If the job
    /// is no longer this worker's, the transaction fails.
    ///
    /// Until the transaction ends, the job's steps, waits and checkpoints fail.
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
            Param::Int(context.leased().lease()),
            Param::Int(context.id()),
            Param::Text(&result),
        ];
        // Not refused, since the first release took it.
        if transaction.is_pool() {
            log!(
                WARN,
                job = context.id(),
                "`complete` was given a pool, so the job completes now, whether or not its effects \
                 commit; give it your transaction"
            );
        }
        // Once the job has ended, its feed takes no more.
        context.leased().flush_feed().await;
        context.leased().keep_running();
        let target = transaction.in_schema(context.client().schema());
        target::call(target, SQL, &params).await?;
        context.notes().completes = true;
        Ok(())
    }
}
