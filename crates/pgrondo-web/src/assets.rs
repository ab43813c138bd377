//! The style sheet, the script and the icon, which are compiled into the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

const STYLE: &str = concat!(
    include_str!("assets/frame.css"),
    include_str!("assets/parts.css"),
    include_str!("assets/drawings.css"),
    include_str!("assets/many.css"),
);
const SCRIPT: &str = concat!(
    include_str!("assets/controls.js"),
    include_str!("assets/live.js"),
);
const ICON: &str = include_str!("assets/icon.svg");

/// Goes in the assets' addresses, so that browsers can keep them until they change.
pub fn version() -> u64 {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        (STYLE, SCRIPT, ICON).hash(&mut hasher);
        hasher.finish()
    });
    *VERSION
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file = |kind: &'static str, text: &'static str| {
        let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=31536000")];
        get(move || async move { (headers, text) })
    };
    Router::new()
        .route("/assets/style.css", file("text/css; charset=utf-8", STYLE))
        .route(
            "/assets/script.js",
            file("text/javascript; charset=utf-8", SCRIPT),
        )
        .route("/assets/icon.svg", file("image/svg+xml", ICON))
}
