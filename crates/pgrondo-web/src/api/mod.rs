//! The JSON API. Its objects are the rows of the SQL interface, under the same names.

mod feed;
mod ignored;
mod jobs;
mod operate;
mod topics;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::header::AGE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch, post, put};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::params::Params;
use super::problem::Problem;
use super::show::Moment;
use super::site::Site;
use super::visit::Answer;

/// The largest args, the largest meta, and room for the rest.
pub const LARGEST_BODY_MIB: usize = 34;

type Shared = State<Arc<Site>>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/jobs", get(jobs::list).post(jobs::enqueue))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/{part}", get(jobs::part).post(jobs::change))
        .route("/jobs/{id}/signals/{name}", post(jobs::signal))
        .route("/jobs/{id}/feed", get(feed::follow))
        .route(
            "/unique/{kind}/{unique_key}/signals/{name}",
            post(jobs::signal_unique),
        )
        .route("/publish", post(topics::publish))
        .route(
            "/subscriptions/{name}",
            put(topics::subscribe).delete(topics::unsubscribe),
        )
        .route("/bulk/{action}", post(jobs::change_many))
        .route("/dead-causes", get(jobs::dead_causes))
        .route("/queues/{name}", patch(operate::configure_queue))
        .route("/queues/{name}/{action}", post(operate::change_queue))
        .route("/schedules/{name}/{action}", post(operate::change_schedule))
        .route("/batches/{id}", get(operate::batch))
        .route("/batches/{id}/cancel", post(operate::cancel_batch))
        .route("/upkeep/{action}", post(operate::change_upkeep))
        .route("/{view}", get(operate::view))
        .fallback(async || no_such_address())
        .method_not_allowed_fallback(async || {
            let message = "this address does not take that method";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
        })
        .layer(DefaultBodyLimit::max(LARGEST_BODY_MIB << 20))
}

fn no_such_address() -> Problem {
    Problem::not_found("the API has no such address")
}

/// A request's body. It is read as JSON whatever its `Content-Type` says.
pub struct Body(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        Bytes::from_request(request, state)
            .await
            .map(Self)
            .map_err(|refusal| match refusal.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => Problem::new(
                    status,
                    "too_large",
                    format!("the body is over {LARGEST_BODY_MIB} MiB"),
                ),
                _ => Problem::invalid(refusal.body_text()),
            })
    }
}

impl Body {
    fn text(&self) -> &[u8] {
        let text = self.0.strip_prefix("\u{feff}".as_bytes());
        text.unwrap_or(&self.0).trim_ascii()
    }

    /// For a route that read no body in the first release, and so must still take any.
    pub fn parse_if_object<'a, T: Deserialize<'a> + Default>(&'a self) -> Result<T, Problem> {
        match self.text().starts_with(b"{") {
            true => self.parse("{}"),
            false => Ok(T::default()),
        }
    }

    /// An empty body stands for `empty`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self, empty: &'static str) -> Result<T, Problem> {
        let text = self.text();
        serde_json::from_slice(if text.is_empty() {
            empty.as_bytes()
        } else {
            text
        })
        .map_err(|cause| Problem::invalid(format!("the body is not the JSON expected: {cause}")))
    }
}

/// A mistyped name must not quietly widen a filter.
fn refuse_unknown(params: &Params, known: &[&str]) -> Result<(), Problem> {
    match params.pairs().find(|(name, _)| !known.contains(name)) {
        None => Ok(()),
        Some((name, _)) => Err(Problem::invalid(format!("unknown parameter {name:?}"))
            .with_hint(format!("the parameters are {}", known.join(", ")))),
    }
}

fn send(value: impl Serialize) -> Answer {
    Ok(Json(value).into_response())
}

fn send_changed(changed: bool) -> Answer {
    send(json!({ "changed": changed }))
}

fn cached(at: Timestamp, value: impl Serialize) -> Response {
    ([(AGE, at.age() as u64)], Json(value)).into_response()
}
