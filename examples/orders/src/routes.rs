//! The HTTP side. It has no authentication, so it listens on this machine only.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use pgrondo::{Client, Job, Target};
use serde::Deserialize;
use sqlx::PgPool;

use crate::jobs::Fulfil;

#[derive(Clone)]
struct App {
    pool: PgPool,
    queue: Client,
}

pub fn router(pool: &PgPool, queue: &Client) -> Router {
    Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}/review", post(review))
        .route("/orders/{id}/events", get(events))
        .with_state(App {
            pool: pool.clone(),
            queue: queue.clone(),
        })
}

#[derive(Deserialize)]
struct NewOrder {
    cents: u32,
}

/// The order and its job exist together or not at all.
async fn place(State(app): State<App>, Json(new): Json<NewOrder>) -> Result<Json<i64>, Problem> {
    let mut tx = app.pool.begin().await?;
    let order = sqlx::query_scalar("INSERT INTO orders (cents) VALUES ($1) RETURNING id")
        .bind(i64::from(new.cents))
        .fetch_one(&mut *tx)
        .await?;
    let job = Fulfil { order }.enqueue(&mut tx).await?;
    sqlx::query("UPDATE orders SET job = $2 WHERE id = $1")
        .bind(order)
        .bind(job.id)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Json(order))
}

#[derive(Deserialize)]
struct Review {
    approve: bool,
}

async fn review(
    State(app): State<App>,
    Path(order): Path<i64>,
    Json(review): Json<Review>,
) -> Result<StatusCode, Problem> {
    let (key, name) = (
        order.to_string(),
        if review.approve { "approve" } else { "reject" },
    );
    let sent = app
        .pool
        .signal_unique(Fulfil::KIND, &key, name, &(), Fulfil::QUEUE);
    Ok(match sent.await? {
        true => StatusCode::ACCEPTED,
        false => StatusCode::NOT_FOUND,
    })
}

/// What the order's job has emitted, and then what it goes on to, until it has ended.
async fn events(State(app): State<App>, Path(order): Path<i64>) -> Result<Response, Problem> {
    let job = sqlx::query_scalar("SELECT job FROM orders WHERE id = $1").bind(order);
    let Some(job) = job.fetch_optional(&app.pool).await? else {
        return Ok(StatusCode::NOT_FOUND.into_response());
    };
    let feed = app.queue.follow(job, 0);
    Ok(Sse::new(feed.map_ok(|entry| Event::default().data(entry.value.get()))).into_response())
}

struct Problem(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        tracing::error!("{:#}", self.0);
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}
