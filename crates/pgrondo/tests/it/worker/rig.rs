//! A database, and workers whose handlers do as the test tells them.

use std::future::pending;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pgrondo::admin::{JobRecord, JobState};
use pgrondo::worker::Control;
use pgrondo::{Client, Context, Failure, NewJob, Worker};
use pgrondo_harness::{Scratch, connect, wait_for, wait_until, within};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub struct Rig {
    pub db: Client,
    pub pg: tokio_postgres::Client,
    pub url: String,
    _scratch: Option<Scratch>,
}

impl Rig {
    pub async fn new() -> Self {
        let scratch = Scratch::after(&pgrondo::Schema::default().migration_sql()).await;
        let rig = Self::installed_at(scratch.url()).await;
        Self {
            _scratch: Some(scratch),
            ..rig
        }
    }

    pub async fn at(url: &str) -> Self {
        let rig = Self::installed_at(url).await;
        rig.db.migrate().await.unwrap();
        rig
    }

    async fn installed_at(url: &str) -> Self {
        Self {
            db: Client::connect(url).await.unwrap(),
            pg: connect(url).await,
            url: url.to_owned(),
            _scratch: None,
        }
    }

    pub fn worker(&self) -> Worker {
        worker_at(&self.url)
    }

    pub async fn enqueue(&self, job: NewJob) -> i64 {
        job.enqueue(&self.db).await.unwrap().id
    }

    pub async fn enqueue_many(&self, count: usize, job: NewJob) -> Vec<i64> {
        let jobs = NewJob::enqueue_many(&self.db, std::iter::repeat_n(&job, count));
        jobs.await.unwrap().iter().map(|job| job.id).collect()
    }

    pub async fn job(&self, id: i64) -> JobRecord {
        self.db.job(id).await.unwrap().unwrap()
    }

    pub async fn reaches(&self, id: i64, state: JobState) -> JobRecord {
        let what = format!("job {id} to be {state:?}");
        wait_for(&what, async || {
            Some(self.job(id).await).filter(|job| job.state == state)
        })
        .await
    }

    /// Waits for a job to complete, and gives its attempts and its result.
    pub async fn result(&self, id: i64) -> (u32, Value) {
        let job = self.reaches(id, JobState::Completed).await;
        (
            job.attempt,
            serde_json::from_str(job.result.unwrap().get()).unwrap(),
        )
    }

    pub async fn count(&self, from: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {from}");
        self.pg.query_one(&sql, &[]).await.unwrap().get(0)
    }

    pub async fn count_reaches(&self, from: &str, count: i64) {
        wait_until(&format!("{count} in {from}"), async || {
            self.count(from).await == count
        })
        .await;
    }
}

pub const ASLEEP_LOCKS: &str = "pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' \
    AND classid = 'pgrondo.timer'::regclass \
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub fn worker_at(url: &str) -> Worker {
    Worker::new(Client::builder().url(url).build().unwrap()).poll(None)
}

pub fn job() -> NewJob {
    NewJob::raw("task", "{}")
}

pub async fn succeed(_: Context) -> Result<(), Failure> {
    Ok(())
}

/// A worker on a task. Dropping it is like killing its process.
pub struct Spawned {
    control: Control,
    task: JoinHandle<pgrondo::Result<()>>,
}

pub fn start(worker: Worker) -> Spawned {
    Spawned {
        control: worker.control(),
        task: tokio::spawn(worker.run_until(pending::<()>())),
    }
}

impl Spawned {
    pub async fn asleep(&self) {
        wait_until("the worker to sleep", async || {
            let status = self.status();
            !status.queues.is_empty() && status.queues.iter().all(|queue| queue.asleep)
        })
        .await;
    }

    /// It takes jobs before it listens, and a pause or a back-off until then goes unheard.
    pub async fn listening(&self) {
        wait_until("the worker to listen", async || {
            self.metric("listening") == 1.0
        })
        .await;
    }

    pub async fn waits_for(&self, words: &str) {
        let says = async || {
            self.status()
                .waiting_for
                .is_some_and(|what| what.contains(words))
        };
        wait_until(&format!("the worker to say {words:?}"), says).await;
    }

    /// The sum of the samples that begin like this.
    pub fn metric(&self, sample: &str) -> f64 {
        let (text, name) = (self.metrics(), format!("pgrondo_worker_{sample}"));
        let values = text.lines().filter(|line| line.starts_with(&name));
        let values = values.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values
            .reduce(|a, b| a + b)
            .unwrap_or_else(|| panic!("no {name} in {text}"))
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub async fn ended(mut self) {
        within("the worker to end", &mut self.task)
            .await
            .unwrap()
            .unwrap();
    }

    pub async fn stop(self) {
        self.shutdown();
        self.ended().await;
    }
}

impl Deref for Spawned {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A handler that has started and waits for its orders. Dropping this completes the job.
pub struct Held {
    context: Context,
    orders: oneshot::Sender<Result<Value, Failure>>,
}

impl Held {
    pub fn end(self, outcome: Result<Value, Failure>) {
        self.orders.send(outcome).expect("the handler was aborted");
    }

    pub async fn aborted(&mut self) {
        within("the handler to be aborted", self.orders.closed()).await;
    }

    pub fn is_aborted(&self) -> bool {
        self.orders.is_closed()
    }
}

impl Deref for Held {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

pub struct Starts(mpsc::UnboundedReceiver<Held>);

impl Starts {
    pub async fn next(&mut self) -> Held {
        within("a job to start", self.0.recv()).await.unwrap()
    }

    pub async fn take(&mut self, count: usize) -> Vec<Held> {
        let mut held = Vec::new();
        for _ in 0..count {
            held.push(self.next().await);
        }
        held
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Starts a worker that holds every job that it has no other handler for.
pub fn start_holding(worker: Worker) -> (Spawned, Starts) {
    let (sender, starts) = mpsc::unbounded_channel();
    let worker = worker.handle_any(move |context| {
        let (orders, outcome) = oneshot::channel();
        drop(sender.send(Held { context, orders }));
        async { outcome.await.unwrap_or(Ok(Value::Null)) }
    });
    (start(worker), Starts(starts))
}

/// What this thread logs until this is dropped.
pub struct Log {
    text: Arc<Mutex<Vec<u8>>>,
    _guards: (tracing::Dispatch, tracing::subscriber::DefaultGuard),
}

struct LogWriter(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// While a process has one subscriber, tracing asks only the thread that first reaches a span
/// whether it is wanted, which may be that of another test.
pub fn second_subscriber() -> tracing::Dispatch {
    tracing::Dispatch::new(tracing_subscriber::registry())
}

impl Log {
    pub fn capture() -> Self {
        let (second, text) = (second_subscriber(), Arc::default());
        let writer = Arc::clone(&text);
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(move || LogWriter(Arc::clone(&writer)));
        Self {
            text,
            _guards: (
                second,
                tracing::subscriber::set_default(subscriber.finish()),
            ),
        }
    }

    pub fn lines(&self, with: &str) -> Vec<String> {
        let text = String::from_utf8(self.text.lock().unwrap().clone()).unwrap();
        text.lines()
            .filter(|line| line.contains(with))
            .map(str::to_owned)
            .collect()
    }
}
