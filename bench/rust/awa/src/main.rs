//! awa, on its queue storage.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use awa::model::insert::{params, params_with};
use awa::model::{InsertOpts, InsertParams};
use awa::{Client, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use bench_protocol::{
    Args, Counts, Handler, MAX_ATTEMPTS, PRIORITY, Setup, Shape, System, TIMEOUT, serve,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

const QUEUE: &str = "default";
const POOL_SIZE: u32 = 25;

/// With one shard, concurrent producers wait for each other's commits.
const SHARD: &str = "INSERT INTO awa.queue_meta (queue, enqueue_shards) VALUES ($1, 4)
    ON CONFLICT (queue) DO UPDATE SET enqueue_shards = excluded.enqueue_shards";

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Noop(Args);

impl JobArgs for Noop {
    fn kind() -> &'static str {
        "noop"
    }
}

struct Awa {
    setup: Setup,
    storage: QueueStorage,
    producers: Option<PgPool>,
    worker: Option<Client>,
}

impl Awa {
    async fn pool(&self) -> Result<PgPool> {
        // By default sqlx pings a connection each time that it is taken from the pool.
        let options = PgPoolOptions::new().test_before_acquire(false);
        let options = options.max_connections(POOL_SIZE);
        Ok(options.connect(&self.setup.url).await?)
    }

    fn shaped(&self, job: Args) -> Result<InsertParams> {
        if self.setup.shape == Shape::Plain {
            return Ok(params(&Noop(job))?);
        }
        let options = InsertOpts {
            priority: PRIORITY.into(),
            max_attempts: MAX_ATTEMPTS.into(),
            metadata: job.meta(),
            ..InsertOpts::default()
        };
        Ok(params_with(&Noop(job), options)?)
    }

    fn producers(&self) -> Result<&PgPool> {
        self.producers.as_ref().context("not connected")
    }
}

impl System for Awa {
    async fn install(&self) -> Result<()> {
        let pool = self.pool().await?;
        awa::migrations::run(&pool).await?;
        self.storage.install(&pool).await?;
        if self.setup.singles {
            sqlx::query(SHARD).bind(QUEUE).execute(&pool).await?;
        }
        pool.close().await;
        Ok(())
    }

    async fn connect(&mut self, connections: usize) -> Result<()> {
        let pool = self.pool().await?;
        let mut opened = Vec::new();
        for _ in 0..connections {
            opened.push(pool.acquire().await?);
        }
        self.producers = Some(pool);
        Ok(())
    }

    async fn send(&self, _connection: usize, job: Args) -> Result<()> {
        let (pool, jobs) = (self.producers()?, [self.shaped(job)?]);
        self.storage.enqueue_params_batch(pool, &jobs).await?;
        Ok(())
    }

    async fn send_many(&self, jobs: Vec<Args>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| self.shaped(job));
        let (pool, jobs) = (self.producers()?, jobs.collect::<Result<Vec<_>, _>>()?);
        self.storage.enqueue_params_copy(pool, &jobs).await?;
        Ok(())
    }

    async fn counts(&self) -> Result<Counts> {
        let counts = self.storage.queue_counts(self.producers()?, QUEUE).await?;
        Ok(Counts {
            live: counts.available + counts.running,
            completed: Some(counts.terminal),
        })
    }

    async fn work(&mut self, handler: Arc<Handler>) -> Result<()> {
        let queue = QueueConfig {
            max_workers: self.setup.slots.try_into()?,
            claimers: 1,
            // A job with no deadline is claimed and completed in compact batches.
            deadline_duration: match self.setup.shape {
                Shape::Plain => Duration::ZERO,
                _ => TIMEOUT,
            },
            ..QueueConfig::default()
        };
        let worker = Client::builder(self.pool().await?)
            .queue(QUEUE, queue)
            .register(move |Noop(job): Noop, _: &_| {
                let handler = handler.clone();
                async move {
                    handler.run(job.n).await;
                    Ok(JobResult::Completed)
                }
            })
            .build()?;
        worker.start().await?;
        self.worker = Some(worker);
        Ok(())
    }
}

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    let awa = Awa {
        setup: setup.clone(),
        storage: QueueStorage::new(QueueStorageConfig::default())?,
        producers: None,
        worker: None,
    };
    serve(&setup, awa)
}
