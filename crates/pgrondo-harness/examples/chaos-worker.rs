//! The Rust worker of `tests/chaos`. `tests/chaos/tasks.py` says what each kind of job does.
//!
//! Its arguments are the lease period and then the queues.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use pgrondo::worker::{Child, Queue, Scope};
use pgrondo::{ChunkJob, Client, Context, Failure, Job, NewJob, Options, Worker};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_postgres::types::Type;

const MOMENT: Duration = Duration::from_millis(5);

#[derive(Deserialize)]
struct Args {
    n: i64,
}

#[derive(Serialize, Deserialize)]
struct Chunked {
    n: i64,
}

impl Job for Chunked {
    const KIND: &str = "chunked";
    const QUEUE: &str = "rust";
}

/// Each kind reads its own part.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    n: i64,
    batch: i64,
    children: Vec<Asked>,
    detach: bool,
    parent: i64,
    steps: u32,
    lines: u32,
    fails: bool,
}

#[derive(Deserialize)]
struct Asked {
    kind: String,
    args: Value,
    options: serde_json::Map<String, Value>,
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

    fn note(&self, event: &str, n: i64, id: i64, run: &str, saw: &Value) -> Result<(), Failure> {
        let at = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        Ok((&self.file).write_all(format!("{event} {n} {id} {run} {at} {saw}\n").as_bytes())?)
    }

    /// Returns the run's name.
    fn start(&self, n: i64, id: i64) -> Result<String, Failure> {
        let serial = self.runs.fetch_add(1, Ordering::Relaxed);
        let run = format!("{}/{serial}", self.name);
        self.note("start", n, id, &run, &Value::Null)?;
        Ok(run)
    }
}

async fn handle(ctx: Context) -> Result<Option<String>, Failure> {
    let journal = ctx.state::<Journal>();
    let n = match ctx.kind() {
        "notice" => ctx.meta::<Meta>()?.n,
        _ => ctx.args::<Args>()?.n,
    };
    let run = journal.start(n, ctx.id())?;
    let saw = match ctx.kind() {
        "plain" => return Ok(None),
        "effect" => {
            journal.note("end", n, ctx.id(), &run, &Value::Null)?;
            return take_effect(&ctx, n, run).await.map(Some);
        }
        "notice" => ctx.args::<Value>()?["job"].take(),
        "callback" => json!(ctx.meta::<Meta>()?.batch),
        "parent" => json!(call_children(&ctx).await?),
        "choose" => {
            let names = ["approve", "reject"];
            json!(ctx.wait_for_any::<Value>(&names, None).await?)
        }
        _ => {
            act(&ctx, n, &run).await?;
            Value::Null
        }
    };
    journal.note("end", n, ctx.id(), &run, &saw)?;
    Ok(Some(run))
}

/// The kinds that see nothing.
async fn act(ctx: &Context, n: i64, run: &str) -> Result<(), Failure> {
    match ctx.kind() {
        "flaky" if ctx.attempt() == 1 => return Err("a first attempt fails".into()),
        "fatal" => return Err(Failure::fatal("as planned")),
        "snooze" | "throttled" if ctx.checkpoint::<bool>().await?.is_none() => {
            ctx.save_checkpoint(&true).await?;
            return Err(match ctx.kind() {
                "snooze" => Failure::snooze(10 * MOMENT),
                _ => Failure::back_off(10 * MOMENT, Scope::Key),
            });
        }
        kind if kind == "hang" || (kind == "slow" && ctx.attempt() == 1) => {
            ctx.cancelled().await;
            return Err("it was stopped".into());
        }
        "gated" => {
            let gate = ctx.state::<Journal>().folder.join(format!("gate-{n}"));
            while !gate.exists() {
                sleep(MOMENT).await;
            }
        }
        "flow" => flow(ctx, n).await?,
        "doomed_parent" => {
            call_children(ctx).await?;
            ctx.wait_for_signal::<()>("nobody sends this", None).await?;
        }
        "cancel_parent" => cancel_parent(ctx).await?,
        "stumble" => stumble(ctx).await?,
        "chatty" => chat(ctx, run).await?,
        _ => sleep(MOMENT).await,
    }
    Ok(())
}

/// Returns each one's result, or else its state.
async fn call_children(ctx: &Context) -> Result<Vec<String>, Failure> {
    let meta: Meta = ctx.meta()?;
    let mut children = Vec::new();
    for mut asked in meta.children {
        let queue = asked.options.remove("queue").unwrap_or_default();
        let job = NewJob::new(asked.kind, &asked.args)
            .options(Options::from_json(&json!(asked.options).to_string())?)
            .queue(queue.as_str().ok_or("a child has no queue")?);
        let child = Child::<String>::new(job);
        children.push(if meta.detach { child.detach() } else { child });
    }
    let results = ctx.try_gather::<String>("children", children).await?;
    let results = results.into_iter();
    Ok(results
        .map(|each| each.unwrap_or_else(|failed| failed.state))
        .collect())
}

async fn cancel_parent(ctx: &Context) -> Result<(), Failure> {
    let parent = ctx.meta::<Meta>()?.parent;
    let mut session = ctx.client().pool().connector().connect().await?;
    let tx = session.transaction().await?;
    let sql = "SELECT pgrondo.cancel($1)
        WHERE EXISTS (SELECT FROM pgrondo.called_jobs($1))
           OR EXISTS (SELECT FROM pgrondo.results(ARRAY[$1::bigint]))";
    let rows = tx.query_typed(sql, &[(&parent, Type::INT8)]).await?;
    if rows.is_empty() {
        return Err(Failure::snooze(40 * MOMENT));
    }
    Ok(tx.commit().await?)
}

async fn stumble(ctx: &Context) -> Result<(), Failure> {
    for step in 0..ctx.meta::<Meta>()?.steps {
        let mut is_new = false;
        let work = async {
            is_new = true;
            Ok(())
        };
        ctx.step(&step.to_string(), work).await?;
        if is_new {
            return Err("it stumbles".into());
        }
    }
    Ok(())
}

async fn chat(ctx: &Context, run: &str) -> Result<(), Failure> {
    for line in 0..ctx.meta::<Meta>()?.lines {
        let text = format!("{run} {line}");
        match line % 2 {
            0 => ctx.log(tracing::Level::INFO, text).await,
            _ => ctx.emit(&text).await?,
        }
        sleep(MOMENT).await;
    }
    Ok(())
}

async fn handle_chunk(jobs: Vec<ChunkJob<Chunked>>) -> Result<(), Failure> {
    for job in &jobs {
        let ctx = job.context();
        let journal = ctx.state::<Journal>();
        let run = journal.start(job.n, ctx.id())?;
        sleep(MOMENT).await;
        journal.note("end", job.n, ctx.id(), &run, &json!(jobs.len()))?;
        if ctx.meta::<Meta>()?.fails {
            job.fail(Failure::fatal("as planned"));
        } else {
            job.complete(&run);
        }
    }
    Ok(())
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
        .handle_chunks(4, 10 * MOMENT, handle_chunk)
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
