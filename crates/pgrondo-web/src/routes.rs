//! Every address, and the guards in front of it.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Redirect;
use axum::routing::{get, post};

use super::pages::{self, sign_in, trouble};
use super::site::Site;
use super::{actions, api, assets, guard, metrics};

pub fn all(site: Arc<Site>) -> Router {
    let access = from_fn_with_state(site.clone(), guard::check_access);
    let pages = pages::routes()
        .route("/do/{action}", post(actions::perform))
        .layer(access.clone())
        .layer(from_fn_with_state(site.clone(), trouble::as_page));
    let programs = Router::new()
        .nest("/api", api::routes())
        .route("/metrics", get(metrics::scrape))
        .layer(access);
    // The page frame names the database, so a foreign site is refused before any page is drawn.
    let guarded = programs
        .merge(pages)
        .route("/sign-in", get(sign_in::home).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .layer(from_fn_with_state(
            site.clone(),
            guard::check_host_and_origin,
        ));
    let whole = probes()
        .merge(assets::routes())
        .merge(guarded)
        .with_state(site.clone());
    let whole = match site.settings.prefix.as_str() {
        "" => whole,
        prefix => {
            let home = Redirect::temporary(&format!("{prefix}/"));
            let root = probes()
                .route("/", get(|| async { home }))
                .with_state(site.clone());
            root.nest_service(prefix, whole)
        }
    };
    whole.layer(map_response(guard::add_headers))
}

/// Open to all, under any name, so they tell nothing but yes or no.
fn probes() -> Router<Arc<Site>> {
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
}

async fn ready(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    match site.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n"),
        Err(problem) if problem.code == "schema" => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the schema is missing or of another version\n",
        ),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database is away\n"),
    }
}
