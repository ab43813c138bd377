//! A worker whose handler does nothing but prove that each job ran.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use pgrondo::worker::Control;
use pgrondo::{Client, Context, Failure, Job, Worker};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::scratch::Scratch;
use super::workload::Noop;

pub const SLOTS: usize = 256;

/// With no progress for this long, the benchmark gives up.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Runs {
    count: AtomicU64,
    /// Tells a job that ran twice, in place of one that never did, with no memory for each job.
    checksum: AtomicU64,
}

fn fingerprint(n: u64) -> u64 {
    fastrand::Rng::with_seed(n).u64(..)
}

pub struct Consumer {
    client: Client,
    queues: Vec<String>,
    runs: Arc<Runs>,
    control: Control,
    worker: JoinHandle<pgrondo::Result<()>>,
}

impl Consumer {
    pub fn start(scratch: &Scratch, queues: &[String], slots: usize) -> Result<Self> {
        Self::start_with(scratch, queues, slots, |_, _| Ok(()))
    }

    /// `work` may look at each job, or fail it.
    pub fn start_with(
        scratch: &Scratch,
        queues: &[String],
        slots: usize,
        work: impl Fn(&Noop, &Context) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Result<Self> {
        let runs = Arc::new(Runs::default());
        let counted = runs.clone();
        let run = move |context: Context| {
            let job: Noop = context.args()?;
            work(&job, &context)?;
            counted.checksum.fetch_add(fingerprint(job.n), Relaxed);
            counted.count.fetch_add(1, Relaxed);
            Ok(())
        };
        // By its kind, since a typed handler warns when the type's own queue is not served.
        let worker = Worker::new(scratch.builder().build()?)
            .concurrency(slots)
            .handle_kind(Noop::KIND, move |context| std::future::ready(run(context)));
        let worker = queues
            .iter()
            .fold(worker, |worker, queue| worker.queue(queue.as_str()));
        Ok(Self {
            client: scratch.client.clone(),
            queues: queues.to_vec(),
            runs,
            control: worker.control(),
            worker: tokio::spawn(worker.run_until(std::future::pending::<()>())),
        })
    }

    pub async fn ready(&mut self) -> Result<()> {
        tokio::select! {
            _ = self.control.ready() => Ok(()),
            ended = &mut self.worker => Ok(ended??),
            () = sleep(PATIENCE) => bail!("the worker did not start"),
        }
    }

    pub fn ran(&self) -> u64 {
        self.runs.count.load(Relaxed)
    }

    /// Waits until this many handlers have returned.
    pub async fn reach(&mut self, jobs: u64) -> Result<()> {
        let (mut seen, mut since) = (self.ran(), Instant::now());
        while seen < jobs {
            sleep(GLANCE).await;
            if self.worker.is_finished() {
                (&mut self.worker).await??;
                bail!("the worker stopped after {seen} of {jobs} jobs");
            }
            if self.ran() > seen {
                (seen, since) = (self.ran(), Instant::now());
            }
            ensure!(
                since.elapsed() < PATIENCE,
                "the worker stalled after {seen} of {jobs} jobs"
            );
        }
        Ok(())
    }

    /// Checks that the jobs numbered below `jobs` each completed once, and stops the worker.
    /// Returns the moment at which the database first showed none of them as live.
    pub async fn finish(mut self, jobs: u64) -> Result<Instant> {
        self.reach(jobs).await?;
        let all_ran = Instant::now();
        // A statement sees the database as it was when the statement began.
        let mut asked = all_ran;
        while self.live().await? > 0 {
            ensure!(
                all_ran.elapsed() < PATIENCE,
                "jobs that ran are still live in the database"
            );
            sleep(GLANCE).await;
            asked = Instant::now();
        }
        self.control.shutdown();
        (&mut self.worker).await??;

        let expected = (0..jobs).map(fingerprint).fold(0, u64::wrapping_add);
        ensure!(
            self.ran() == jobs && self.runs.checksum.load(Relaxed) == expected,
            "the {jobs} jobs did not each run once: there were {} runs",
            self.ran()
        );
        let tally = self.client.tally().await?;
        let ours = tally.iter().filter(|row| self.queues.contains(&row.queue));
        let completed: i64 = ours.map(|row| row.completed).sum();
        ensure!(
            completed.unsigned_abs() == jobs,
            "{jobs} jobs ran, but the database counts {completed} as completed"
        );
        Ok(asked)
    }

    async fn live(&self) -> Result<u64> {
        let queues = self.client.queues().await?;
        let ours = queues.iter().filter(|row| self.queues.contains(&row.queue));
        Ok(ours
            .map(|row| row.ready + row.running + row.scheduled + row.retrying + row.blocked)
            .sum())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.worker.abort();
    }
}
