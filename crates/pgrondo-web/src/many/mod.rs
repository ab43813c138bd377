//! Several databases behind one address.
//!
//! Each has a whole site of its own under `/db/NAME`. The addresses above those ask every site at
//! once, and put the answers together: totals first, then by database. One that does not answer in
//! time is named, and is left out of the totals.

pub mod api;
mod changes;
mod jobs;
mod overview;
mod sections;
mod totals;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use pgrondo::{Database, JobName};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use crate::api::LARGEST_BODY_MIB;
use crate::notice::Notice;
use crate::pages::attention::{Concern, Concerns};
use crate::params::Params;
use crate::place::{Common, Place};
use crate::problem::Problem;
use crate::show::{Count, Text};
use crate::site::Site;
use crate::visit::Visit;

/// How much longer a page waits for a database than that database waits for its own counts.
const PAGE_SLACK: Duration = Duration::from_secs(2);
/// The filters whose values are ids.
const IDS: [&str; 3] = ["ids", "batch", "before"];

pub struct Many {
    common: Arc<Common>,
    /// Only for their names: each site has a client of its own.
    databases: Vec<Database>,
    pub members: Vec<Arc<Member>>,
    /// The longest wait for one database.
    pub patience: Duration,
}

pub struct Member {
    pub name: String,
    pub site: Arc<Site>,
    /// These are behind no guard, since the request has passed ours.
    pages: Router,
    api: Router,
}

/// What each database answered, in their order.
pub struct Answers<T>(pub Vec<(Arc<Member>, Result<T, Problem>)>);

pub fn pages() -> Router<Arc<Many>> {
    let pages = Router::new()
        .route("/", get(overview::of_all))
        .route("/queue", get(overview::of_queue))
        .route("/jobs", get(jobs::page))
        .route("/jobs/{id}", get(jobs::one))
        .route("/find", get(crate::pages::jobs::find::<Many>))
        .route("/do/{action}", post(changes::switch_queue))
        .route("/bulk/{action}", get(changes::count).post(changes::perform));
    sections::add_to(pages)
        .fallback(async || Problem::not_found("there is no page at this address"))
        .layer(DefaultBodyLimit::max(LARGEST_BODY_MIB << 20))
}

impl Many {
    pub fn new(
        common: Arc<Common>,
        databases: &[Database],
        sites: &[Arc<Site>],
        patience: Duration,
    ) -> Self {
        let member = |(database, site): (&Database, &Arc<Site>)| {
            Arc::new(Member {
                name: database.name().to_owned(),
                site: site.clone(),
                pages: crate::pages::routes().with_state(site.clone()),
                api: crate::api::routes().with_state(site.clone()),
            })
        };
        Self {
            common,
            members: databases.iter().zip(sites).map(member).collect(),
            databases: databases.to_vec(),
            patience,
        }
    }

    /// Asks every database that is ready, all at once. What has begun goes on past `limit`, and
    /// past the end of the request, so that no change stops halfway.
    pub fn each<T, F>(
        &self,
        limit: Duration,
        ask: impl Fn(&Arc<Member>) -> F,
    ) -> BoxFuture<'static, Answers<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        let limit = limit.min(self.patience);
        let deadline = Instant::now() + limit;
        let mut tasks = Vec::new();
        for member in &self.members {
            let (site, call) = (member.site.clone(), ask(member));
            let task = tokio::spawn(async move {
                let ready = timeout_at(deadline, site.recent_readiness()).await;
                ready.map_err(|_| Problem::silent(limit))??;
                let ended = timeout_at(deadline, tokio::spawn(call)).await;
                (ended.map_err(|_| Problem::slow(limit))?).expect("the task is never aborted")
            });
            let member = member.clone();
            tasks.push(async move { (member, task.await.expect("the task is never aborted")) });
        }
        join_all(tasks).map(Answers).boxed()
    }

    /// The database and the number of an id such as `eu:42`.
    fn find(&self, id: &str) -> Result<(&Member, i64), Problem> {
        let id: JobName = id.parse()?;
        let name = id.find_in(&self.databases)?.name();
        let member = self.members.iter().find(|member| member.name == name);
        Ok((member.expect("each database is a member"), id.id))
    }

    /// For what can only be asked of one database. `path` is the address below its own.
    fn needs_one(&self, why: &str, path: &str) -> Problem {
        let example = self.members[0].site.base();
        Problem::invalid(why).with_hint(format!("name the database, as in {example}{path}"))
    }

    fn refuse_ids(&self, is_given: impl Fn(&str) -> bool, path: &str) -> Result<(), Problem> {
        match IDS.into_iter().find(|name| is_given(name)) {
            Some(name) => {
                let why = format!("the filter {name:?} needs one database, since ids repeat");
                Err(self.needs_one(&why, path))
            }
            None => Ok(()),
        }
    }
}

impl Place for Many {
    fn common(&self) -> &Common {
        &self.common
    }

    fn base(&self) -> &str {
        &self.common.settings.prefix
    }

    fn name(&self) -> Option<&str> {
        None
    }

    fn target(&self) -> String {
        self.members.len().of("database")
    }

    fn notes(&self) -> Vec<Notice> {
        let mut notes = Vec::new();
        for member in &self.members {
            notes.extend(member.site.notes().into_iter().map(|note| Notice {
                text: format!("{}: {}", member.name, note.text),
                ..note
            }));
        }
        notes
    }
}

