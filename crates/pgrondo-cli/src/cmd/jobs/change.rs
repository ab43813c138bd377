use anyhow::{Result, bail};
use pgrondo::admin::{Action, Filter, RawJson};
use pgrondo::{Client, Target};
use serde_json::json;

use crate::confirm::Confirm;
use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::id::{self, Id, named};
use crate::selection::Selection;
use crate::{output, values, words};

/// End waiting jobs, and ask running ones to stop
///
/// With --kind and --unique-key it cancels the one job that holds that key in --queue, unasked.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs cancel 42 43
  pgrondo jobs cancel --queue mail --key acme --dry-run
  pgrondo jobs cancel --kind reindex --unique-key products")]
pub struct Cancel {
    #[command(flatten)]
    jobs: Selection,
}

impl Cancel {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let filter = self.jobs.filters.to_filter()?;
        if filter.kind.is_some() && filter.unique_key.is_some() {
            return self.by_unique_key(filter, globals).await;
        }
        match self.jobs.bare_ids() {
            Some(ids) => one_by_one(&ids, "Cancelled", globals, Self::one).await,
            None => self.jobs.change(Action::Cancel, None, globals).await,
        }
    }

    async fn one(client: &Client, id: i64) -> pgrondo::Result<bool> {
        let cancelled = client.cancel(id).await?;
        if cancelled && client.job(id).await?.is_some_and(|job| job.state.is_live()) {
            let id = named(id);
            output::remark(format_args!("Job {id} is running, and was asked to stop."));
        }
        Ok(cancelled)
    }

    async fn by_unique_key(&self, mut filter: Filter, globals: &Globals) -> Result<()> {
        let key = filter.unique_key.take().unwrap_or_default();
        let kind = filter.kind.take().unwrap_or_default();
        let queue = filter.queue.take().unwrap_or_else(|| "default".to_owned());
        if filter != Filter::new() || !self.jobs.has_only_filters() {
            return Err(wrong_call(
                "--unique-key with --kind takes no filter but --queue, and no ids, --all or --dry-run",
            ));
        }
        if !globals
            .client()
            .await?
            .cancel_unique(&kind, &key, &queue)
            .await?
        {
            bail!("no live job of the kind {kind:?} in the queue {queue:?} holds that unique key");
        }
        output::outcome(
            globals.json,
            &json!({ "matched": 1, "changed": 1 }),
            "Cancelled 1 job.",
        )
    }
}

/// Run scheduled or retrying jobs now, and give ended ones a fresh set of attempts
///
/// A filter takes completed or cancelled jobs only if it names that --state. Give --state with
/// an id to leave the job alone if it has moved on.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs retry 42
  pgrondo jobs retry --state retrying --error 'connection refused' --rate 50/s")]
pub struct Retry {
    /// Spread their start times, as in 100/s
    #[arg(long)]
    rate: Option<String>,
    #[command(flatten)]
    jobs: Selection,
}

impl Retry {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        match (self.jobs.bare_ids(), self.rate.as_deref()) {
            (Some(ids), None) => {
                one_by_one(&ids, "Retried", globals, async |client, id| {
                    client.retry(id).await
                })
                .await
            }
            (_, rate) => self.jobs.change(Action::Retry, rate, globals).await,
        }
    }
}

/// Wipe the args, errors, result and steps of ended jobs, for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo jobs erase 42
  pgrondo jobs erase 42 43 44 --yes")]
pub struct Erase {
    /// The jobs' ids
    #[arg(value_name = "ID", required = true)]
    ids: Vec<Id>,
    #[command(flatten)]
    confirm: Confirm,
}

impl Erase {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let ids = id::own(&self.ids);
        if self.ids.len() > 1 {
            let jobs = words::counted(ids.len(), "job");
            let change = format!("erase the data of {jobs} for good");
            self.confirm.ask(&change).await?;
        }
        one_by_one(&ids, "Erased", globals, async |client, id| {
            client.erase(id).await
        })
        .await
    }
}

/// Send a job a signal, which is kept until the job waits for it
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  pgrondo jobs signal 42 approved '{"by": "ada"}'"#)]
pub struct Signal {
    /// The job's id
    id: Id,
    /// The signal's name
    name: String,
    /// What the job gets with it
    #[arg(value_name = "JSON", default_value = "null", value_parser = values::json, allow_negative_numbers = true)]
    payload: RawJson,
}

impl Signal {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let send = async |client: &Client, id| {
            let Some(details) = client.job_details(id).await? else {
                return Ok(false);
            };
            if !details.signals.is_empty() && !details.signals.contains(&self.name) {
                output::remark(format_args!(
                    "Job {} waits for {:?}, so this signal is only kept for later.",
                    named(id),
                    details.signals
                ));
            }
            client.signal(id, &self.name, &self.payload).await
        };
        one_by_one(&[self.id.number()], "Signalled", globals, send).await
    }
}

/// Send a signal to the job that holds a unique key
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  pgrondo jobs signal-unique checkout order-42 paid '{"amount": 1200}' --queue shop"#)]
pub struct SignalUnique {
    /// The job's kind
    kind: String,
    /// The job's unique key
    unique_key: String,
    /// The signal's name
    name: String,
    /// What the job gets with it
    #[arg(value_name = "JSON", default_value = "null", value_parser = values::json, allow_negative_numbers = true)]
    payload: RawJson,
    /// The job's queue
    #[arg(short, long, default_value = "default")]
    queue: String,
}

impl SignalUnique {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let (client, kind, queue) = (globals.client().await?, &self.kind, &self.queue);
        let sent = client.signal_unique(kind, &self.unique_key, &self.name, &self.payload, queue);
        if !sent.await? {
            bail!("no live job of the kind {kind:?} in the queue {queue:?} holds that unique key");
        }
        let facts = json!({ "matched": 1, "changed": 1 });
        output::outcome(globals.json, &facts, "Signalled 1 job.")
    }
}

/// Changes all that can be changed, and then fails with the reason for each that could not.
async fn one_by_one(
    ids: &[i64],
    done: &str,
    globals: &Globals,
    change: impl AsyncFn(&Client, i64) -> pgrondo::Result<bool>,
) -> Result<()> {
    let client = globals.client().await?;
    let mut refusals = Vec::new();
    for &id in ids {
        let name = named(id);
        match change(&client, id).await {
            Ok(true) => {}
            Ok(false) => refusals.push(match client.job(id).await? {
                Some(job) if done == "Retried" && !job.state.is_live() => {
                    format!(
                        "job {name} stays {}: a newer job holds its unique key",
                        job.state
                    )
                }
                Some(job) => format!("job {name} is {}, so there is nothing to do", job.state),
                None => super::unknown(id).to_string(),
            }),
            Err(error) if ids.len() > 1 && !error.is_transient() => {
                refusals.push(error.to_string())
            }
            Err(error) => return Err(error.into()),
        }
    }
    let changed = ids.len() - refusals.len();
    if changed > 0 || globals.json {
        let facts = json!({ "matched": ids.len(), "changed": changed });
        output::outcome(
            globals.json,
            &facts,
            format_args!("{done} {}.", words::counted(changed, "job")),
        )?;
    }
    if !refusals.is_empty() {
        bail!("{}", refusals.join("\n"));
    }
    Ok(())
}
