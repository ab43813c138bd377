//! What a server's answer means for its job.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use pgrondo::worker::executor::Outcome;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use serde_json::value::{RawValue, Value, to_raw_value};

use super::Endpoint;
use crate::protocol::{Frame, strict_frame};
use crate::state::JobId;

/// Says that the body is an outcome of the child protocol.
const OUTCOME_HEADER: &str = "pgrondo-outcome";
const OUTCOME_BYTES: usize = 16 << 20;
const RESULT_BYTES: usize = 1 << 20;
const NUMBER_DIGITS: usize = 16_000;
const ERROR_BYTES: usize = 2 << 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub async fn outcome(
    response: Response,
    job: JobId,
    endpoint: &Endpoint,
) -> reqwest::Result<Outcome> {
    if !response.status().is_success() {
        return Ok(failure(response, endpoint).await);
    }
    if !response.headers().contains_key(OUTCOME_HEADER) {
        let result = result_of_answer(&read(response, RESULT_BYTES).await?);
        return Ok(Outcome::Completed { result });
    }
    // The task has run, so another attempt would only repeat its effects.
    let fatal = |problem: &str| Outcome::Failed {
        error: format!("the outcome from {} {problem}", endpoint.host()),
        delay: None,
        fatal: true,
    };
    let body = read(response, OUTCOME_BYTES + 1).await?;
    if body.len() > OUTCOME_BYTES {
        return Ok(fatal("is over 16 MiB"));
    }
    let frame = match strict_frame(&body) {
        Ok(frame) => frame,
        Err(problem) => {
            let problem = quote(&problem, endpoint);
            return Ok(fatal(&format!("is not one for job {job}: {problem}")));
        }
    };
    Ok(match frame {
        // The job would come straight back, to a server that has just turned it down.
        Frame::Outcome {
            outcome: Outcome::Released,
            ..
        } => Outcome::UnknownKind { delay: None },
        Frame::Outcome { id, outcome } if id == job => outcome,
        _ => fatal(&format!("is not one for job {job}")),
    })
}

async fn read(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(piece) = response.chunk().await?
    {
        body.extend(&piece[..piece.len().min(limit - body.len())]);
    }
    Ok(body)
}

/// JSON stays JSON, and anything else is a text. So is JSON that PostgreSQL might refuse, since a
/// job that was delivered must not fail for what the receiver said.
pub fn result_of_answer(body: &[u8]) -> Option<Box<RawValue>> {
    let text = String::from_utf8_lossy(body).replace('\0', "\u{fffd}");
    let json = match can_be_stored(&text) {
        true => RawValue::from_string(text),
        false => to_raw_value(&text),
    };
    json.ok().filter(|_| !body.is_empty())
}

/// The parser itself refuses half a surrogate pair, and arrays and objects over 128 deep.
fn can_be_stored(text: &str) -> bool {
    let simple = text.replace(r"\\", "").replace(r#"\""#, "");
    !simple.contains(r"\u0000")
        && serde_json::from_str::<Value>(text).is_ok()
        && numbers_fit(&simple)
}

/// PostgreSQL writes each number out in full, so a short one can be too long for it, and many can
/// be too long for a result. The JSON must have no escaped quotes.
fn numbers_fit(json: &str) -> bool {
    let mut total = 0;
    (json.split('"').step_by(2))
        .flat_map(|between| between.split(['[', ']', '{', '}', ',', ':']))
        .map(str::trim)
        .filter(|word| word.ends_with(|c: char| c.is_ascii_digit()))
        .all(|number| {
            let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
            let zeros = exponent.parse().map_or(u16::MAX, i16::unsigned_abs);
            let length = digits.len() + usize::from(zeros);
            total += length;
            length <= NUMBER_DIGITS && total <= OUTCOME_BYTES
        })
}

async fn failure(response: Response, endpoint: &Endpoint) -> Outcome {
    let status = response.status();
    let may_pass = status.is_server_error()
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    let delay = (response.headers().get(RETRY_AFTER))
        .and_then(|value| retry_after(value.to_str().ok()?))
        .filter(|_| may_pass);
    let mut error = format!("HTTP {status} from {}", endpoint.host());
    if status.is_redirection() {
        error += "; redirects are not followed, so give the pool the final address";
    } else {
        // More is read than is kept, so that the cut cannot leave half of a secret unnoticed.
        let body = read(response, 8 * ERROR_BYTES).await.unwrap_or_default();
        let said = quote(&String::from_utf8_lossy(&body), endpoint);
        error = format!("{error}\n{said}");
    }
    Outcome::Failed {
        error: error.trim_end().to_owned(),
        delay,
        fatal: !may_pass,
    }
}

/// As much of what a server said as an error may hold.
fn quote(said: &str, endpoint: &Endpoint) -> String {
    let mut said = endpoint.without_secrets(said);
    said.truncate(said.floor_char_boundary(ERROR_BYTES));
    said
}

/// Seconds or a date. One that asks for no wait is left to the job's own back-off.
fn retry_after(value: &str) -> Option<Duration> {
    let wait = value.parse().map(Duration::from_secs).ok().or_else(|| {
        let time = DateTimeParser::new().parse_timestamp(value).ok()?;
        time.duration_since(Timestamp::now()).try_into().ok()
    });
    Some(wait?.min(LONGEST_RETRY_AFTER)).filter(|wait| !wait.is_zero())
}
