//! The pages, one to a file.

pub mod attention;
mod batches;
pub mod confirm;
mod dead;
mod family;
mod feed;
pub mod job;
pub mod jobs;
mod kinds;
pub mod overview;
mod paging;
pub mod queues;
mod schedules;
pub mod search;
pub mod sign_in;
mod storage;
mod subscriptions;
pub mod summary;
pub mod trends;
pub mod trouble;
mod workers;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use pgrondo::admin::JobState;

use super::api::LARGEST_BODY_MIB;
use super::problem::Problem;
use super::site::Site;

/// A list of queues, causes or workers shows this many, and says that it left the rest out.
pub const MOST_ROWS: usize = 200;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(overview::page))
        .route("/queues", get(queues::list))
        .route("/queue", get(queues::one))
        .route("/kinds", get(kinds::page))
        .route("/jobs", get(jobs::page))
        .route("/jobs/{id}", get(job::page))
        .route("/find", get(jobs::find::<Site>))
        .route("/dead", get(dead::page))
        .route("/workers", get(workers::page))
        .route("/schedules", get(schedules::page))
        .route("/batches", get(batches::page))
        .route("/batches/{id}/cancel", get(batches::confirm))
        .route("/subscriptions", get(subscriptions::page))
        .route("/storage", get(storage::page))
        .route("/bulk/{action}", get(confirm::page).post(confirm::perform))
        .fallback(async || Problem::not_found("there is no page at this address"))
        // A confirmation names every job that it counted.
        .layer(DefaultBodyLimit::max(LARGEST_BODY_MIB << 20))
}

/// A discarded job is stored as dead, but waits for nobody.
fn state_word(state: JobState, is_discarded: bool) -> &'static str {
    if is_discarded {
        "discarded"
    } else {
        state.as_str()
    }
}
