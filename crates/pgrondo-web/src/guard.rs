//! Who may ask for what.
//!
//! Without a token, being on the same machine is the only credential, and every site that the
//! user's browser visits shares it. The Host check stops a site that points its own name at this
//! address, and the Origin check one that posts a form to it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;

use super::place::Place;
use super::problem::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, browsers would send `Origin: null` with our own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (
            HeaderName::from_static("cross-origin-resource-policy"),
            "same-origin",
        ),
    ] {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

pub async fn check_host_and_origin<P: Place>(
    State(site): State<Arc<P>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let allowed = &site.settings().hosts;
    let host = text(request.headers(), "host").unwrap_or_default();
    if !is_our_host(host, allowed) {
        return Err(Problem::forbidden(format!(
            "this server does not answer to the name {host:?}"
        ))
        .with_hint("if the name is yours, start it with --allow-host NAME"));
    }
    if !request.method().is_safe() && !is_from_our_pages(request.headers(), host, allowed) {
        return Err(Problem::forbidden("the request came from another site")
            .with_hint("behind a proxy that rewrites Host, pass the public name to --allow-host"));
    }
    Ok(next.run(request).await)
}

pub async fn check_access<P: Place>(
    State(site): State<Arc<P>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Some(token) = &site.settings().token
        && !token.admits(request.headers(), Timestamp::now())
    {
        let message = "the token is missing or wrong";
        return Err(
            Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
                .with_hint("send the header Authorization: Bearer TOKEN"),
        );
    }
    if site.settings().read_only && !request.method().is_safe() {
        let message = "this server was started with --read-only";
        return Err(Problem::new(StatusCode::FORBIDDEN, "read_only", message));
    }
    Ok(next.run(request).await)
}

/// A header that is there but is not text reads as empty, which passes no check.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

fn name_in(authority: &str) -> Option<String> {
    let parsed: Authority = authority
        .parse()
        .ok()
        .filter(|_| !authority.contains('@'))?;
    Some(parsed.host().trim_end_matches('.').to_ascii_lowercase())
}

/// An address, or `localhost`, cannot be made to point elsewhere by its owner.
fn is_our_host(host: &str, allowed: &[String]) -> bool {
    name_in(host).is_some_and(|name| {
        name == "localhost"
            || name.ends_with(".localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || allowed.contains(&name)
    })
}

/// Programs send neither header. Browsers send at least `Origin`, and no page can forge either.
fn is_from_our_pages(headers: &HeaderMap, host: &str, allowed: &[String]) -> bool {
    let is_ours = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| {
            authority.eq_ignore_ascii_case(host)
                // A proxy may have put another name in Host, or left out the port.
                || name_in(authority).is_some_and(|name| allowed.contains(&name))
        })
    };
    text(headers, "sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"))
        && text(headers, "origin").is_none_or(is_ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_localhost_and_allowed_names_are_ours() {
        let allowed = ["jobs.example".to_owned()];
        for host in [
            "localhost:80",
            "127.0.0.1",
            "[::1]:9",
            "a.localhost",
            "JOBS.example.:443",
        ] {
            assert!(is_our_host(host, &allowed), "{host}");
        }
        for host in [
            "",
            "localhost.example",
            "127.0.0.1.example",
            "xjobs.example",
            "a@localhost",
        ] {
            assert!(!is_our_host(host, &allowed), "{host}");
        }
    }
}
