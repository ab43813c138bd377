//! pgrondo, with its defaults and through its public API.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bench_protocol::{Args, Counts, Handler, Setup, System, spawn};
use pgrondo::{Client, Context, Failure, Job, Worker};
use serde::{Deserialize, Serialize};

/// With the default back-off, the clock would mostly measure the wait.
const RETRY_IN: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Noop(Args);

impl Job for Noop {
    const KIND: &str = "noop";
}

pub struct Pgrondo {
    setup: Setup,
    queues: Vec<String>,
    clients: Vec<Client>,
    bulks: Cell<usize>,
}

impl Pgrondo {
    pub fn new(setup: Setup) -> Self {
        let others = (1..setup.queues).map(|number| format!("queue-{number}"));
        Self {
            queues: [Noop::QUEUE.to_owned()].into_iter().chain(others).collect(),
            setup,
            clients: Vec::new(),
            bulks: Cell::new(0),
        }
    }

    fn client(&self) -> Result<Client> {
        Ok(Client::builder().url(&self.setup.url).build()?)
    }
}

impl System for Pgrondo {
    async fn install(&self) -> Result<()> {
        self.client()?.migrate().await?;
        Ok(())
    }

    async fn connect(&mut self, connections: usize) -> Result<()> {
        for _ in 0..connections {
            self.clients.push(Client::connect(&self.setup.url).await?);
        }
        Ok(())
    }

    async fn send(&self, connection: usize, job: Args) -> Result<()> {
        Noop(job).enqueue(&self.clients[connection]).await?;
        Ok(())
    }

    async fn send_many(&self, jobs: Vec<Args>) -> Result<()> {
        let turn = self.bulks.replace(self.bulks.get() + 1);
        Noop::enqueue_many(&self.clients[0], jobs.into_iter().map(Noop))
            .queue(self.queues[turn % self.queues.len()].as_str())
            .await?;
        Ok(())
    }

    async fn counts(&self) -> Result<Counts> {
        let tally = self.clients[0].tally().await?;
        Ok(Counts {
            live: tally.iter().map(|queue| queue.live).sum(),
            completed: Some(tally.iter().map(|queue| queue.completed).sum()),
        })
    }

    async fn work(&mut self, handler: Arc<Handler>) -> Result<()> {
        let failing = self.setup.failing;
        let mut worker = Worker::new(self.client()?)
            .concurrency(self.setup.slots)
            .handle(move |Noop(job): Noop, context: Context| {
                let handler = handler.clone();
                async move {
                    if failing && job.n % 10 == 0 && context.attempt() == 1 {
                        return Err(Failure::retry_in(RETRY_IN, "the first attempt fails"));
                    }
                    handler.run(job.n).await;
                    Ok(())
                }
            });
        for queue in &self.queues {
            worker = worker.queue(queue.as_str());
        }
        spawn(async { Ok(worker.run_until(std::future::pending::<()>()).await?) });
        Ok(())
    }
}
