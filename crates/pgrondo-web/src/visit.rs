//! One request for a page: what it asked for, and the frame that its content goes in.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::Timestamp;

use super::guard::text;
use super::notice::Notice;
use super::params::Params;
use super::problem::Problem;
use super::show::Moment;
use super::site::Site;

/// Name, path and shortcut.
const SECTIONS: [(&str, &str, char); 8] = [
    ("overview", "/", 'o'),
    ("queues", "/queues", 'q'),
    ("jobs", "/jobs", 'j'),
    ("dead", "/dead", 'd'),
    ("workers", "/workers", 'w'),
    ("schedules", "/schedules", 's'),
    ("batches", "/batches", 'b'),
    ("storage", "/storage", 'r'),
];

pub type Answer = Result<Response, Problem>;

pub struct Visit {
    pub site: Arc<Site>,
    pub params: Params,
    /// The path and query, with the prefix.
    pub address: String,
    referrer: Option<String>,
}

#[derive(Template)]
#[template(path = "frame.html")]
pub struct Page<'a> {
    visit: &'a Visit,
    section: &'a str,
    title: &'a str,
    content: String,
    /// For the script: `ready`, `pending` or `away`.
    status: &'a str,
    refresh: Option<u128>,
    notice: Option<Notice>,
    notes: Vec<Notice>,
    counted_at: Option<Timestamp>,
}

impl FromRequestParts<Arc<Site>> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Infallible> {
        let uri = parts
            .extensions
            .get::<OriginalUri>()
            .map_or(&parts.uri, |original| &original.0);
        Ok(Self {
            site: site.clone(),
            params: Params::parse(uri.query().unwrap_or_default().as_bytes()),
            address: uri
                .path_and_query()
                .map_or("/", |both| both.as_str())
                .to_owned(),
            referrer: text(&parts.headers, "referer").map(str::to_owned),
        })
    }
}

impl Visit {
    /// What every link begins with.
    pub fn base(&self) -> &str {
        &self.site.settings.prefix
    }

    pub fn read_only(&self) -> bool {
        self.site.settings.read_only
    }

    /// How long the page waits for a slow count. After an action there is no older one to show.
    pub fn patience(&self) -> Option<Duration> {
        Some(Duration::from_millis(
            if self.params.get("done").is_some() {
                3000
            } else {
                200
            },
        ))
    }

    pub fn page<'a>(
        &'a self,
        section: &'a str,
        title: &'a str,
        content: impl Template,
    ) -> Page<'a> {
        Page {
            visit: self,
            section,
            title,
            content: content.to_string(),
            status: "ready",
            refresh: Some(self.site.settings.refresh.as_millis()),
            notice: Notice::of_outcome(&self.params),
            notes: self.site.bulk.notes(),
            counted_at: None,
        }
    }

    /// The page that this request came from, else the overview.
    pub fn previous(&self) -> String {
        self.within_site(self.referrer.as_deref().unwrap_or_default())
    }

    /// The path and query of `address` if they are one of our pages', else the overview's.
    pub fn within_site(&self, address: &str) -> String {
        let home = format!("{}/", self.base());
        let Ok(uri) = address.parse::<Uri>() else {
            return home;
        };
        let path = uri.path();
        // A browser would read a path that begins with two slashes, of either kind, as a host.
        if !path.starts_with(&home) || path.starts_with("//") || path.contains('\\') {
            return home;
        }
        let params = Params::parse(uri.query().unwrap_or_default().as_bytes());
        format!("{path}{}", params.with("done", "").with("n", "").query())
    }

    /// Goes to `address`, which then tells the outcome.
    pub fn done(&self, address: &str, outcome: &str) -> Response {
        let joint = if address.contains('?') { '&' } else { '?' };
        Redirect::to(&format!("{address}{joint}done={outcome}")).into_response()
    }
}

impl<'a> Page<'a> {
    /// Says how old the counts are, when that is more than a reader would assume.
    pub fn counted(mut self, at: Timestamp) -> Self {
        self.counted_at = (at.age() > 5.0).then_some(at);
        self
    }

    pub fn status(mut self, status: &'a str) -> Self {
        self.status = status;
        self
    }

    /// Whether the script keeps it current. It does by default.
    pub fn live(mut self, live: bool) -> Self {
        self.refresh = self.refresh.filter(|_| live);
        self
    }

    fn is_in(&self, section: &str) -> bool {
        self.section == section
    }

    pub fn send(self) -> Answer {
        Ok(Html(self.to_string()).into_response())
    }
}
