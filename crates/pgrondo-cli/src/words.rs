//! Numbers, sizes and times as people read them.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// `12,345`
pub fn count(number: impl TryInto<u64>) -> String {
    HumanCount(number.try_into().unwrap_or(0)).to_string()
}

/// `1 job`, `2,000 jobs`
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        number => format!("{} {noun}s", count(number)),
    }
}

pub fn bytes(size: impl TryInto<u64>) -> String {
    DecimalBytes(size.try_into().unwrap_or(0)).to_string()
}

/// Keeps the two largest units: `1h5m`, not `1h5m12s340ms`.
pub fn roughly(time: Duration) -> String {
    let millis = time.as_millis() as u64;
    let step = match time.as_secs() {
        0 => 1,
        1..3_600 => 1_000,
        3_600..86_400 => 60_000,
        _ => 3_600_000,
    };
    pgrondo::duration::format(Duration::from_millis(millis - millis % step))
}

/// `5m ago`, `in 2h`
pub fn from_now(time: Timestamp) -> String {
    let past = Timestamp::now().duration_since(time);
    match (past.as_secs(), roughly(past.unsigned_abs())) {
        (0, _) => "now".to_owned(),
        (1.., span) => format!("{span} ago"),
        (_, span) => format!("in {span}"),
    }
}

/// `2026-03-01 14:05:00 CET (5m ago)`
pub fn moment(time: Timestamp) -> String {
    let local = time.to_zoned_datetime(TimeZone::system());
    format!("{} ({})", local.strftime("%F %T %Z"), from_now(time))
}

pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The start of a text, for a table's cell.
pub fn cut(text: &str, length: usize) -> Cow<'_, str> {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// A user's text as one word of a command that they may paste into a shell.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''")).into()
}

/// The start of an error's telling line, for a table's cell.
pub fn headline(error: Option<&str>, length: usize) -> String {
    let line = pgrondo::health::telling_line(error.unwrap_or_default());
    cut(line, length).into()
}

/// What came of pausing or resuming something.
pub fn switched(what: &str, name: &str, paused: bool, changed: bool) -> String {
    match (paused, changed) {
        (true, true) => format!("Paused the {what} {name:?}."),
        (true, false) => format!("The {what} {name:?} was paused already."),
        (false, true) => format!("Resumed the {what} {name:?}."),
        (false, false) => format!("The {what} {name:?} was not paused."),
    }
}

/// The known name that a misspelt one most likely stands for.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|known| (strsim::damerau_levenshtein(name, known), known));
    distances
        .min()
        .filter(|(distance, _)| *distance <= 1 + name.len() / 4)
        .map(|(_, known)| known)
}

/// The record of this name, or an error that suggests the nearest.
pub fn find<T>(
    what: &str,
    name: &str,
    mut records: Vec<T>,
    name_of: impl Fn(&T) -> &str,
) -> anyhow::Result<T> {
    if let Some(index) = records.iter().position(|record| name_of(record) == name) {
        return Ok(records.swap_remove(index));
    }
    let hint = nearest(name, records.iter().map(name_of))
        .map(|name| format!("\nhint: did you mean {name:?}?"));
    anyhow::bail!("there is no {what} {name:?}{}", or_blank(hint))
}

/// What came of removing a schedule or a subscription, which an app may declare.
pub fn removed(what: &str, name: &str, app: Option<&str>) -> String {
    let warning = app.map(|app| {
        format!(" It comes back if a worker of the app {app:?} starts and still declares it.")
    });
    format!("Removed the {what} {name:?}.{}", or_blank(warning))
}
