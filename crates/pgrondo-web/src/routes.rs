//! Every address, and the guards in front of it.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Redirect;
use axum::routing::{get, post};
use futures_util::FutureExt;
use futures_util::future::select_ok;

use super::many::{self, Many};
use super::pages::{self, sign_in, trouble};
use super::place::Place;
use super::site::Site;
use super::{actions, api, assets, guard, metrics};

pub fn of_one(site: &Arc<Site>) -> Router {
    let probes = probes().route("/readyz", get(ready));
    under(site.base(), of_site(site), probes.with_state(site.clone()))
}

pub fn of_many(many: &Arc<Many>) -> Router {
    let programs = many::api::routes().route("/metrics", get(metrics::scrape_many));
    let mut whole = guarded(many, many::pages(), programs);
    for member in &many.members {
        whole = whole.nest_service(&format!("/db/{}", member.name), of_site(&member.site));
    }
    let probes = probes().route("/readyz", get(any_ready));
    under(many.base(), whole, probes.with_state(many.clone()))
}

fn of_site(site: &Arc<Site>) -> Router {
    let pages = pages::routes().route("/do/{action}", post(actions::perform));
    let programs = Router::new()
        .nest("/api", api::routes())
        .route("/metrics", get(metrics::scrape));
    guarded(site, pages, programs)
}

fn guarded<P: Place>(place: &Arc<P>, pages: Router<Arc<P>>, programs: Router<Arc<P>>) -> Router {
    let access = from_fn_with_state(place.clone(), guard::check_access::<P>);
    let pages = pages
        .layer(access.clone())
        .layer(from_fn_with_state(place.clone(), trouble::as_page::<P>));
    let sign_in = get(sign_in::home::<P>).post(sign_in::sign_in::<P>);
    // The page frame names the database, so a foreign site is refused before any page is drawn.
    let guarded = (programs.layer(access))
        .merge(pages)
        .route("/sign-in", sign_in)
        .route("/sign-out", post(sign_in::sign_out::<P>))
        .layer(from_fn_with_state(
            place.clone(),
            guard::check_host_and_origin::<P>,
        ));
    assets::routes().merge(guarded).with_state(place.clone())
}

/// The probes are both under the prefix and at the root.
fn under(prefix: &str, whole: Router, probes: Router) -> Router {
    let whole = probes.clone().merge(whole);
    let whole = match prefix {
        "" => whole,
        prefix => {
            let home = Redirect::temporary(&format!("{prefix}/"));
            (probes.route("/", get(|| async { home }))).nest_service(prefix, whole)
        }
    };
    whole.layer(map_response(guard::add_headers))
}

/// Open to all, under any name, so they tell nothing but yes or no.
fn probes<P: Place>() -> Router<Arc<P>> {
    Router::new().route("/healthz", get(|| async { "ok\n" }))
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

/// An operator needs the dashboard most while some of the databases are away.
async fn any_ready(State(many): State<Arc<Many>>) -> (StatusCode, &'static str) {
    let mut probes = Vec::new();
    for member in &many.members {
        probes.push(member.site.readiness().boxed());
    }
    match select_ok(probes).await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "no database is ready\n"),
    }
}
