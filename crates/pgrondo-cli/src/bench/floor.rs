//! The floor: a bare table with one primary key, which takes the same values in the same way.

use std::ops::Range;

use anyhow::Result;
use pgrondo::{Client, Job};
use tokio_postgres::types::{Json, Type};

use super::workload::Noop;

const CREATE: &str = "CREATE TABLE pgrondo.bench_floor (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text NOT NULL, kind text NOT NULL, args jsonb NOT NULL)";

const BULK: &str = "WITH added AS (
    INSERT INTO pgrondo.bench_floor (queue, kind, args) SELECT $1, $2, unnest($3) RETURNING id)
    SELECT array_agg(id) FROM added";

const SINGLE: &str =
    "INSERT INTO pgrondo.bench_floor (queue, kind, args) VALUES ($1, $2, $3) RETURNING id";

const NOTIFYING: &str = "INSERT INTO pgrondo.bench_floor (queue, kind, args) VALUES ($1, $2, $3)
    RETURNING id, pg_notify($4, $3 ->> 'n')::text";

/// As long as the names that the queue's side uses.
const QUEUE: &str = "default";

pub async fn create(client: &Client) -> Result<()> {
    Ok(client.connection().await?.batch(CREATE).await?)
}

pub async fn insert_bulk(client: &Client, numbers: Range<u64>) -> Result<()> {
    let args: Vec<_> = numbers.map(|n| Json(Noop::new(n))).collect();
    let connection = client.connection().await?;
    let added = connection
        .query_frequent(
            BULK,
            &[
                (&QUEUE, Type::TEXT),
                (&Noop::KIND, Type::TEXT),
                (&args, Type::JSONB_ARRAY),
            ],
        )
        .await?;
    added[0].try_get::<_, Vec<i64>>(0)?;
    Ok(())
}

pub async fn insert(client: Client, job: Noop) -> Result<()> {
    let connection = client.connection().await?;
    connection
        .query_frequent(
            SINGLE,
            &[
                (&QUEUE, Type::TEXT),
                (&Noop::KIND, Type::TEXT),
                (&Json(job), Type::JSONB),
            ],
        )
        .await?;
    Ok(())
}

/// Sends the job's number on a channel that is named after the schema.
pub async fn insert_and_notify(client: &Client, job: Noop) -> Result<()> {
    let (args, channel) = (Json(job), client.schema().name());
    let connection = client.connection().await?;
    connection
        .query_frequent(
            NOTIFYING,
            &[
                (&QUEUE, Type::TEXT),
                (&Noop::KIND, Type::TEXT),
                (&args, Type::JSONB),
                (&channel, Type::TEXT),
            ],
        )
        .await?;
    Ok(())
}
