//! Answers each line of stdin with a line on stdout.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::{Args, Handler, Setup, System};

const BULK_SIZE: u64 = 1_000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Request {
    Install,
    Connect { connections: usize },
    Bulk { jobs: u64 },
    Singles { connections: usize, seconds: f64 },
    Pickup { gaps: Vec<f64> },
    Work,
    Ran,
    Counts,
}

struct Driver<S> {
    system: S,
    handler: Arc<Handler>,
    sent: Cell<u64>,
}

pub fn serve(setup: &Setup, system: impl System) -> Result<()> {
    // On one thread, a producer pays for no hand-over to the tasks of its connections.
    let mut builder = if setup.worker {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build()?;
    let mut driver = Driver {
        system,
        handler: Arc::new(Handler::new(Duration::from_millis(setup.nap_ms))),
        sent: Cell::new(0),
    };
    println!("{{}}");
    for line in std::io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        println!("{}", runtime.block_on(driver.answer(request))?);
    }
    // Dropping the runtime would make the worker report its tasks as failed.
    std::process::exit(0)
}

impl<S: System> Driver<S> {
    async fn answer(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Install => self.system.install().await?,
            Request::Connect { connections } => self.system.connect(connections).await?,
            Request::Bulk { jobs } => self.bulk(jobs).await?,
            Request::Singles {
                connections,
                seconds,
            } => self.singles(connections, seconds).await?,
            Request::Work => self.system.work(self.handler.clone()).await?,
            Request::Pickup { gaps } => return Ok(json!({ "ms": self.pickup(&gaps).await? })),
            Request::Counts => return Ok(json!(self.system.counts().await?)),
            Request::Ran => {
                let (count, sum) = self.handler.ran();
                return Ok(json!({ "count": count, "sum": sum }));
            }
        }
        Ok(json!({ "sent": self.sent.get() }))
    }

    fn next_job(&self) -> Args {
        Args::new(self.sent.replace(self.sent.get() + 1))
    }

    async fn bulk(&self, jobs: u64) -> Result<()> {
        for done in (0..jobs).step_by(BULK_SIZE as usize) {
            let batch = (0..BULK_SIZE.min(jobs - done)).map(|_| self.next_job());
            self.system.send_many(batch.collect()).await?;
        }
        Ok(())
    }

    async fn singles(&self, connections: usize, seconds: f64) -> Result<()> {
        let end = Instant::now() + Duration::from_secs_f64(seconds);
        try_join_all((0..connections).map(|connection| async move {
            while Instant::now() < end {
                self.system.send(connection, self.next_job()).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        Ok(())
    }

    async fn pickup(&self, gaps: &[f64]) -> Result<Vec<f64>> {
        self.handler.record_starts();
        let mut calls = Vec::new();
        for &gap in gaps {
            sleep(Duration::from_secs_f64(gap)).await;
            let job = self.next_job();
            calls.push((job.n, Instant::now()));
            self.system.send(0, job).await?;
        }
        let all_sent = Instant::now();
        while self.handler.ran().0 < self.sent.get() {
            ensure!(all_sent.elapsed() < PATIENCE, "a job was not picked up");
            sleep(Duration::from_millis(20)).await;
        }
        let waits = calls
            .into_iter()
            .filter_map(|(n, call)| Some(self.handler.start_of(n)? - call));
        Ok(waits.map(|wait| wait.as_secs_f64() * 1e3).collect())
    }
}
