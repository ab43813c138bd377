//! A record for the log, from a `log` frame or from a child's output.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::state::JobId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// Values stay JSON text, so that no number is rounded.
pub type Fields = BTreeMap<String, Box<RawValue>>;

/// It serialises as its entry in a feed.
#[derive(Debug, Serialize)]
pub struct Record {
    pub level: Level,
    pub message: String,
    #[serde(skip)]
    pub fields: Fields,
}

impl Record {
    pub fn new(level: Level, message: String) -> Self {
        Self {
            level,
            message,
            fields: Fields::new(),
        }
    }

    pub fn with(mut self, logger: Option<&RawValue>, fields: Option<&RawValue>) -> Self {
        let fields = fields.and_then(|raw| serde_json::from_str(raw.get()).ok());
        self.fields = fields.unwrap_or_default();
        (self.fields).extend(logger.map(|name| ("logger".to_owned(), name.to_owned())));
        self
    }

    /// Reads a line that a logging library wrote as a JSON object. Also gives the job that it names.
    pub fn from_json(line: &str) -> Option<(Self, Option<JobId>)> {
        if !line.starts_with('{') {
            return None;
        }
        let mut fields: Fields = serde_json::from_str(line).ok()?;
        let level = take(&mut fields, &["level", "levelname", "severity"], level_of);
        let message = take(&mut fields, &["message", "msg", "event"], parse);
        let job = take(&mut fields, &["job"], parse);
        let record = Self {
            level: level.unwrap_or_default(),
            message: message.unwrap_or_default(),
            fields,
        };
        Some((record, job))
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Option<T> {
    serde_json::from_str(json).ok()
}

/// Removes the first of these keys whose value can be read.
fn take<T>(fields: &mut Fields, keys: &[&str], read: fn(&str) -> Option<T>) -> Option<T> {
    let found = |key: &&str| Some((key.to_string(), read(fields.get(*key)?.get())?));
    let (key, value) = keys.iter().find_map(found)?;
    fields.remove(&key);
    Some(value)
}

/// The numbers are those of pino and bunyan.
fn level_of(json: &str) -> Option<Level> {
    Some(match json.trim_matches('"').to_ascii_lowercase().as_str() {
        "10" | "20" | "trace" | "debug" => Level::Debug,
        "30" | "info" | "notice" => Level::Info,
        "40" | "warn" | "warning" => Level::Warn,
        "50" | "60" | "error" | "critical" | "fatal" => Level::Error,
        _ => return None,
    })
}
