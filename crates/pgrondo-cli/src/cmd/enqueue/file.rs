//! Streams a file into the queue, in one transaction.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use pgrondo::{Client, Enqueued, NewJob, Options, Schema, Target};
use pgrondo_job_file::{Reader, Record, Settings};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio_postgres::Transaction;

use crate::exit::is_bad_input;
use crate::globals::Globals;
use crate::progress::Progress;
use crate::{output, words};

/// A chunk ends at either size. At most three are in memory: one read, one waiting, one sent.
const CHUNK_JOBS: usize = 2_000;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[group(id = "from_file")]
#[command(next_help_heading = "Reading a file")]
pub struct Args {
    /// One job for each value of JSON Lines or a JSON array, or each row of CSV; - is stdin
    #[arg(short, long, value_name = "PATH", conflicts_with_all = ["args", "wait", "unique_key"])]
    pub file: Option<PathBuf>,
    /// Take each job's key from this field or column
    #[arg(long, requires = "file", value_name = "FIELD", conflicts_with = "key")]
    key_from: Option<String>,
    /// Take each job's unique key from this field or column
    #[arg(long, requires = "file", value_name = "FIELD")]
    unique_key_from: Option<String>,
    /// Print each job's args, and enqueue nothing
    #[arg(long, requires = "file")]
    dry_run: bool,
    #[command(flatten)]
    settings: Settings,
}

/// What all the file's jobs share.
struct Template<'a> {
    kind: &'a str,
    options: &'a Options,
    args: &'a Args,
}

pub async fn run(
    path: &Path,
    args: &Args,
    kind: &str,
    options: &Options,
    globals: &Globals,
) -> Result<()> {
    let name = if path == "-" {
        "stdin".into()
    } else {
        path.display().to_string()
    };
    let (source, length) = open(path).with_context(|| format!("could not read {name}"))?;
    let template = Template {
        kind,
        options,
        args,
    };
    if args.dry_run {
        return block_in_place(|| print(source, path, &template)).context(name);
    }
    let client = globals.client().await?;
    let progress = length.map_or_else(Progress::spinner, Progress::bar);
    let source = Box::new(progress.wrap_read(source));
    let reader =
        block_in_place(|| Reader::open(source, path, &args.settings)).context(name.clone())?;
    if let Some(note) = reader.note() {
        progress.suspend(|| output::remark(format_args!("{name}: {note}")));
    }

    let mut chunks = read_in_chunks(reader);
    let mut connection = client.connection().await?;
    let transaction = connection.transaction().await?;
    // The transaction is idle whenever the input is slow, as a pipe may be.
    let patience = "SET LOCAL idle_in_transaction_session_timeout = 0";
    transaction.batch_execute(patience).await?;
    let (mut added, mut duplicates) = (0_u64, 0_u64);
    loop {
        let chunk = chunks.recv().await.context("the reader stopped")?;
        let chunk = chunk.map_err(|error| refusal(&name, &error))?;
        if chunk.is_empty() {
            break;
        }
        let jobs = template
            .jobs(&chunk)
            .map_err(|error| refusal(&name, &error))?;
        let enqueued = match send(&transaction, client.schema(), &jobs, options).await {
            Ok(enqueued) => enqueued,
            Err(error) if is_bad_input(&error) => {
                transaction.rollback().await?;
                let (index, error) = template.find_culprit(&client, &jobs, error).await?;
                return Err(refusal(
                    &name,
                    &anyhow!("line {}: {error}", chunk[index].line),
                ));
            }
            Err(error) => return Err(error).context("nothing was enqueued"),
        };
        let repeated = enqueued.iter().filter(|job| job.duplicate).count() as u64;
        added += enqueued.len() as u64 - repeated;
        duplicates += repeated;
        progress.set_message(words::counted(added, "job"));
    }
    let committed = transaction.commit().await.map_err(pgrondo::Error::from);
    committed.context("the commit was not confirmed, so all of the jobs exist or none")?;
    drop(progress);

    if globals.json {
        return output::json(&json!({ "count": added, "duplicates": duplicates }));
    }
    if duplicates > 0 {
        output::remark(format_args!(
            "{} had a unique key that was taken.",
            words::counted(duplicates, "record")
        ));
    } else if added == 0 {
        output::remark(format_args!("There are no jobs in {name}."));
    }
    output::line(added)
}

/// The file, and its length if it has one.
fn open(path: &Path) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    if path == "-" {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let facts = file.metadata()?;
    if facts.is_dir() {
        bail!("it is a directory");
    }
    Ok((Box::new(file), facts.is_file().then_some(facts.len())))
}

