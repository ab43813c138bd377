//! Answers each line of stdin with a line on stdout.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::{Args, Handler, Setup, System, clock};

const BULK_SIZE: u64 = 1_000;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Request {
    Install,
    Connect {
        connections: usize,
    },
    Bulk {
        jobs: u64,
    },
    Singles {
        connections: usize,
        seconds: f64,
    },
    Timed {
        connections: usize,
        due: Vec<f64>,
        deadline: f64,
    },
    Starts,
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
        handler: Arc::new(Handler::new(setup)),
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
            Request::Timed {
                connections,
                due,
                deadline,
            } => {
                return Ok(json!({ "calls": self.timed(connections, &due, deadline).await? }));
            }
            Request::Starts => return Ok(json!({ "starts": self.handler.starts() })),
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

    /// Sends each job when it is due, or as soon after as a connection is free.
    async fn timed(&self, connections: usize, due: &[f64], deadline: f64) -> Result<Vec<f64>> {
        let calls = &RefCell::new(Vec::new());
        try_join_all((0..connections).map(|connection| async move {
            while calls.borrow().len() < due.len() && clock() < deadline {
                let (index, job) = (calls.borrow().len(), self.next_job());
                calls.borrow_mut().push(0.0);
                if let Ok(wait) = Duration::try_from_secs_f64(due[index] - clock()) {
                    sleep(wait).await;
                }
                calls.borrow_mut()[index] = clock();
                self.system.send(connection, job).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        Ok(calls.take())
    }
}
