//! The Rust worker of `tests/chaos`. `tests/chaos/tasks.py` says what each kind of job does.
//!
//! Its arguments are the lease period and then the queues.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use pgrondo::worker::Queue;
use pgrondo::{Client, Context, Failure, Worker};
use serde::Deserialize;
use tokio::time::sleep;
use tokio_postgres::types::Type;

const MOMENT: Duration = Duration::from_millis(5);

#[derive(Deserialize)]
struct Args {
    n: i64,
}

/// This process's part of the ledger.
struct Journal {
    folder: PathBuf,
    name: String,
    file: File,
    runs: AtomicU64,
}

impl Journal {
    fn open(folder: &Path, name: String) -> std::io::Result<Self> {
        let path = folder.join(format!("{name}.runs"));
        Ok(Self {
            folder: folder.to_owned(),
            name,
            file: File::options().create(true).append(true).open(path)?,
            runs: AtomicU64::new(0),
        })
    }

    fn note(&self, event: &str, n: i64, id: i64, run: &str) -> Result<(), Failure> {
        let at = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        Ok((&self.file).write_all(format!("{event} {n} {id} {run} {at}\n").as_bytes())?)
    }
}

async fn handle(ctx: Context) -> Result<Option<String>, Failure> {
    let (journal, Args { n }) = (ctx.state::<Journal>(), ctx.args()?);
    let serial = journal.runs.fetch_add(1, Ordering::Relaxed);
    let run = format!("{}/{serial}", journal.name);
    journal.note("start", n, ctx.id(), &run)?;
    match ctx.kind() {
        "plain" => return Ok(None),
        "flaky" if ctx.attempt() == 1 => return Err("a first attempt fails".into()),
        "fatal" => return Err(Failure::fatal("as planned")),
        "snooze" if ctx.checkpoint::<bool>().await?.is_none() => {
            ctx.save_checkpoint(&true).await?;
            return Err(Failure::snooze(10 * MOMENT));
        }
        kind if kind == "hang" || (kind == "slow" && ctx.attempt() == 1) => {
            ctx.cancelled().await;
            return Err("it was stopped".into());
        }
        "gated" => {
            while !journal.folder.join(format!("gate-{n}")).exists() {
                sleep(MOMENT).await;
            }
        }
        "flow" => flow(&ctx, n).await?,
        "effect" => {
            journal.note("end", n, ctx.id(), &run)?;
            return take_effect(&ctx, n, run).await.map(Some);
        }
        _ => sleep(MOMENT).await,
    }
    journal.note("end", n, ctx.id(), &run)?;
    Ok(Some(run))
}

async fn flow(ctx: &Context, n: i64) -> Result<(), Failure> {
    let stored: i64 = ctx.step("first", async { Ok(n) }).await?;
    ctx.progress(0.5, "half way");
    ctx.sleep("nap", 10 * MOMENT).await?;
    let sent = ctx.wait_for_signal::<i64>("go", None).await?;
    if (stored, sent) != (n, Some(n)) {
        return Err(Failure::fatal("it got another job's step or signal"));
    }
    Ok(())
}

async fn take_effect(ctx: &Context, n: i64, run: String) -> Result<String, Failure> {
    let completion = ctx.isolate().await?;
    let mut session = ctx.client().pool().connector().connect().await?;
    let tx = session.transaction().await?;
    tx.query_typed("INSERT INTO app.effect VALUES ($1)", &[(&n, Type::INT8)])
        .await?;
    completion.complete(&tx, &run).await?;
    tx.commit().await?;
    Ok(run)
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let mut words = std::env::args().skip(1);
    let lease = words.next().ok_or("usage: chaos-worker LEASE QUEUE...")?;
    let journal = Journal::open(&std::env::current_dir()?, std::env::var("CHAOS_WORKER")?)?;
    let worker = Worker::new(Client::builder().build()?)
        .handle_any(handle)
        .state(journal)
        .lease(pgrondo::duration::parse(&lease)?)
        .shutdown_grace(Duration::from_millis(300))
        .poll(None);
    let slots = |queue: &str| if queue == "bulk" { 64 } else { 8 };
    let worker = words.fold(worker, |worker, queue| {
        worker.queue(Queue::new(&queue).concurrency(slots(&queue)))
    });
    Ok(worker.run().await?)
}