impl Visit<Many> {
    /// Asks each database on behalf of this page, which waits only briefly.
    fn each<T, F>(&self, ask: impl Fn(Visit) -> F) -> BoxFuture<'static, Answers<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        (self.site).each(self.limit(), |member| ask(self.at(&member.site)))
    }

    fn limit(&self) -> Duration {
        self.patience().unwrap_or_default() + PAGE_SLACK
    }

    /// The filter on jobs, if it means the same in every database.
    fn chosen(&self, path: &str) -> Result<Params, Problem> {
        (self.site).refuse_ids(|name| self.params.get(name).is_some(), path)?;
        let chosen = self.params.only(crate::filter::CHOOSING);
        crate::filter::read(&chosen).map(|_| chosen)
    }
}

/// Makes a request of one database's own routes. `address` is a path with its query.
fn send(
    routes: &Router,
    method: &Method,
    address: &str,
    headers: &HeaderMap,
    body: Bytes,
) -> BoxFuture<'static, Result<Response, Problem>> {
    let request = Request::builder().method(method).uri(address);
    let (routes, request) = (routes.clone(), request.body(Body::from(body)));
    let headers = headers.clone();
    Box::pin(async move {
        let mut request = request.map_err(|cause| Problem::invalid(cause.to_string()))?;
        *request.headers_mut() = headers;
        let Ok(mut response) = routes.oneshot(request).await;
        match response.extensions_mut().remove::<Problem>() {
            Some(problem) => Err(problem),
            None => Ok(response),
        }
    })
}

fn fetch(routes: &Router, address: &str) -> BoxFuture<'static, Result<Response, Problem>> {
    send(
        routes,
        &Method::GET,
        address,
        &HeaderMap::new(),
        Bytes::new(),
    )
}

async fn read_json(response: Response) -> Result<Box<RawValue>, Problem> {
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    let body = body.unwrap_or_default();
    // The router refuses a path that it cannot decode in plain text.
    (serde_json::from_slice(&body).ok())
        .filter(|_| status.is_success())
        .ok_or_else(|| Problem::new(status, "invalid", String::from_utf8_lossy(&body)))
}

/// A badge's class, and the words that follow "is".
fn condition(problem: &Problem) -> (&'static str, &'static str) {
    match problem.code {
        "pending" => ("plain", "still counting"),
        "slow" => ("warning", "slow"),
        "unavailable" => ("critical", "away"),
        "schema" => ("warning", "not ready for pgrondo"),
        "duplicate" => ("critical", "named twice"),
        _ => ("critical", "in trouble"),
    }
}

impl<T> Answers<T> {
    pub fn given(&self) -> impl Iterator<Item = (&Member, &T)> + Clone {
        (self.0.iter()).filter_map(|(member, answer)| Some((&**member, answer.as_ref().ok()?)))
    }

    fn missing(&self) -> impl Iterator<Item = (&Member, &Problem)> + Clone {
        (self.0.iter()).filter_map(|(member, answer)| Some((&**member, answer.as_ref().err()?)))
    }

    /// `3 databases`, or `2 of 3 databases, without us`.
    fn extent(&self) -> String {
        const MOST_NAMED: usize = 5;
        let all = self.0.len().of("database");
        let missing: Vec<_> = self.missing().map(|(it, _)| it.name.as_str()).collect();
        let given = self.0.len() - missing.len();
        match missing.len() {
            0 => all,
            1..=MOST_NAMED => format!("{given} of {all}, without {}", missing.join(", ")),
            _ => format!("{given} of {all}"),
        }
    }

    /// Names each database that a page leaves out, and says why.
    fn absences(&self) -> Vec<Concern> {
        let concern = |(member, problem): (&Member, &Problem)| {
            let (tone, words) = condition(problem);
            Concern {
                tone,
                icon: "alert",
                title: format!("The database {} is {words}, and is left out.", member.name),
                detail: match problem.code {
                    "pending" => "Its figures are added once they are counted.".to_owned(),
                    _ => problem.message.cut(300).sentence(),
                },
                button: "Open it",
                base: member.site.base().to_owned(),
                path: "/".to_owned(),
                database: None,
            }
        };
        self.missing().map(concern).collect()
    }

    fn only_absences(&self, visit: &Visit<Many>) -> Concerns {
        Concerns::over(visit, self.absences(), [])
    }

    /// A request that every database refuses in the same words is wrong in itself.
    fn refuse_as_one(&self) -> Result<(), Problem> {
        let Some((_, Err(first))) = self.0.first() else {
            return Ok(());
        };
        let alike = self.missing().filter(|(_, it)| it.message == first.message);
        match first.status.is_client_error() && alike.count() == self.0.len() {
            true => Err(first.clone()),
            false => Ok(()),
        }
    }

    fn status(&self) -> StatusCode {
        let mut statuses = self.missing().map(|(_, problem)| problem.status);
        let refusal = statuses.find(StatusCode::is_client_error);
        match self.given().count() {
            0 => refusal.unwrap_or(StatusCode::SERVICE_UNAVAILABLE),
            given if given < self.0.len() => StatusCode::MULTI_STATUS,
            _ => StatusCode::OK,
        }
    }
}
