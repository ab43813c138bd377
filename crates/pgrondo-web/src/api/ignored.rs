//! Input that a changing route does not read. To ignore it would make another change than was meant.
//!
//! The routes of the first release ignored all of it, and programs may send such things as a tracking
//! parameter. So those routes refuse only the names that ask for something. Newer ones refuse all.

use std::convert::Infallible;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::Value;

use super::Body;
use crate::problem::Problem;

/// It asks for something on every route.
const DRY_RUN: &str = "dry_run";

/// A query string with its empty values, since a bare `?dry_run` has a meaning.
pub struct Query(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.uri))
    }
}

impl Query {
    fn of(uri: &Uri) -> Self {
        let query = uri.query().unwrap_or_default().as_bytes();
        Self(form_urlencoded::parse(query).into_owned().collect())
    }

    pub fn refuse_all(&self) -> Result<(), Problem> {
        (self.0.first()).map_or(Ok(()), |(name, _)| Err(not_a_parameter(name)))
    }

    /// Lets pass a parameter that only repeats the body, or asks for nothing.
    pub fn refuse(&self, names: &[&str], body: &Body) -> Result<(), Problem> {
        let mut asked = None;
        for (given, value) in &self.0 {
            let Some(name) = find(given, names) else {
                continue;
            };
            let asked = asked.get_or_insert_with(|| body.parse::<Value>("{}").unwrap_or_default());
            let places = [
                &asked[name],
                &asked["filter"][name],
                &asked["options"][name],
            ];
            let is_harmless = match places.into_iter().find(|it| !it.is_null()) {
                Some(Value::String(text)) => text == value,
                Some(other) => value.parse::<Value>().is_ok_and(|it| it == *other),
                None if name == DRY_RUN => ["false", "0"].contains(&value.as_str()),
                None => value.is_empty(),
            };
            if !is_harmless {
                return Err(not_a_parameter(given));
            }
        }
        Ok(())
    }

    /// The same for names that the route does not read in its body either.
    pub fn refuse_with_fields(&self, names: &[&str], body: &Body) -> Result<(), Problem> {
        self.refuse(names, body)?;
        let asked: Value = body.parse("{}").unwrap_or_default();
        for (given, value) in asked.as_object().into_iter().flatten() {
            if find(given, names).is_some() && !value.is_null() && *value != false {
                let message = format!("this request does not take the field {given:?}");
                return Err(Problem::invalid(message));
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, name: &str, value: &str) {
        self.0.retain(|pair| pair.0 != name || pair.1 != value);
    }
}

/// The body of a route that takes no parameter at all.
pub struct OnlyBody(pub Body);

impl<S: Send + Sync> FromRequest<S> for OnlyBody {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let query = Query::of(request.uri());
        let body = Body::from_request(request, state).await?;
        query.refuse_all()?;
        Ok(Self(body))
    }
}

/// The body of a route that reads none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// `dry-run` and `dryRun` count as `dry_run`, and `filter[queue]` as `filter`.
fn find<'a>(given: &str, names: &[&'a str]) -> Option<&'a str> {
    let plain = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let given = plain(given.split(['[', '.']).next()?);
    (names.iter().copied().chain([DRY_RUN])).find(|name| plain(name) == given)
}

fn not_a_parameter(name: &str) -> Problem {
    Problem::invalid(format!("this request does not take the parameter {name:?}"))
        .with_hint("a change reads only its path and its JSON body")
}
