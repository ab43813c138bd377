//! Numbers, times and text as the pages write them. They are traits because templates call methods
//! on values and references alike.

use std::fmt::{self, Display};

use askama::filters::{Escaper, Html, HtmlSafe};
use indicatif::{DecimalBytes, HumanCount};
use jiff::Timestamp;

pub trait Count {
    /// `1,234,567`
    fn grouped(&self) -> String;
    /// `1 job`, `2 jobs`
    fn of(&self, noun: &str) -> String;
    /// `1.2M`
    fn compact(&self) -> String;
    /// `1.50 GB`
    fn bytes(&self) -> String;
}

impl<N: Copy + TryInto<u64>> Count for N {
    fn grouped(&self) -> String {
        HumanCount(unsigned(*self)).to_string()
    }

    fn of(&self, noun: &str) -> String {
        let plural = if unsigned(*self) == 1 { "" } else { "s" };
        format!("{} {noun}{plural}", self.grouped())
    }

    fn compact(&self) -> String {
        compact(unsigned(*self) as f64)
    }

    fn bytes(&self) -> String {
        DecimalBytes(unsigned(*self)).to_string()
    }
}

fn unsigned(number: impl TryInto<u64>) -> u64 {
    number.try_into().unwrap_or(0)
}

pub fn compact(mut number: f64) -> String {
    const UNITS: [&str; 4] = ["", "k", "M", "B"];
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < UNITS.len() {
        number /= 1000.0;
        unit += 1;
    }
    let decimals = match number {
        100.0.. => 0,
        0.995.. => 1,
        0.01.. => 2,
        _ => 3,
    };
    let rounded: f64 = format!("{number:.decimals$}").parse().unwrap_or(number);
    format!("{rounded}{}", UNITS[unit])
}

/// A length of time in at most two units: `250ms`, `4.2s`, `3m 20s`, `2d 5h`.
pub fn span(seconds: f64) -> String {
    let (large, small, size, parts) = match seconds {
        ..=0.0 => return "0s".to_owned(),
        ..0.9995 => return format!("{}ms", compact((seconds * 1e4).round() / 10.0)),
        ..9.95 => return format!("{}s", compact(seconds)),
        ..59.5 => return format!("{seconds:.0}s"),
        ..3599.5 => ("m", "s", 1, 60),
        ..86_399.5 => ("h", "m", 60, 60),
        _ => ("d", "h", 3600, 24),
    };
    let count = seconds.round() as u64 / size;
    match (count / parts, count % parts) {
        (first, 0) => format!("{first}{large}"),
        (first, rest) => format!("{first}{large} {rest}{small}"),
    }
}

pub trait Moment {
    /// Seconds since then; negative for the future.
    fn age(&self) -> f64;
    /// A `<time>` that says how long ago or ahead it is, with the instant as its tooltip.
    fn relative(&self) -> Markup;
    /// `2026-03-01 12:00:00 UTC`
    fn utc(&self) -> String;
}

impl Moment for Timestamp {
    fn age(&self) -> f64 {
        Timestamp::now().duration_since(*self).as_secs_f64()
    }

    fn relative(&self) -> Markup {
        let age = self.age();
        // Two units, of which the smaller is dropped where it would only flicker.
        let step = match age.abs() {
            ..600.0 => 1.0,
            _ => 60.0,
        };
        let rough = span((age.abs() / step).round() * step);
        let words = match age {
            1.0.. => format!("{rough} ago"),
            ..-1.0 => format!("in {rough}"),
            _ => "now".to_owned(),
        };
        Markup(format!(
            r#"<time datetime="{self}" title="{}">{words}</time>"#,
            self.utc()
        ))
    }

    fn utc(&self) -> String {
        self.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
    }
}

pub trait Text {
    /// Escaped so that a browser reads back every character, carriage returns included.
    fn exact(&self) -> Markup;
    /// Its first characters, and an ellipsis if there are more.
    fn cut(&self, characters: usize) -> String;
    /// With a capital and a full stop.
    fn sentence(&self) -> String;
}

impl Text for str {
    fn exact(&self) -> Markup {
        let mut escaped = String::new();
        Html.write_escaped_str(&mut escaped, self)
            .expect("a string takes any text");
        Markup(escaped.replace('\r', "&#13;"))
    }

    fn cut(&self, characters: usize) -> String {
        match self.char_indices().nth(characters) {
            Some((end, _)) => format!("{}…", &self[..end]),
            None => self.to_owned(),
        }
    }

    fn sentence(&self) -> String {
        let mut rest = self.chars();
        let first: String = rest
            .next()
            .into_iter()
            .flat_map(char::to_uppercase)
            .collect();
        let stop = if self.ends_with(['.', '?']) { "" } else { "." };
        format!("{first}{}{stop}", rest.as_str())
    }
}

pub trait OrBlank {
    fn or_blank(&self) -> String;
}

impl<T: Display> OrBlank for Option<T> {
    fn or_blank(&self) -> String {
        self.as_ref().map(T::to_string).unwrap_or_default()
    }
}

/// HTML in which all text is already escaped.
#[derive(Clone, Default)]
pub struct Markup(pub String);

impl HtmlSafe for Markup {}

impl Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_shortened_to_about_three_digits() {
        assert_eq!(
            [0.0, 0.017, 12.34, 999.7, 1.25e9].map(compact),
            ["0", "0.02", "12.3", "1k", "1.2B"]
        );
    }

    #[test]
    fn a_span_never_rounds_up_to_sixty() {
        let spans = [0.25, 0.9999, 59.7, 200.0, 3599.9, 190_800.0].map(span);
        assert_eq!(spans, ["250ms", "1s", "1m", "3m 20s", "1h", "2d 5h"]);
    }
}
