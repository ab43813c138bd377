//! What the supervisor says. The order of keys is part of the protocol.

use std::time::Duration;

use pgrondo::worker::Stop;
use pgrondo::worker::executor::Job;
use serde::Serialize;

use crate::state::JobId;

/// Why a request has no value.
#[derive(Debug)]
pub struct Refusal {
    pub code: &'static str,
    pub error: String,
}

struct Writer<'a>(&'a mut Vec<u8>);

impl<'a> Writer<'a> {
    fn new(out: &'a mut Vec<u8>, kind: &str) -> Self {
        out.extend_from_slice(b"{\"type\":\"");
        out.extend_from_slice(kind.as_bytes());
        out.push(b'"');
        Self(out)
    }

    fn key(&mut self, key: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn put(mut self, key: &str, value: impl Serialize) -> Self {
        self.key(key);
        serde_json::to_writer(&mut *self.0, &value).expect("a number or a text");
        self
    }

    fn put_if(self, key: &str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// The JSON comes from `jsonb`, whose text never spans lines.
    fn raw(mut self, key: &str, json: Option<&str>) -> Self {
        if let Some(json) = json {
            self.key(key);
            self.0.extend_from_slice(json.as_bytes());
        }
        self
    }

    fn end(self) {
        self.0.extend_from_slice(b"}\n");
    }
}

/// What a job's frame says that depends on the pool or on the child.
pub struct Terms<'a> {
    /// What frames call the job: its id, or an alias.
    pub id: JobId,
    pub timeout: Option<Duration>,
    /// A reading of the monotonic clock. It is rounded down, which is the safe side.
    pub start_by: Option<Duration>,
    pub steps: Option<&'a str>,
    /// With the schema, for a receiver that calls the database itself.
    pub lease: Option<(i64, &'a str)>,
}

/// What follows a job's args.
pub const JOB_END: &[u8] = b"}\n";

/// A job's frame up to its args, which may be too large to copy.
pub fn job_start(out: &mut Vec<u8>, job: &Job, terms: Terms<'_>) {
    let Terms {
        id,
        timeout,
        start_by,
        steps,
        lease,
    } = terms;
    Writer::new(out, "job")
        .put("id", id)
        .put_if("job_id", (id != job.id).then_some(job.id))
        .put("kind", job.kind())
        .put("queue", &*job.claim.queue)
        .put("attempt", job.attempt)
        .put("max_attempts", job.max_attempts())
        .put_if("database", job.database())
        .put_if("key", job.key())
        .put_if("batch", job.batch())
        .put_if("timeout", timeout.map(|limit| limit.as_secs_f64()))
        .put_if("start_by", start_by.map(|time| time.as_millis() as u64))
        .put_if("lease", lease.map(|(lease, _)| lease.to_string()))
        .put_if("schema", lease.map(|(_, schema)| schema))
        .raw("meta", job.meta())
        .raw("steps", steps)
        .key("args");
}

/// A chunk's frame up to its jobs, each of which ends with a bare `}`.
pub fn chunk_start(out: &mut Vec<u8>, first: JobId) {
    Writer::new(out, "chunk").put("id", first).key("jobs");
    out.push(b'[');
}

pub const CHUNK_END: &[u8] = b"]}\n";

pub fn welcome(out: &mut Vec<u8>, jobs_per_child: usize) {
    let frame = Writer::new(out, "welcome");
    frame.put("jobs_per_child", jobs_per_child).end();
}

pub fn fork(out: &mut Vec<u8>, slot: &str, jobs_per_child: usize, pipes: &[String; 2]) {
    Writer::new(out, "fork")
        .put("slot", slot)
        .put("jobs_per_child", jobs_per_child)
        .put("stdout", &pipes[0])
        .put("stderr", &pipes[1])
        .end();
}

pub fn stop(out: &mut Vec<u8>, id: JobId, reason: Stop) {
    let reason = match reason {
        Stop::Timeout => "timeout",
        Stop::Cancel => "cancel",
        Stop::Shutdown => "shutdown",
        _ => "lost",
    };
    let frame = Writer::new(out, "stop").put("id", id);
    frame.put("reason", reason).end();
}

pub fn recall(out: &mut Vec<u8>) {
    Writer::new(out, "recall").end();
}

pub fn reply(out: &mut Vec<u8>, id: JobId, reference: i64, answer: &Result<String, Refusal>) {
    let frame = Writer::new(out, "reply")
        .put("id", id)
        .put("ref", reference);
    match answer {
        Ok(value) => frame.raw("value", Some(value)).end(),
        Err(Refusal { code, error }) => frame.put("code", code).put("error", error).end(),
    }
}
