//! The pages, one to a file.

mod attention;
mod batches;
mod confirm;
mod dead;
mod family;
mod job;
mod jobs;
mod overview;
mod queues;
mod schedules;
pub mod sign_in;
mod storage;
mod summary;
mod trends;
pub mod trouble;
mod workers;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use super::problem::Problem;
use super::site::Site;

/// A list of queues, causes or workers shows this many, and says that it left the rest out.
const MOST_ROWS: usize = 200;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(overview::page))
        .route("/queues", get(queues::list))
        .route("/queue", get(queues::one))
        .route("/jobs", get(jobs::page))
        .route("/jobs/{id}", get(job::page))
        .route("/find", get(jobs::find))
        .route("/dead", get(dead::page))
        .route("/workers", get(workers::page))
        .route("/schedules", get(schedules::page))
        .route("/batches", get(batches::page))
        .route("/storage", get(storage::page))
        .route("/bulk/{action}", get(confirm::page).post(confirm::perform))
        .fallback(async || Problem::not_found("there is no page at this address"))
}
