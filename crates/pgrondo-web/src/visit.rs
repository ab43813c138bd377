//! One request for a page: what it asked for, and the frame that its content goes in.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::Timestamp;

use super::form::{FAULT, Refusal};
use super::guard::text;
use super::notice::Notice;
use super::params::Params;
use super::problem::Problem;
use super::show::Moment;
use super::site::Site;

/// Name, path and shortcut.
const SECTIONS: [(&str, &str, char); 10] = [
    ("overview", "/", 'o'),
    ("queues", "/queues", 'q'),
    ("kinds", "/kinds", 'k'),
    ("jobs", "/jobs", 'j'),
    ("dead", "/dead", 'd'),
    ("workers", "/workers", 'w'),
    ("schedules", "/schedules", 's'),
    ("subscriptions", "/subscriptions", 'u'),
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
    /// The form that this page draws again.
    pub refusal: Option<Refusal>,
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
    /// Where the script fetches the page's next version, if not at its own address.
    next: Option<String>,
    /// Whether it does so at once.
    is_unfinished: bool,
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
            refusal: None,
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
            if self.params.get("done").is_some() || self.refusal.is_some() {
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
        let (content, mut notes) = (content.to_string(), self.site.bulk.notes());
        // A message that found no field of its own goes above the form.
        if let Some(refusal) = self.refusal.as_ref().filter(|_| !content.contains(FAULT)) {
            let (tone, text) = ("critical", refusal.message.clone());
            notes.push(Notice { tone, text });
        }
        let refresh = self.site.settings.refresh.as_millis();
        Page {
            visit: self,
            section,
            title,
            content,
            status: "ready",
            refresh: self.refusal.is_none().then_some(refresh),
            notice: Notice::of_outcome(&self.params),
            notes,
            counted_at: None,
            next: None,
            is_unfinished: false,
        }
    }

    /// The page that this request came from, else the overview.
    pub fn previous(&self) -> String {
        self.within_site(self.referrer.as_deref().unwrap_or_default())
    }

    /// The page that this request came from, if its path is one of these.
    pub fn came_from(&self, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        let address = self.referrer.as_ref().map(|_| self.previous())?;
        let path = address[self.base().len()..].split('?').next()?;
        is_wanted(path).then_some(address)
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
        // A refused form is drawn at its action's address, which is no page.
        if path[home.len()..].starts_with("do/") {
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
    /// When its figures were read. The page says so if that is longer ago than a reader assumes.
    pub fn counted(mut self, at: Timestamp) -> Self {
        self.counted_at = Some(at);
        self
    }

    pub fn continued(mut self, address: String, is_unfinished: bool) -> Self {
        (self.next, self.is_unfinished) = (Some(address), is_unfinished);
        self
    }

    fn age_ms(&self) -> u64 {
        self.counted_at.map_or(0, |at| (at.age() * 1000.0) as u64)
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
        let status = match self.visit.refusal {
            Some(_) => StatusCode::BAD_REQUEST,
            None => StatusCode::OK,
        };
        Ok((status, Html(self.to_string())).into_response())
    }
}
