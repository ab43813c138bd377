//! The workflow of an order.

use std::time::Duration;

use anyhow::Context as _;
use pgrondo::{Client, Context, Failure, Job, Options, Returns, Worker};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

/// An order of this much waits for a person.
pub const LARGE_ORDER: i64 = 100_000;
pub const REVIEW_TIME: Duration = Duration::from_secs(3 * 86_400);
const TIME_TO_CHANGE_ONES_MIND: Duration = Duration::from_secs(1800);

#[derive(Serialize, Deserialize)]
pub struct Fulfil {
    pub order: i64,
}

impl Job for Fulfil {
    const KIND: &str = "fulfil";

    fn options(&self) -> Options {
        // The unique key lets a route signal the job by the order's id.
        Options::new().unique_key(self.order).step_attempts(5)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Ship {
    pub order: i64,
}

impl Job for Ship {
    const KIND: &str = "ship";
}

impl Returns for Ship {
    /// The parcel's number.
    type Output = String;
}

pub fn worker(pool: &PgPool, queue: &Client) -> Worker {
    Worker::new(queue.clone())
        .state(pool.clone())
        .try_handle(fulfil)
        .handle_typed(ship)
}

async fn fulfil(Fulfil { order }: Fulfil, ctx: Context) -> anyhow::Result<()> {
    let pool: &PgPool = ctx.state();
    let cents: i64 = sqlx::query_scalar("SELECT cents FROM orders WHERE id = $1")
        .bind(order)
        .fetch_optional(pool)
        .await?
        .ok_or_else(|| Failure::fatal(format!("there is no order {order}")))?;

    if cents >= LARGE_ORDER {
        let verdict = ctx
            .wait_for_any::<()>(&["approve", "reject"], REVIEW_TIME)
            .await?;
        if verdict.is_none_or(|(name, _)| name == "reject") {
            return close(&ctx, order, "rejected", None).await;
        }
    }
    tokio::try_join!(
        ctx.try_step("charge", charge(&ctx, order)),
        ctx.sleep("cool-off", TIME_TO_CHANGE_ONES_MIND),
    )?;
    let parcel = ctx.call("ship", Ship { order }).await?;
    close(&ctx, order, "shipped", Some(parcel)).await
}

/// A crash can repeat a step, so the order's id serves as its idempotency key.
async fn charge(ctx: &Context, order: i64) -> anyhow::Result<()> {
    sqlx::query("INSERT INTO charges (order_id) VALUES ($1) ON CONFLICT DO NOTHING")
        .bind(order)
        .execute(ctx.state::<PgPool>())
        .await
        .context("charging the card")?;
    Ok(ctx.emit("charged").await?)
}

async fn ship(Ship { order }: Ship, _: Context) -> anyhow::Result<String> {
    Ok(format!("PARCEL-{order}"))
}

/// The order and its job end in one transaction.
async fn close(
    ctx: &Context,
    order: i64,
    state: &str,
    parcel: Option<String>,
) -> anyhow::Result<()> {
    ctx.emit(state).await?;
    let completion = ctx.isolate().await?;
    let mut tx = ctx.state::<PgPool>().begin().await?;
    sqlx::query("UPDATE orders SET state = $2, parcel = $3 WHERE id = $1")
        .bind(order)
        .bind(state)
        .bind(parcel)
        .execute(&mut *tx)
        .await?;
    completion.complete(&mut tx, &()).await?;
    Ok(tx.commit().await?)
}
