//! What a child says.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use pgrondo::worker::executor::Outcome;
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::hello::{Fork, Hello};
use super::record::{Level, Record};
use crate::config::Span;
use crate::state::JobId;

const OUTCOMES: [&str; 7] = [
    "completed",
    "failed",
    "snoozed",
    "waiting",
    "unknown_kind",
    "released",
    "stopped",
];
const QUOTED_BYTES: usize = 200;

#[derive(Debug)]
pub enum Frame {
    Hello(Box<Hello>),
    Retire,
    Fork(Fork),
    Started {
        id: JobId,
    },
    Emit {
        id: JobId,
        value: String,
    },
    Outcome {
        id: JobId,
        outcome: Outcome,
    },
    /// A request that could not be read holds the reason in place of its call.
    Request {
        id: JobId,
        reference: i64,
        call: Result<Call, String>,
    },
    Progress {
        id: JobId,
        fraction: Option<f64>,
        message: Option<String>,
    },
    Log {
        id: Option<JobId>,
        record: Record,
        /// Whether it goes to the job's feed too.
        feed: bool,
    },
    Garbage(String),
}

#[derive(Debug)]
pub enum Call {
    LoadStep {
        name: String,
    },
    SaveStep {
        name: String,
        result: Box<RawValue>,
    },
    Sleep {
        name: String,
        duration: Duration,
    },
    AwaitSignal {
        name: String,
        nth: i32,
        timeout: Option<Duration>,
    },
    AwaitSignals {
        names: Vec<String>,
        nth: i32,
        timeout: Option<Duration>,
    },
    Jobs {
        name: String,
        jobs: Box<RawValue>,
        detach: bool,
    },
    LoadCheckpoint,
    SaveCheckpoint(Box<RawValue>),
    Parents,
    Enqueue(Box<RawValue>),
    Isolate,
}

/// The keys of every type of frame.
#[derive(Deserialize)]
struct Keys<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    id: Option<JobId>,
    #[serde(rename = "ref")]
    reference: Option<i64>,
    #[serde(default, deserialize_with = "even_null")]
    result: Option<Box<RawValue>>,
    error: Option<Lossy>,
    delay: Option<Span>,
    fatal: Option<bool>,
    name: Option<String>,
    duration: Option<Span>,
    nth: Option<i32>,
    timeout: Option<Span>,
    checkpoint: Option<Box<RawValue>>,
    jobs: Option<Box<RawValue>>,
    fraction: Option<f64>,
    message: Option<Lossy>,
    level: Option<Level>,
    // A child that predates these keys may use their names for anything, as they were ignored. So
    // each is read only in a frame that has a use for it.
    #[serde(borrow)]
    signal: Option<&'a RawValue>,
    #[serde(borrow)]
    signals: Option<&'a RawValue>,
    #[serde(borrow)]
    calls: Option<&'a RawValue>,
    #[serde(borrow)]
    scope: Option<&'a RawValue>,
    #[serde(borrow)]
    names: Option<&'a RawValue>,
    #[serde(borrow)]
    detach: Option<&'a RawValue>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    feed: Option<&'a RawValue>,
    #[serde(borrow)]
    fields: Option<&'a RawValue>,
    #[serde(borrow)]
    logger: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// A text that is worth having even with a lone surrogate or a stray byte in it.
struct Lossy(String);

impl<'de> Deserialize<'de> for Lossy {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Lossy {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

pub fn frame(line: &[u8]) -> Frame {
    strict_frame(line).unwrap_or_else(|problem| salvage(line, &problem))
}

/// The error says what is wrong, and may quote a value in full.
pub fn strict_frame(line: &[u8]) -> Result<Frame, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err("it is not a JSON object".to_owned());
    }
    serde_json::from_slice::<Keys<'_>>(line)
        .map_err(|cause| cause.to_string())
        .and_then(|keys| keys.into_frame(line))
}

fn need<T>(value: Option<T>, key: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("it has no `{key}`"))
}

fn read<T: DeserializeOwned>(raw: Option<&RawValue>, key: &str) -> Result<Option<T>, String> {
    let value = raw.map(|raw| serde_json::from_str(raw.get())).transpose();
    value.map_err(|cause| format!("its `{key}` is wrong: {cause}"))
}

