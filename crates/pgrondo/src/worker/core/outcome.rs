//! How an attempt ended, in the form that `finish` takes.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

/// The database keeps no more of an error than this many characters.
const LONGEST_ERROR: usize = 65_536;

/// What [backs off](crate::Failure::back_off) together with a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The jobs of its key, in its queue.
    Key,
    /// Its whole queue.
    Queue,
}

/// Each is described in `docs/reference/sql-workers.md`.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// The job is done.
    Completed { result: Option<Box<RawValue>> },
    /// The attempt is spent.
    Failed {
        error: String,
        delay: Option<Duration>,
        fatal: bool,
    },
    /// Run it again later, at no cost.
    Snoozed {
        delay: Duration,
        scope: Option<Scope>,
    },
    /// Run it again now, at no cost.
    Released,
    /// Leave it for a worker that knows its kind.
    UnknownKind { delay: Option<Duration> },
    /// Its process died. That spends the attempt only if no other job ran in it.
    Crashed { error: String, only_job: bool },
    /// End it.
    Cancelled { error: String },
    /// Park it until one of the signals comes, or the children of one of the calls have ended.
    Waiting {
        signals: Vec<String>,
        calls: Vec<String>,
        delay: Option<Duration>,
    },
}

impl Outcome {
    pub const NAMES: [&str; 8] = [
        "completed",
        "failed",
        "snoozed",
        "released",
        "unknown_kind",
        "crashed",
        "cancelled",
        "waiting",
    ];

    /// An ordinary failure, which is retried after the job's back-off.
    pub fn failed(error: impl Into<String>) -> Self {
        Self::Failed {
            error: error.into(),
            delay: None,
            fatal: false,
        }
    }

    /// Its place in [`Self::NAMES`].
    pub fn index(&self) -> usize {
        match self {
            Self::Completed { .. } => 0,
            Self::Failed { .. } => 1,
            Self::Snoozed { .. } => 2,
            Self::Released => 3,
            Self::UnknownKind { .. } => 4,
            Self::Crashed { .. } => 5,
            Self::Cancelled { .. } => 6,
            Self::Waiting { .. } => 7,
        }
    }

    /// `None` stands for a plain success, which the database finishes fastest.
    pub fn encode(self) -> Option<Encoded> {
        let text = |error: String| clean_text(&error, LONGEST_ERROR);
        let name = Self::NAMES[self.index()];
        let (mut object, delay) = match self {
            Self::Completed { result } => {
                let result = result.filter(|result| result.get() != "null")?;
                return Some(Encoded::Result(match clean_json(result.get()) {
                    Cow::Owned(cleaned) => cleaned.into(),
                    Cow::Borrowed(_) => result.into(),
                }));
            }
            Self::Released => return Some(Encoded::Whole(r#"{"outcome":"released"}"#.into())),
            Self::Failed {
                error,
                delay,
                fatal,
            } => (json!({"error": text(error), "fatal": fatal}), delay),
            Self::Snoozed { delay, scope: None } => (json!({}), Some(delay)),
            Self::Snoozed { delay, scope } => (json!({"scope": scope}), Some(delay)),
            Self::UnknownKind { delay } => (json!({}), delay),
            Self::Crashed { error, only_job } => {
                (json!({"error": text(error), "alone": only_job}), None)
            }
            Self::Cancelled { error } => (json!({"error": text(error)}), None),
            Self::Waiting {
                signals,
                calls,
                delay,
            } => {
                let mut object = json!({});
                for (key, names) in [("signals", signals), ("calls", calls)] {
                    if !names.is_empty() {
                        object[key] = names.into_iter().map(text).collect();
                    }
                }
                // One signal alone has a key of its own.
                if let Some([signal]) = object
                    .get("signals")
                    .and_then(|names| Some(&names.as_array()?[..]))
                    && object.get("calls").is_none()
                {
                    object = json!({"signal": signal});
                }
                (object, delay)
            }
        };
        object["outcome"] = name.into();
        if let Some(delay) = delay {
            object["delay"] = delay.as_secs_f64().into();
        }
        Some(Encoded::Whole(object.to_string().into()))
    }
}

/// An outcome as JSON text. A result may be large, so it is not copied into its object.
#[derive(Debug)]
pub enum Encoded {
    Result(Box<str>),
    Whole(Box<str>),
}

impl Encoded {
    pub fn pieces(&self) -> [&str; 3] {
        match self {
            Self::Result(result) => [r#"{"outcome":"completed","result":"#, result, "}"],
            Self::Whole(json) => [json, "", ""],
        }
    }

    pub fn bytes(&self) -> usize {
        self.pieces().iter().map(|piece| piece.len()).sum()
    }
}

/// Cuts a text, and replaces NUL, which PostgreSQL cannot store.
pub fn clean_text(text: &str, most_chars: usize) -> String {
    let clean = |c| {
        if c == '\0' {
            char::REPLACEMENT_CHARACTER
        } else {
            c
        }
    };
    text.chars().take(most_chars).map(clean).collect()
}

/// Replaces NUL in JSON text, and leaves all else as it is.
pub fn clean_json(json: &str) -> Cow<'_, str> {
    const NUL: &str = r"\u0000";
    if !json.contains(NUL) {
        return Cow::Borrowed(json);
    }
    // Splitting at escaped backslashes leaves only those backslashes that begin an escape.
    let pieces: Vec<_> = json
        .split(r"\\")
        .map(|piece| piece.replace(NUL, r"\ufffd"))
        .collect();
    Cow::Owned(pieces.join(r"\\"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_json_replaces_nul_and_spares_text_that_looks_like_it() {
        for text in ["a\0b", r"a\u0000b", "\\\0", "\\\\u0000\0\0", "\\\\\0\\"] {
            let json = serde_json::to_string(text).unwrap();
            let cleaned: String = serde_json::from_str(&clean_json(&json)).unwrap();
            assert_eq!(cleaned, text.replace('\0', "\u{fffd}"));
        }
    }
}
