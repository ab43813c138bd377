//! One request for a page: what it asked for, and the frame that its content goes in.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::Timestamp;

use super::form::{FAULT, Refusal};
use super::guard::text;
use super::notice::Notice;
use super::params::Params;
use super::place::Place;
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

pub struct Visit<P = Site> {
    pub site: Arc<P>,
    pub params: Params,
    /// The path and query, with the prefix.
    pub address: String,
    referrer: Option<String>,
    /// The form that this page draws again.
    pub refusal: Option<Refusal>,
}

#[derive(Template)]
#[template(path = "frame.html")]
pub struct Page<'a, P: Place> {
    visit: &'a Visit<P>,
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

/// A page without its frame. It rides along, so that a page of all databases can take it in.
#[derive(Clone)]
pub struct Content {
    pub html: String,
    pub counted_at: Option<Timestamp>,
}

impl<P: Place> FromRequestParts<Arc<P>> for Visit<P> {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<P>) -> Result<Self, Infallible> {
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

impl<P: Place> Visit<P> {
    /// The same request, made of one database.
    pub fn at(&self, site: &Arc<Site>) -> Visit {
        Visit {
            site: site.clone(),
            params: self.params.clone(),
            address: self.address.clone(),
            referrer: self.referrer.clone(),
            refusal: None,
        }
    }

    /// What every link that is about all databases begins with.
    pub fn root(&self) -> &str {
        &self.site.settings().prefix
    }

    /// Those of the databases. There are none if the only one has no name.
    pub fn names(&self) -> &[String] {
        &self.site.common().names
    }

    /// What every link begins with.
    pub fn base(&self) -> &str {
        self.site.base()
    }

    pub fn read_only(&self) -> bool {
        self.site.settings().read_only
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
    ) -> Page<'a, P> {
        let (content, mut notes) = (content.to_string(), self.site.notes());
        // A message that found no field of its own goes above the form.
        if let Some(refusal) = self.refusal.as_ref().filter(|_| !content.contains(FAULT)) {
            let (tone, text) = ("critical", refusal.message.clone());
            notes.push(Notice { tone, text });
        }
        let refresh = self.site.settings().refresh.as_millis();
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
        let path = address.strip_prefix(self.base())?.split('?').next()?;
        is_wanted(path).then_some(address)
    }

    /// The path and query of `address` if they are one of our pages', else the overview's.
    pub fn within_site(&self, address: &str) -> String {
        let home = format!("{}/", self.base());
        let Ok(uri) = address.parse::<Uri>() else {
            return home;
        };
        let (path, root) = (uri.path(), format!("{}/", self.root()));
        // A browser would read a path that begins with two slashes, of either kind, as a host.
        if !path.starts_with(&root) || path.starts_with("//") || path.contains('\\') {
            return home;
        }
        // A refused form is drawn at its action's address, which is no page.
        let below = &path[root.len()..];
        let in_database = below.strip_prefix("db/").and_then(|it| it.split_once('/'));
        if in_database.map_or(below, |it| it.1).starts_with("do/") {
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

impl<'a, P: Place> Page<'a, P> {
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

    /// This page's section in one database, or in them all.
    fn section_in(&self, database: Option<&str>) -> String {
        let section = SECTIONS.iter().find(|(name, ..)| self.is_in(name));
        let path = section.map_or("/", |(_, path, _)| *path);
        match database {
            Some(name) => self.visit.site.common().base_of(name) + path,
            None => format!("{}{path}", self.visit.root()),
        }
    }

    fn is_about(&self, database: &str) -> bool {
        self.visit.site.name() == Some(database)
    }

    pub fn send(self) -> Answer {
        let status = match self.visit.refusal {
            Some(_) => StatusCode::BAD_REQUEST,
            None => StatusCode::OK,
        };
        let whole = Html(self.to_string());
        let content = Content {
            html: self.content,
            counted_at: self.counted_at,
        };
        Ok((status, Extension(content), whole).into_response())
    }
}
