//! The frames by which a process says what it is: the hello, and a parent's news of its children.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use pgrondo::worker::executor::Chunking;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::VERSION;
use crate::config::Span;

/// The keys that the first release ignored are read leniently, since a child that predates them
/// may use their names for anything.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Hello {
    protocol: Option<u32>,
    pub kinds: Option<Vec<String>>,
    pub concurrency: Option<usize>,
    pub ahead: Option<bool>,
    /// Unread, so that a bad one does not spoil the rest.
    pub schedules: Option<Vec<Box<RawValue>>>,
    #[serde(deserialize_with = "lenient")]
    pub subscriptions: Vec<Box<RawValue>>,
    #[serde(deserialize_with = "lenient")]
    pub app: Option<String>,
    /// What the child read from the monotonic clock, if it offers to keep latest starts.
    #[serde(deserialize_with = "lenient")]
    pub clock: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub starts: bool,
    /// Whether it can hold a job under an alias.
    #[serde(deserialize_with = "lenient")]
    pub aliases: bool,
    /// Whether it wants stored steps with each job.
    #[serde(deserialize_with = "lenient")]
    pub steps: bool,
    #[serde(deserialize_with = "chunks")]
    pub chunks: HashMap<String, Chunking>,
    #[serde(deserialize_with = "lenient")]
    pub slot: String,
    #[serde(deserialize_with = "lenient")]
    pub pid: Option<i32>,
    #[serde(deserialize_with = "lenient")]
    pub forks: bool,
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    let raw = <&RawValue>::deserialize(from)?;
    Ok(serde_json::from_str(raw.get()).unwrap_or_default())
}

fn chunks<'de, D: Deserializer<'de>>(from: D) -> Result<HashMap<String, Chunking>, D::Error> {
    #[derive(Deserialize)]
    struct Asked {
        size: usize,
        wait: Option<Span>,
    }
    let kinds: HashMap<String, Box<RawValue>> = lenient(from)?;
    let read = |(kind, raw): (String, Box<RawValue>)| {
        let (most, longest) = (Chunking::LARGEST, Chunking::LONGEST_WAIT);
        let chunking = serde_json::from_str(raw.get())
            .ok()
            .map(|asked: Asked| Chunking {
                size: asked.size,
                wait: asked.wait.map_or(Duration::ZERO, |span| span.0),
            });
        match chunking.filter(|it| (1..=most).contains(&it.size) && it.wait <= longest) {
            Some(chunking) => Ok((kind, chunking)),
            None => Err(serde::de::Error::custom(format!(
                "the chunks of {kind} need a size from 1 to {most}, and may wait up to {}",
                pgrondo::duration::format(longest)
            ))),
        }
    };
    kinds.into_iter().map(read).collect()
}

impl Hello {
    pub fn read(line: &[u8]) -> Result<Self, String> {
        let hello: Self = serde_json::from_slice(line).map_err(|cause| cause.to_string())?;
        match hello.protocol {
            Some(VERSION) => Ok(hello),
            Some(version) => Err(format!(
                "it speaks protocol {version}, and this pgrondo speaks {VERSION}"
            )),
            None => Err("it has no `protocol`".to_owned()),
        }
    }
}

#[derive(Debug)]
pub struct Fork {
    pub slot: String,
    pub news: ForkNews,
}

#[derive(Debug)]
pub enum ForkNews {
    Forked(i32),
    Exited(ExitStatus),
    Failed(String),
}

impl Fork {
    pub fn read(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Keys {
            slot: String,
            pid: Option<i32>,
            code: Option<u8>,
            signal: Option<u8>,
            error: Option<String>,
        }
        let keys: Keys = serde_json::from_slice(line).map_err(|cause| cause.to_string())?;
        let code = keys.code.map(|code| i32::from(code) << 8);
        let status = code
            .or(keys.signal.map(i32::from))
            .map(ExitStatus::from_raw);
        let news = (status.map(ForkNews::Exited))
            .or(keys.error.map(ForkNews::Failed))
            .or(keys.pid.map(ForkNews::Forked));
        Ok(Self {
            slot: keys.slot,
            news: news.ok_or("it has no `pid`, `code`, `signal` or `error`")?,
        })
    }
}