impl Keys<'_> {
    fn into_frame(self, line: &[u8]) -> Result<Frame, String> {
        Ok(match &*self.kind {
            kind if OUTCOMES.contains(&kind) => Frame::Outcome {
                id: need(self.id, "id")?,
                outcome: self.into_outcome()?,
            },
            "hello" => Frame::Hello(Box::new(Hello::read(line)?)),
            "retire" => Frame::Retire,
            "forked" | "exited" => Frame::Fork(Fork::read(line)?),
            "started" => Frame::Started {
                id: need(self.id, "id")?,
            },
            "emit" => Frame::Emit {
                id: need(self.id, "id")?,
                value: self.value.map_or("null", RawValue::get).to_owned(),
            },
            "progress" => Frame::Progress {
                id: need(self.id, "id")?,
                fraction: self.fraction,
                message: self.message.map(|text| text.0),
            },
            "log" => Frame::Log {
                id: self.id,
                feed: read(self.feed, "feed") != Ok(Some(false)),
                record: Record::new(
                    self.level.unwrap_or_default(),
                    need(self.message, "message")?.0,
                )
                .with(self.logger, self.fields),
            },
            _ => {
                let (id, reference) = (self.id, self.reference);
                Frame::Request {
                    call: Ok(self.into_call()?),
                    id: need(id, "id")?,
                    reference: need(reference, "ref")?,
                }
            }
        })
    }

    fn into_outcome(self) -> Result<Outcome, String> {
        let delay = self.delay.map(|span| span.0);
        Ok(match &*self.kind {
            "completed" => Outcome::Completed {
                result: self.result,
            },
            "snoozed" => Outcome::Snoozed {
                delay: need(delay, "delay")?,
                scope: read(self.scope, "scope")?,
            },
            "waiting" => {
                let mut signals: Vec<String> = read(self.signals, "signals")?.unwrap_or_default();
                signals.extend(read(self.signal, "signal")?);
                let calls: Vec<String> = read(self.calls, "calls")?.unwrap_or_default();
                if signals.is_empty() && calls.is_empty() && delay.is_none() {
                    return Err("it has no `signal`, `signals`, `calls` or `delay`".to_owned());
                }
                Outcome::Waiting {
                    signals,
                    calls,
                    delay,
                }
            }
            "unknown_kind" => Outcome::UnknownKind { delay },
            "released" => Outcome::Released,
            failed_or_stopped => Outcome::Failed {
                error: (self.error).map_or_else(|| format!("the job {failed_or_stopped}"), |e| e.0),
                delay,
                fatal: self.fatal.unwrap_or(false),
            },
        })
    }

    fn into_call(self) -> Result<Call, String> {
        let name = need(self.name, "name");
        let or_null = |value: Option<_>| value.unwrap_or_else(|| RawValue::NULL.to_owned());
        Ok(match &*self.kind {
            "load_step" => Call::LoadStep { name: name? },
            "save_step" => Call::SaveStep {
                name: name?,
                result: or_null(self.result),
            },
            "sleep" => Call::Sleep {
                name: name?,
                duration: need(self.duration, "duration")?.0,
            },
            "await_signal" => Call::AwaitSignal {
                name: name?,
                nth: self.nth.unwrap_or(1),
                timeout: self.timeout.map(|span| span.0),
            },
            "await_signals" => Call::AwaitSignals {
                names: need(read(self.names, "names")?, "names")?,
                nth: self.nth.unwrap_or(1),
                timeout: self.timeout.map(|span| span.0),
            },
            "call" => Call::Jobs {
                name: name?,
                jobs: need(self.jobs, "jobs")?,
                detach: read(self.detach, "detach")?.unwrap_or(false),
            },
            "load_checkpoint" => Call::LoadCheckpoint,
            "save_checkpoint" => Call::SaveCheckpoint(or_null(self.checkpoint)),
            "parents" => Call::Parents,
            "enqueue" => Call::Enqueue(need(self.jobs, "jobs")?),
            "isolate" => Call::Isolate,
            _ => return Err("its `type` is unknown".to_owned()),
        })
    }
}

/// As much of a bad frame as can be read before the trouble.
#[derive(Default)]
struct Head {
    kind: String,
    id: Option<JobId>,
    reference: Option<i64>,
}

impl<'de> Visitor<'de> for &mut Head {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a frame")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "type" => self.kind = map.next_value()?,
                "id" => self.id = map.next_value()?,
                "ref" => self.reference = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Lays a bad frame at the door of the job that it names, so that the child can go on.
pub fn salvage(line: &[u8], problem: &str) -> Frame {
    let mut head = Head::default();
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(&mut head);
    let start = String::from_utf8_lossy(&line[..line.len().min(QUOTED_BYTES)]);
    let more = if line.len() > QUOTED_BYTES { "…" } else { "" };
    let problem = start_of(problem);
    let complaint = format!("a bad frame ({problem}): {start}{more}");
    match (head.kind.as_str(), head.id, head.reference) {
        (kind, Some(id), _) if OUTCOMES.contains(&kind) => Frame::Outcome {
            id,
            outcome: Outcome::Failed {
                error: format!("the child answered with {complaint}"),
                delay: None,
                fatal: false,
            },
        },
        // A follower of the feed learns that a value is missing.
        (kind @ ("log" | "progress" | "emit"), id, _) => Frame::Log {
            id,
            record: Record::new(Level::Warn, format!("ignored {complaint}")),
            feed: kind == "emit",
        },
        (_, Some(id), Some(reference)) => Frame::Request {
            id,
            reference,
            call: Err(complaint),
        },
        _ => Frame::Garbage(complaint),
    }
}

/// serde quotes the offending value in full.
fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES)]
}
