//! Calls the database for a child, which has no connection of its own.

use pgrondo::worker::raw::Signal;
use pgrondo::{Client, Context, Error, ErrorKind};
use serde_json::json;
use serde_json::value::RawValue;

use crate::protocol::Call;
use crate::protocol::encode::Refusal;

const STALE_LEASE: &str = "55000";

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        // Classes 22 and 54 are bad data and exceeded limits.
        let is_bad_data = |code: &str| code.starts_with("22") || code.starts_with("54");
        let code = match error.sqlstate() {
            Some(STALE_LEASE) => "stale",
            code if code.is_some_and(is_bad_data) || error.kind() == ErrorKind::InvalidInput => {
                "invalid"
            }
            _ => "unavailable",
        };
        let error = error.to_string();
        Self { code, error }
    }
}

fn text(value: Option<&RawValue>) -> &str {
    value.map_or("null", RawValue::get)
}

/// Gives the reply's value, as JSON text.
pub async fn serve(client: &Client, job: &Context, call: Call) -> Result<String, Refusal> {
    let raw = job.raw();
    Ok(match call {
        Call::LoadStep { name } => match raw.step(&name).await? {
            Some(result) => format!(r#"{{"found":true,"result":{result}}}"#),
            None => r#"{"found":false}"#.to_owned(),
        },
        Call::SaveStep { name, result } => raw.save_step(&name, result.get()).await?.to_string(),
        Call::Sleep { name, duration } => {
            let left = raw.sleep_step(&name, duration).await?;
            left.as_secs_f64().to_string()
        }
        Call::AwaitSignal { name, nth, timeout } => match raw
            .await_signal(&name, nth, timeout)
            .await?
        {
            Signal::Received(payload) => format!(r#"{{"status":"received","payload":{payload}}}"#),
            Signal::TimedOut => r#"{"status":"timed_out"}"#.to_owned(),
            Signal::Waiting(wait) => {
                let wait = wait.map(|wait| wait.as_secs_f64());
                json!({ "status": "waiting", "wait": wait }).to_string()
            }
        },
        Call::LoadCheckpoint => text(raw.checkpoint().await?.as_deref()).to_owned(),
        Call::SaveCheckpoint(checkpoint) => {
            let progress = format!(r#"{{"checkpoint":{checkpoint}}}"#);
            raw.save_progress(&progress).await?;
            "null".to_owned()
        }
        Call::Parents => {
            let parents = raw.parents().await?.into_iter().map(|parent| {
                let (id, result) = (parent.id, text(parent.result.as_deref()));
                let (kind, state, error) = (json!(parent.kind), json!(parent.state), json!(parent.error));
                format!(r#"{{"id":{id},"kind":{kind},"state":{state},"result":{result},"error":{error}}}"#)
            });
            format!("[{}]", parents.collect::<Vec<_>>().join(","))
        }
        Call::Enqueue(jobs) => raw.enqueue(jobs.get()).await?,
        Call::Isolate => {
            if !raw.isolate().await? {
                let error = format!("job {} is no longer held by this lease", job.id());
                return Err(Refusal {
                    code: "stale",
                    error,
                });
            }
            raw.keep_running();
            json!({ "lease": raw.lease().to_string(), "schema": client.schema().name() })
                .to_string()
        }
    })
}