fn print(source: Box<dyn Read + Send>, path: &Path, template: &Template) -> Result<()> {
    let mut reader = Reader::open(source, path, &template.args.settings)?;
    if let Some(note) = reader.note() {
        output::remark(note);
    }
    while let Some(record) = reader.read()? {
        template.jobs(std::slice::from_ref(&record))?;
        output::line(output::compact(&record.args))?;
    }
    Ok(())
}

fn refusal(name: &str, error: &anyhow::Error) -> anyhow::Error {
    anyhow!("{name}: {error:#}\nnothing was enqueued")
}

/// An empty chunk marks the end, so that a reader that died is never taken for one that finished.
fn read_in_chunks(mut reader: Reader) -> mpsc::Receiver<Result<Vec<Record>>> {
    let (sender, chunks) = mpsc::channel(1);
    let mut read_chunk = move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while chunk.len() < CHUNK_JOBS && bytes < CHUNK_BYTES {
            let Some(record) = reader.read()? else { break };
            bytes += record.args.get().len();
            chunk.push(record);
        }
        Ok(chunk)
    };
    std::thread::spawn(move || {
        loop {
            let chunk = read_chunk();
            let has_more = chunk.as_ref().is_ok_and(|chunk: &Vec<_>| !chunk.is_empty());
            if sender.blocking_send(chunk).is_err() || !has_more {
                return;
            }
        }
    });
    chunks
}

async fn send(
    transaction: &Transaction<'_>,
    schema: &Schema,
    jobs: &[NewJob],
    options: &Options,
) -> pgrondo::Result<Vec<Enqueued>> {
    NewJob::enqueue_many(transaction.in_schema(schema), jobs)
        .options(options.clone())
        .await
}

impl Template<'_> {
    fn jobs(&self, records: &[Record]) -> Result<Vec<NewJob>> {
        let job = |Record { line, args }: &Record| {
            let mut job = NewJob::raw(self.kind, args.get());
            for (option, field) in self.fields() {
                let key = key_in(args, field).with_context(|| format!("line {line}"))?;
                job = job.option(option, &key);
            }
            Ok(job)
        };
        records.iter().map(job).collect()
    }

    fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let sources = [
            ("key", &self.args.key_from),
            ("unique_key", &self.args.unique_key_from),
        ];
        sources
            .into_iter()
            .filter_map(|(option, field)| Some((option, field.as_deref()?)))
    }

    /// The server does not say which job of a chunk it refused, so halves are tried and rolled
    /// back. Fails if the fault lies in the call, and not in the file.
    async fn find_culprit(
        &self,
        client: &Client,
        jobs: &[NewJob],
        mut error: pgrondo::Error,
    ) -> Result<(usize, pgrondo::Error)> {
        let mut connection = client.connection().await?;
        let mut try_out = async |jobs: &[NewJob]| {
            let transaction = connection.transaction().await?;
            let outcome = send(&transaction, client.schema(), jobs, self.options).await;
            transaction.rollback().await?;
            outcome.map(drop)
        };
        let harmless = NewJob::raw(self.kind, "{}");
        try_out(&[self
            .fields()
            .fold(harmless, |job, (option, _)| job.option(option, "key"))])
        .await?;

        let mut suspects = 0..jobs.len();
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            match try_out(&jobs[suspects.start..middle]).await {
                Ok(()) => suspects.start = middle,
                Err(cause) if is_bad_input(&cause) => suspects.end = middle,
                Err(_) => return Err(error.into()),
            }
        }
        // Alone, its error names no place in a chunk that the user never saw.
        let transaction = connection.transaction().await?;
        let alone = jobs[suspects.start]
            .clone()
            .enqueue(transaction.in_schema(client.schema()));
        if let Err(cause) = alone.options(self.options.clone()).await {
            error = cause;
        }
        transaction.rollback().await?;
        Ok((suspects.start, error))
    }
}

fn key_in(args: &RawValue, field: &str) -> Result<String> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(args.get())
        .map_err(|_| anyhow!("only an object has a field {field:?}"))?;
    let value = members
        .get(field)
        .with_context(|| format!("there is no field {field:?}"))?
        .get();
    match value.as_bytes() {
        br#""""# => bail!("the field {field:?} is empty"),
        [b'"', ..] => Ok(serde_json::from_str(value)?),
        [b'-' | b'0'..=b'9', ..] => Ok(value.to_owned()),
        _ => bail!("the field {field:?} is neither a text nor a number"),
    }
}
