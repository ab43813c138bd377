//! Answers a page's request with a page, whichever layer found the problem.

use askama::Template;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::sign_in;
use crate::place::Place;
use crate::problem::Problem;
use crate::show::Text;
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "problem.html")]
struct Trouble<'a> {
    problem: &'a Problem,
    title: &'a str,
    tone: &'a str,
    icon: &'a str,
    onward: (&'a str, String),
}

pub async fn as_page<P: Place>(visit: Visit<P>, request: Request, next: Next) -> Response {
    let is_reading = request.method().is_safe();
    let path = request.uri().path().to_owned();
    let response = next.run(request).await;
    let Some(problem) = response.extensions().get::<Problem>() else {
        return response;
    };
    if problem.status == StatusCode::UNAUTHORIZED {
        let then = if is_reading {
            visit.address.clone()
        } else {
            visit.previous()
        };
        return sign_in::form(&visit, &then, false);
    }
    let (status, title, tone, icon) = match problem.code {
        "pending" => ("pending", "Counting jobs", "ready", "schedules"),
        "unavailable" => ("away", "The database is away", "critical", "alert"),
        "schema" => (
            "away",
            "The database is not ready for pgrondo",
            "warning",
            "alert",
        ),
        "internal" => ("away", "The database refused that", "critical", "alert"),
        "not_found" => ("ready", "Not found", "plain", "search"),
        "forbidden" | "read_only" => ("ready", "That is not allowed", "warning", "alert"),
        _ => ("ready", "That cannot be done", "warning", "alert"),
    };
    let may_pass = is_reading && status != "ready";
    let onward = if may_pass {
        ("Try again", visit.within_site(&visit.address))
    } else {
        ("Go back", visit.previous())
    };
    let section = match path.split('/').nth(1).unwrap_or_default() {
        "" => "overview",
        "queue" => "queues",
        other => other,
    };
    let content = Trouble {
        problem,
        title,
        tone,
        icon,
        onward,
    };
    let page = visit
        .page(section, title, content)
        .status(status)
        .live(may_pass);
    (problem.status, page.send()).into_response()
}
