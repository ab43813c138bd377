//! pgrondo, with its defaults and through its public API.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bench_protocol::{
    Args, Counts, Handler, MAX_ATTEMPTS, PRIORITY, Setup, Shape, System, TIMEOUT, spawn,
};
use pgrondo::{Client, Context, Failure, Job, NewJob, Options, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// With the default back-off, the clock would mostly measure the wait.
const RETRY_IN: Duration = Duration::from_millis(10);
const DELAY: Duration = Duration::from_secs(600);
/// A prime, so that jobs with consecutive numbers go to queues far apart.
const QUEUE_STRIDE: usize = 7_919;

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Noop(Args);

impl Job for Noop {
    const KIND: &str = "noop";
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Everyday(Args);

impl Job for Everyday {
    const KIND: &str = "everyday";

    fn options(&self) -> Options {
        Options::new()
            .max_attempts(MAX_ATTEMPTS.into())
            .timeout(TIMEOUT)
            .priority(PRIORITY)
            .meta(&self.0.meta())
    }
}

fn shaped(shape: Shape, job: Args) -> NewJob {
    let n = job.n;
    match shape {
        Shape::Plain => NewJob::of(&Noop(job)),
        Shape::Everyday => NewJob::of(&Everyday(job)),
        Shape::Delayed => NewJob::of(&Noop(job)).delay(DELAY),
        Shape::Keyed => NewJob::of(&Noop(job)).key(format_args!("tenant-{}", n % 100)),
        Shape::Limited => NewJob::of(&Noop(job)).key(n % 1_000).key_limit(2),
        Shape::Unique => NewJob::of(&Noop(job)).unique_key(format_args!("order-{n}")),
        Shape::Steps => NewJob::new("steps", &job),
    }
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
        let queue = &self.queues[(job.n as usize + 1) * QUEUE_STRIDE % self.queues.len()];
        let job = shaped(self.setup.shape, job).queue(queue.as_str());
        job.enqueue(&self.clients[connection]).await?;
        Ok(())
    }

    async fn send_many(&self, jobs: Vec<Args>) -> Result<()> {
        let turn = self.bulks.replace(self.bulks.get() + 1);
        let (client, jobs) = (&self.clients[0], jobs.into_iter());
        let bulk = match self.setup.shape {
            Shape::Plain => Noop::enqueue_many(client, jobs.map(Noop)),
            shape => NewJob::enqueue_many(client, jobs.map(|job| shaped(shape, job))),
        };
        bulk.queue(self.queues[turn % self.queues.len()].as_str())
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
        let (failing, everyday) = (self.setup.failing, handler.clone());
        let mut worker = Worker::new(self.client()?)
            .handle(move |Everyday(job): Everyday, _: Context| {
                let handler = everyday.clone();
                async move {
                    handler.run(job.n).await;
                    Ok(json!({ "ok": job.n }))
                }
            })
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
        if !self.setup.default_slots {
            worker = worker.concurrency(self.setup.slots);
        }
        for queue in &self.queues {
            worker = worker.queue(queue.as_str());
        }
        spawn(async { Ok(worker.run_until(std::future::pending::<()>()).await?) });
        Ok(())
    }
}
