//! The floor: a bare table with one primary key, which takes the same values as a queue.

use std::sync::Arc;

use anyhow::Result;
use bench_protocol::{Args, Counts, Handler, Setup, Shape, System, spawn};
use tokio_postgres::types::Json;

use crate::connection::{Producer, connect, with_notifications};

const CREATE: &str = "CREATE TABLE floor (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text NOT NULL, kind text NOT NULL, args jsonb NOT NULL, options jsonb)";

const BULK: &str = "WITH added AS (
    INSERT INTO floor (queue, kind, args) SELECT 'default', 'noop', unnest($1::jsonb[]) RETURNING id)
    SELECT array_agg(id) FROM added";

const PLAIN: &str = "INSERT INTO floor (queue, kind, args) VALUES ('default', 'noop', $1)";
const EVERYDAY: &str =
    "INSERT INTO floor (queue, kind, args, options) VALUES ('default', 'noop', $1, $2)";
const NOTIFY: &str = ", pg_notify('floor', args ->> 'n')::text";

pub struct Floor {
    setup: Setup,
    producers: Vec<Producer>,
}

impl Floor {
    pub fn new(setup: Setup) -> Self {
        let producers = Vec::new();
        Self { setup, producers }
    }
}

impl System for Floor {
    async fn install(&self) -> Result<()> {
        let client = connect(&self.setup.url).await?;
        Ok(client.batch_execute(CREATE).await?)
    }

    async fn connect(&mut self, connections: usize) -> Result<()> {
        let insert = if self.setup.shape == Shape::Plain {
            PLAIN
        } else {
            EVERYDAY
        };
        let notify = if self.setup.notify { NOTIFY } else { "" };
        let single = format!("{insert} RETURNING id{notify}");
        self.producers = Producer::open(&self.setup.url, connections, &single, BULK).await?;
        Ok(())
    }

    async fn send(&self, connection: usize, job: Args) -> Result<()> {
        self.producers[connection].send(self.setup.shape, job).await
    }

    async fn send_many(&self, jobs: Vec<Args>) -> Result<()> {
        let Producer { client, bulk, .. } = &self.producers[0];
        let jobs: Vec<_> = jobs.into_iter().map(Json).collect();
        client.query_one(bulk, &[&jobs]).await?;
        Ok(())
    }

    /// A row has nothing left to do once it is there.
    async fn counts(&self) -> Result<Counts> {
        let client = &self.producers[0].client;
        let row = client.query_one("SELECT count(*) FROM floor", &[]).await?;
        let completed = Some(row.try_get(0)?);
        Ok(Counts { live: 0, completed })
    }

    /// A listener, which runs the handler with no further call.
    async fn work(&mut self, handler: Arc<Handler>) -> Result<()> {
        let (client, mut payloads) = with_notifications(&self.setup.url).await?;
        client.batch_execute("LISTEN floor").await?;
        spawn(async move {
            let _listening = client;
            while let Some(n) = payloads.recv().await {
                handler.run(n.parse()?).await;
            }
            Ok(())
        });
        Ok(())
    }
}
