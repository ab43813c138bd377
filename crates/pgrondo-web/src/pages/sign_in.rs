//! Trades the token for a session cookie.

use askama::Template;
use axum::body::Bytes;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use jiff::Timestamp;

use crate::guard::text;
use crate::params::Params;
use crate::place::Place;
use crate::token::{COOKIE_NAME, SESSION_SECONDS, Token};
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a, P: Place> {
    visit: &'a Visit<P>,
    then: &'a str,
    refused: bool,
}

pub fn form<P: Place>(visit: &Visit<P>, then: &str, refused: bool) -> Response {
    (
        StatusCode::UNAUTHORIZED,
        Html(
            SignIn {
                visit,
                then,
                refused,
            }
            .to_string(),
        ),
    )
        .into_response()
}

pub async fn sign_in<P: Place>(visit: Visit<P>, headers: HeaderMap, body: Bytes) -> Response {
    let then = visit.within_site(visit.params.text("then"));
    let Some(token) = &visit.site.settings().token else {
        return Redirect::to(&then).into_response();
    };
    if !token.is(Params::parse(&body).text("token").trim().as_bytes()) {
        tracing::warn!("someone tried to sign in with a wrong token");
        return form(&visit, &then, true);
    }
    let session = token.session(Timestamp::now());
    let mut cookie = cookie(&visit, &token.cookie_name(), &session, SESSION_SECONDS);
    if text(&headers, "origin").is_some_and(|origin| origin.starts_with("https:")) {
        cookie.push_str("; Secure");
    }
    ([(SET_COOKIE, cookie)], Redirect::to(&then)).into_response()
}

pub async fn home<P: Place>(visit: Visit<P>) -> Redirect {
    Redirect::to(&visit.within_site(""))
}

pub async fn sign_out<P: Place>(visit: Visit<P>) -> impl IntoResponse {
    let own = visit.site.settings().token.as_ref().map(Token::cookie_name);
    let names = own.as_deref().into_iter().chain([COOKIE_NAME]);
    let ended: Vec<_> = (names.map(|name| (SET_COOKIE, cookie(&visit, name, "", 0)))).collect();
    (AppendHeaders(ended), Redirect::to(&visit.within_site("")))
}

/// `Lax`, so that a link in an alert leads straight to its page.
fn cookie<P: Place>(visit: &Visit<P>, name: &str, value: &str, seconds: i64) -> String {
    let path = Some(visit.root())
        .filter(|base| !base.is_empty())
        .unwrap_or("/");
    format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax")
}
