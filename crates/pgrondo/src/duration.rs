//! Durations as people write them: `250ms`, `90s`, `1h30m`, `2 days`, or a bare number of seconds.

use std::fmt::Write;
use std::time::Duration;

use crate::error::{Error, Result};

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;

/// A hundred years, as in the SQL functions.
const LONGEST: u128 = 36_525 * DAY;

/// Each unit's length in nanoseconds and its names, of which the first is the one that we print.
const UNITS: &[(u128, &[&str])] = &[
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (
        1_000_000,
        &["ms", "msec", "msecs", "millisecond", "milliseconds"],
    ),
    (1_000, &["us"]),
    (1, &["ns"]),
];

/// Reads a duration. A day is 24 hours; months and years have no fixed length and are refused.
///
/// ```
/// assert_eq!(pgrondo::duration::parse("1h30m")?.as_secs(), 5400);
/// assert_eq!(pgrondo::duration::parse("0.25")?.as_millis(), 250);
/// # Ok::<(), pgrondo::Error>(())
/// ```
pub fn parse(text: &str) -> Result<Duration> {
    let nanoseconds = add_terms(&text.trim().to_lowercase()).map_err(|fault| {
        let shown: String = text.chars().take(60).collect();
        Error::invalid(format!(
            "{shown:?} is not a duration: {fault}; write a number of seconds, or a text such as \
             250ms, 90s, 1h30m or \"2 days\""
        ))
    })?;
    Ok(Duration::new(
        (nanoseconds / SECOND) as u64,
        (nanoseconds % SECOND) as u32,
    ))
}

fn add_terms(text: &str) -> Result<u128, &'static str> {
    if text.starts_with('-') {
        return Err("it is negative");
    }
    let mut total = 0;
    let mut rest = text;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (name, after) = split_while(after.trim_start(), char::is_alphabetic);
        let unit = match UNITS.iter().find(|(_, names)| names.contains(&name)) {
            _ if number.is_empty() => return Err("a number is missing"),
            Some((length, _)) => *length,
            None if number == text => SECOND,
            None if name.is_empty() => return Err("a unit is missing"),
            None => return Err("the units are ms, s, m, h, d and w"),
        };
        total += scale(number, unit)?;
        if total > LONGEST {
            return Err("it is longer than 100 years");
        }
        rest = after.trim_start_matches([' ', ',']);
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// Multiplies in integers, so that `0.1s` is exact.
fn scale(number: &str, unit: u128) -> Result<u128, &'static str> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if number.ends_with('.') || fraction.contains('.') {
        return Err("a number is malformed");
    }
    let digits = |text: &str| {
        text.bytes()
            .map(|digit| u128::from(digit - b'0'))
            .collect::<Vec<_>>()
    };
    let whole = digits(whole)
        .iter()
        .fold(0, |sum, digit| (sum * 10 + digit).min(LONGEST + 1));
    let fraction = digits(fraction)
        .iter()
        .rev()
        .fold(0, |sum, digit| (sum + digit * unit) / 10);
    Ok(whole.saturating_mul(unit).min(LONGEST + 1) + fraction)
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// Writes a duration exactly, in a form that [`parse`] reads.
///
/// ```
/// assert_eq!(pgrondo::duration::format(std::time::Duration::from_secs(5400)), "1h30m");
/// ```
pub fn format(duration: Duration) -> String {
    let mut rest = duration.as_nanos();
    let mut text = String::new();
    // People count long times in days, so weeks are left out.
    for (length, names) in &UNITS[1..] {
        if rest >= *length {
            let _ = write!(text, "{}{}", rest / length, names[0]);
            rest %= length;
        }
    }
    if text.is_empty() {
        "0s".to_owned()
    } else {
        text
    }
}
