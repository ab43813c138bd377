//! Turns a child's requests into the worker's calls, and their answers into replies.

use pgrondo::worker::executor::{LeasedJob, Signal};
use pgrondo::{Error, ErrorKind};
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

fn signal(status: Signal, name: Option<String>) -> String {
    match status {
        Signal::Received(payload) => {
            let name = name.map(|name| format!(r#""name":{},"#, json!(name)));
            let name = name.unwrap_or_default();
            format!(r#"{{"status":"received",{name}"payload":{payload}}}"#)
        }
        Signal::TimedOut => r#"{"status":"timed_out"}"#.to_owned(),
        Signal::Waiting(wait) => {
            let wait = wait.map(|wait| wait.as_secs_f64());
            json!({ "status": "waiting", "wait": wait }).to_string()
        }
    }
}

/// Gives the reply's value, as JSON text.
pub async fn serve(job: &LeasedJob, call: Call) -> Result<String, Refusal> {
    // The others store something of the job's, and so wait for a transaction that completes it.
    let needs_no_lock = matches!(
        call,
        Call::LoadStep { .. }
            | Call::LoadCheckpoint
            | Call::Parents
            | Call::Enqueue(_)
            | Call::Isolate
    );
    if !needs_no_lock {
        job.check_not_completing().await?;
    }
    Ok(match call {
        Call::LoadStep { name } => match job.step(&name).await? {
            Some(result) => format!(r#"{{"found":true,"result":{result}}}"#),
            None => r#"{"found":false}"#.to_owned(),
        },
        Call::SaveStep { name, result } => job.save_step(&name, result.get()).await?.to_string(),
        Call::Sleep { name, duration } => {
            let left = job.sleep_step(&name, duration).await?;
            left.as_secs_f64().to_string()
        }
        Call::AwaitSignal { name, nth, timeout } => {
            signal(job.await_signal(&name, nth, timeout).await?, None)
        }
        Call::AwaitSignals {
            names,
            nth,
            timeout,
        } => {
            let (status, name) = job.await_signals(&names, nth, timeout).await?;
            signal(status, name)
        }
        Call::Jobs { name, jobs, detach } => {
            job.call_jobs(&name, jobs.get(), detach).await?.to_string()
        }
        Call::LoadCheckpoint => text(job.checkpoint().await?.as_deref()).to_owned(),
        Call::SaveCheckpoint(checkpoint) => {
            let progress = format!(r#"{{"checkpoint":{checkpoint}}}"#);
            job.save_progress(&progress).await?;
            "null".to_owned()
        }
        Call::Parents => {
            let parents = job.parents().await?.into_iter().map(|parent| {
                let (id, result) = (parent.id, text(parent.result.as_deref()));
                let (kind, state, error) = (json!(parent.kind), json!(parent.state), json!(parent.error));
                format!(r#"{{"id":{id},"kind":{kind},"state":{state},"result":{result},"error":{error}}}"#)
            });
            format!("[{}]", parents.collect::<Vec<_>>().join(","))
        }
        Call::Enqueue(jobs) => job.enqueue(jobs.get()).await?,
        Call::Isolate => {
            if !job.isolate().await? {
                let error = format!("job {} is no longer held by this lease", job.id);
                return Err(Refusal {
                    code: "stale",
                    error,
                });
            }
            job.keep_running();
            json!({ "lease": job.lease().to_string(), "schema": job.client().schema().name() })
                .to_string()
        }
    })
}
