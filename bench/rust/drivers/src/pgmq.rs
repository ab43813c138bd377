//! pgmq has no worker of its own. This one reads in batches, and archives in batches on other
//! connections, so that no slot waits for a commit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bench_protocol::{Args, Counts, Handler, Setup, Shape, System, spawn};
use futures_util::future::join_all;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use tokio_postgres::types::Json;

use crate::connection::{Producer, connect, with_notifications};

const SINGLE: &str = "SELECT pgmq.send('bench', $1::jsonb)";
const BULK: &str = "SELECT array_agg(id) FROM pgmq.send_batch('bench', $1::jsonb[]) id";
const SINGLE_WITH_HEADERS: &str = "SELECT pgmq.send('bench', $1::jsonb, $2::jsonb)";
const BULK_WITH_HEADERS: &str =
    "SELECT array_agg(id) FROM pgmq.send_batch('bench', $1::jsonb[], $2::jsonb[]) id";
const READ: &str = "SELECT msg_id, message, headers FROM pgmq.read('bench', 300, $1)";
const ARCHIVE: &str = "SELECT count(*) FROM pgmq.archive('bench', $1::bigint[])";
const COUNTS: &str =
    "SELECT (SELECT count(*) FROM pgmq.q_bench), (SELECT count(*) FROM pgmq.a_bench)";

const ARCHIVERS: usize = 2;
/// How many batches may wait for an archiver.
const UNARCHIVED: usize = 32;
const POLL_WITH_NOTIFY: Duration = Duration::from_secs(5);

pub struct Pgmq {
    setup: Setup,
    producers: Vec<Producer>,
}

impl Pgmq {
    pub fn new(setup: Setup) -> Self {
        let producers = Vec::new();
        Self { setup, producers }
    }
}

impl System for Pgmq {
    async fn install(&self) -> Result<()> {
        let path = std::env::var("PGMQ_SQL").context("PGMQ_SQL must name pgmq's SQL file")?;
        let script = std::fs::read_to_string(path)?;
        let client = connect(&self.setup.url).await?;
        client.batch_execute(&script).await?;
        client.batch_execute("SELECT pgmq.create('bench')").await?;
        if self.setup.notify {
            let unthrottled = "SELECT pgmq.enable_notify_insert('bench', 0)";
            client.batch_execute(unthrottled).await?;
        }
        Ok(())
    }

    async fn connect(&mut self, connections: usize) -> Result<()> {
        let (single, bulk) = match self.setup.shape {
            Shape::Plain => (SINGLE, BULK),
            _ => (SINGLE_WITH_HEADERS, BULK_WITH_HEADERS),
        };
        self.producers = Producer::open(&self.setup.url, connections, single, bulk).await?;
        Ok(())
    }

    async fn send(&self, connection: usize, job: Args) -> Result<()> {
        self.producers[connection].send(self.setup.shape, job).await
    }

    async fn send_many(&self, jobs: Vec<Args>) -> Result<()> {
        let Producer { client, bulk, .. } = &self.producers[0];
        let messages: Vec<_> = jobs.iter().map(Json).collect();
        if self.setup.shape == Shape::Plain {
            client.query_one(bulk, &[&messages]).await?;
        } else {
            let headers: Vec<_> = jobs.iter().map(Args::options).collect();
            client.query_one(bulk, &[&messages, &headers]).await?;
        }
        Ok(())
    }

    async fn counts(&self) -> Result<Counts> {
        let row = self.producers[0].client.query_one(COUNTS, &[]).await?;
        Ok(Counts {
            live: row.try_get(0)?,
            completed: Some(row.try_get(1)?),
        })
    }

    async fn work(&mut self, handler: Arc<Handler>) -> Result<()> {
        let (done, unarchived) = mpsc::channel(UNARCHIVED);
        let unarchived = Arc::new(Mutex::new(unarchived));
        let readers = if self.setup.slots > 16 { 2 } else { 1 };
        let batch = i32::try_from(self.setup.slots / readers)?;
        for _ in 0..readers {
            let (setup, handler) = (self.setup.clone(), handler.clone());
            spawn(read(setup, batch, handler, done.clone()));
        }
        for _ in 0..ARCHIVERS {
            spawn(archive(self.setup.url.clone(), unarchived.clone()));
        }
        Ok(())
    }
}

async fn read(
    setup: Setup,
    batch: i32,
    handler: Arc<Handler>,
    done: mpsc::Sender<Vec<i64>>,
) -> Result<()> {
    let (client, mut notifications) = with_notifications(&setup.url).await?;
    if setup.notify {
        let listen = r#"LISTEN "pgmq.q_bench.INSERT""#;
        client.batch_execute(listen).await?;
    }
    let statement = client.prepare(READ).await?;
    loop {
        let rows = client.query(&statement, &[&batch]).await?;
        let jobs = rows.iter().map(|row| row.get::<_, Json<Args>>(1).0);
        join_all(jobs.map(|job| handler.run(job.n))).await;
        if !rows.is_empty() {
            let ids = rows.iter().map(|row| row.get(0)).collect();
            done.send(ids).await?;
        }
        if rows.len() == batch as usize {
            continue;
        }
        if setup.notify {
            timeout(POLL_WITH_NOTIFY, notifications.recv()).await.ok();
            while notifications.try_recv().is_ok() {}
        } else {
            sleep(Duration::from_millis(setup.poll_ms)).await;
        }
    }
}

async fn archive(url: String, unarchived: Arc<Mutex<mpsc::Receiver<Vec<i64>>>>) -> Result<()> {
    let client = connect(&url).await?;
    let statement = client.prepare(ARCHIVE).await?;
    loop {
        let mut batches = Vec::new();
        let mut receiver = unarchived.lock().await;
        if receiver.recv_many(&mut batches, UNARCHIVED).await == 0 {
            return Ok(());
        }
        drop(receiver);
        client.query_one(&statement, &[&batches.concat()]).await?;
    }
}
