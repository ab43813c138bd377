//! A line chart over time. Only the line is SVG: the labels are HTML, so they do not stretch with it.

use std::fmt::Write;

use askama::Template;
use jiff::Timestamp;

use super::show::{compact, span};

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

#[derive(Clone, Copy)]
pub enum Unit {
    Jobs,
    PerSecond,
    Seconds,
}

/// The stretch of time that a chart covers.
#[derive(Clone, Copy)]
pub struct Window {
    pub end: Timestamp,
    pub seconds: f64,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    /// Also the class that gives it its colour.
    name: &'static str,
    caption: &'static str,
    latest: Option<String>,
    peak: String,
    up: [String; 3],
    along: [String; 3],
    line: String,
    area: String,
    tip: String,
    points: String,
}

impl Chart {
    /// `values` are in order of time. The line breaks at each `None`.
    pub fn new(
        name: &'static str,
        caption: &'static str,
        unit: Unit,
        window: Window,
        values: impl IntoIterator<Item = (Timestamp, Option<f64>)>,
    ) -> Self {
        let across = |at| 1.0 - window.end.duration_since(at).as_secs_f64() / window.seconds;
        let values: Vec<_> = values
            .into_iter()
            .filter(|(at, _)| across(*at) >= 0.0)
            .collect();
        let peak = values
            .iter()
            .filter_map(|(_, value)| *value)
            .fold(0.0, f64::max);
        let top = unit.ceiling(peak);
        let clock = if window.seconds > 1800.0 {
            "%H:%M"
        } else {
            "%H:%M:%S"
        };
        let (mut line, mut area, mut points) = (String::new(), String::new(), Vec::new());
        let mut tip = String::new();
        for run in values.split(|(_, value)| value.is_none()) {
            let mut corners = Vec::new();
            for (at, value) in run.iter().filter_map(|(at, value)| Some((*at, (*value)?))) {
                let x = across(at).min(1.0);
                corners.push((x * WIDTH, HEIGHT * (1.0 - value / top)));
                points.push(format!(
                    "{x:.3}|{} at {} UTC",
                    unit.write(value),
                    at.strftime(clock)
                ));
            }
            if let (Some((left, _)), Some((right, y))) = (corners.first(), corners.last()) {
                let path: String = corners
                    .iter()
                    .map(|(x, y)| format!(" {x:.1},{y:.1}"))
                    .collect();
                tip = format!("M{right:.1},{y:.1}h0");
                // `h0` makes a dot of a lone value.
                let _ = write!(line, "M{path}h0");
                let _ = write!(area, "M{left:.1},{HEIGHT}{path} {right:.1},{HEIGHT}Z");
            }
        }
        let ago = |share: f64| format!("{} ago", span(window.seconds * share));
        Self {
            name,
            caption,
            latest: values
                .iter()
                .rev()
                .find_map(|(_, value)| Some(unit.write((*value)?))),
            peak: unit.write(peak),
            up: [unit.write(top), unit.write(top / 2.0), "0".to_owned()],
            along: [ago(1.0), ago(0.5), "now".to_owned()],
            line,
            area,
            tip,
            points: points.join(";"),
        }
    }
}

impl Unit {
    fn write(self, value: f64) -> String {
        match self {
            Self::Jobs => compact(value.round()),
            Self::PerSecond => format!("{}/s", compact(value)),
            Self::Seconds => span(value),
        }
    }

    /// A round number, not under `peak`, whose half is round too.
    fn ceiling(self, peak: f64) -> f64 {
        let (least, base) = match (self, peak) {
            (Self::Jobs, _) => (2.0, 1.0),
            (_, ..=0.0) => (1.0, 1.0),
            (Self::Seconds, 86_400.0..) => (1.0, 86_400.0),
            (Self::Seconds, 3600.0..) => (1.0, 3600.0),
            (Self::Seconds, 60.0..) => (1.0, 60.0),
            (Self::Seconds, _) => (0.002, 1.0),
            (Self::PerSecond, _) => (0.02, 1.0),
        };
        let peak = f64::max(peak / base, least);
        let decade = 10_f64.powf(peak.log10().floor());
        let step = [1.0, 2.0, 4.0, 6.0, 8.0]
            .into_iter()
            .find(|step| step * decade >= peak);
        step.unwrap_or(10.0) * decade * base
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_to_scale_and_breaks_where_nothing_is_known() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let window = Window {
            end: at(100),
            seconds: 60.0,
        };
        let values = [
            (10, Some(99.0)),
            (40, Some(0.0)),
            (70, Some(20.0)),
            (80, None),
            (100, Some(35.0)),
        ];
        let chart = Chart::new(
            "backlog",
            "",
            Unit::Jobs,
            window,
            values.map(|(t, v)| (at(t), v)),
        );
        assert_eq!(chart.up, ["40", "20", "0"]);
        assert_eq!(chart.line, "M 0.0,100.0 300.0,50.0h0M 600.0,12.5h0");
        assert_eq!(chart.latest.as_deref(), Some("35"));
    }
}
