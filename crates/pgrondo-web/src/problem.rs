//! Why a request got no answer, in a form that both a page and the API can show.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use pgrondo::ErrorKind;
use serde_json::json;

use super::show::span;

/// For a statement whose work is bounded.
pub const LOOKUP_LIMIT: Duration = Duration::from_secs(20);
/// For one whose work grows with the number of jobs.
pub const COUNT_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    /// For programs; listed in the API's documentation.
    pub code: &'static str,
    pub message: String,
    pub hint: Option<String>,
    /// The field of a form that it is about, where that is known.
    pub field: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            hint: None,
            field: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn no_job(id: i64) -> Self {
        Self::not_found(format!("there is no job {id}"))
            .with_hint("a job that has ended is kept only for the retention period")
    }

    /// The first count is still under way. Only pages are this impatient.
    pub fn pending() -> Self {
        Self::new(StatusCode::ACCEPTED, "pending", "still counting")
    }

    pub fn silent(limit: Duration) -> Self {
        let limit = span(limit.as_secs_f64());
        let message = format!("the database gave no answer in {limit}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    /// One of several databases is at work on the request, and the others' answers will not wait.
    pub fn slow(limit: Duration) -> Self {
        let limit = span(limit.as_secs_f64());
        let message = format!("the database is still at work after {limit}, and goes on");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "slow", message)
    }

    pub fn is_pending(&self) -> bool {
        self.code == "pending"
    }

    pub fn is_invalid(&self) -> bool {
        self.code == "invalid"
    }

    pub fn at(mut self, field: &str) -> Self {
        self.field = Some(field.to_owned());
        self
    }

    pub fn to_json(&self) -> serde_json::Value {
        json!({"error": {"code": self.code, "message": self.message, "hint": self.hint}})
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// Gives up on a database that has gone silent, which no error would ever report.
pub async fn within<T, E: Into<Problem>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Problem> {
    match tokio::time::timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "unavailable",
            format!("the database gave no answer in {} s", limit.as_secs()),
        )),
    }
}

impl From<pgrondo::Error> for Problem {
    fn from(error: pgrondo::Error) -> Self {
        let sqlstate = error.sqlstate().unwrap_or_default();
        let (status, code) = match error.kind() {
            ErrorKind::SchemaMissing | ErrorKind::SchemaTooOld | ErrorKind::SchemaTooNew => {
                (StatusCode::SERVICE_UNAVAILABLE, "schema")
            }
            // The codes are for a database that does not exist, and one that takes no connections.
            kind if error.is_transient()
                || kind == ErrorKind::Authentication
                || matches!(sqlstate, "3D000" | "55000") =>
            {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            // Class 22 is bad data, and 54 is data beyond a limit, such as JSON nested too deeply.
            kind if kind == ErrorKind::InvalidInput
                || sqlstate.starts_with("22")
                || sqlstate.starts_with("54") =>
            {
                (StatusCode::BAD_REQUEST, "invalid")
            }
            _ if sqlstate == "42501" => (StatusCode::FORBIDDEN, "forbidden"),
            _ => {
                tracing::warn!("a request failed: {error}");
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
        };
        Self {
            hint: error.hint().map(str::to_owned),
            ..Self::new(status, code, error.message())
        }
    }
}

/// JSON. The problem rides along, so that a request for a page can be answered with one instead.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.to_json())).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
