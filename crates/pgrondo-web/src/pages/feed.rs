//! The end of a job's feed, as lines.

use jiff::Timestamp;
use pgrondo::FeedEntry;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::show::Text;

pub const MOST_LINES: i64 = 100;
const LONGEST_LINE: usize = 4000;

pub struct Line {
    pub seq: i64,
    pub at: Timestamp,
    /// A log line's level, or else the entry's type.
    pub label: String,
    pub tone: &'static str,
    pub text: String,
}

#[derive(Deserialize)]
struct Logged {
    level: String,
    message: String,
    fields: Option<Box<RawValue>>,
}

impl Line {
    pub fn new(entry: &FeedEntry) -> Self {
        let logged = entry.value::<Logged>().ok();
        let (label, text) = match logged.filter(|_| entry.kind == "log") {
            Some(Logged {
                level,
                message,
                fields,
            }) => {
                let fields = fields.map(|fields| format!(" {fields}"));
                (level.to_lowercase(), message + &fields.unwrap_or_default())
            }
            None => (
                entry.kind.clone(),
                (entry.value::<String>()).unwrap_or_else(|_| entry.value.get().to_owned()),
            ),
        };
        Self {
            seq: entry.seq,
            at: entry.at,
            tone: match label.as_str() {
                "emit" => "ready",
                "warn" | "warning" | "omitted" | "truncated" => "warning",
                "error" | "critical" | "fatal" | "output" => "critical",
                _ => "plain",
            },
            label: label.cut(12),
            text: text.cut(LONGEST_LINE),
        }
    }
}
