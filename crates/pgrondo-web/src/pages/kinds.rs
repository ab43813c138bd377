//! Which kind of job is the trouble: each one's figures, beside those of the period before.

use askama::Template;
use pgrondo::admin::{Figures, KindFigures, Period};
use pgrondo::health::Trouble;
use tokio::join;

use super::MOST_ROWS;
use super::attention::Concerns;
use crate::params::Params;
use crate::show::{Count, Markup, compact, span};
use crate::visit::{Answer, Visit};

/// Percentiles come from buckets that are a fifth apart, so a smaller change may be none.
const LEAST_CHANGE: f64 = 0.25;
/// In the share of attempts that fail.
const LEAST_POINTS: f64 = 0.5;

#[derive(Template)]
#[template(path = "kinds.html")]
struct Kinds<'a> {
    visit: &'a Visit,
    chosen: Params,
    period: Period,
    sort: &'a str,
    concerns: Concerns,
    rows: Vec<&'a KindFigures>,
    total: usize,
}

pub async fn page(visit: Visit) -> Answer {
    let (site, chosen) = (&visit.site, visit.params.only(&["name", "range", "sort"]));
    let period = chosen.get("range").map_or(Ok(Period::Hour), str::parse)?;
    let (kinds, counts) = join!(
        site.kinds(period, visit.patience()),
        site.counts(visit.patience())
    );
    let (kinds, counts) = (kinds?, counts.ok());
    let wanted = chosen.text("name").trim().to_lowercase();
    let mut rows: Vec<_> = (kinds.iter())
        .filter(|row| row.kind.to_lowercase().contains(&wanted))
        .collect();
    let sort = visit.params.get("sort").unwrap_or("failed");
    let rank = |row: &KindFigures| match sort {
        "name" => 0.0,
        "rate" => row.latest.per_minute,
        "wait" => row.latest.wait_p95.unwrap_or(0.0),
        "run" => row.latest.run_p95.unwrap_or(0.0),
        _ => row.latest.failed as f64,
    };
    rows.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let total = rows.len();
    rows.truncate(MOST_ROWS);
    let unknown = counts.iter().flat_map(|counts| &counts.unknown_kinds);
    let content = Kinds {
        visit: &visit,
        chosen,
        period,
        sort,
        concerns: Concerns::new(&visit, unknown.map(Trouble::UnknownKind)),
        rows,
        total,
    };
    let page = visit.page("kinds", "Kinds", content);
    page.counted(kinds.at).send()
}

/// An arrow, in the colour of bad or good news if a rise is either.
fn arrow(has_risen: bool, is_rise_bad: bool, text: &str, before: &str) -> Markup {
    let (sign, word) = if has_risen {
        ('↑', "up")
    } else {
        ('↓', "down")
    };
    let tone = match (is_rise_bad, has_risen) {
        (false, _) => "plain",
        (true, true) => "critical",
        (true, false) => "good",
    };
    Markup(format!(
        r#"<span class="change {tone}" title="It was {before}"><span aria-hidden="true">{sign}</span><span class="unseen">{word}</span> {text}</span>"#
    ))
}

fn growth(now: f64, before: f64, is_rise_bad: bool, was: &str) -> Markup {
    match now / before {
        ratio if !ratio.is_finite() || (ratio - 1.0).abs() < LEAST_CHANGE => Markup::default(),
        ratio @ 2.0.. => arrow(true, is_rise_bad, &format!("{}×", compact(ratio)), was),
        ratio => {
            let percent = format!("{:.0}%", (ratio - 1.0).abs() * 100.0);
            arrow(ratio > 1.0, is_rise_bad, &percent, was)
        }
    }
}

/// Two digits are all that a bucket vouches for.
fn time(seconds: f64) -> String {
    span(format!("{seconds:.1e}").parse().unwrap_or(seconds))
}

fn percent(share: f64) -> String {
    format!("{}%", compact(share * 100.0))
}

impl Kinds<'_> {
    fn link(&self, name: &str, value: &str) -> String {
        let query = self.chosen.with(name, value).query();
        format!("{}/kinds{query}", self.visit.base())
    }

    fn heading(&self, sort: &str, label: &str) -> Markup {
        let current = if self.sort == sort {
            " aria-current"
        } else {
            ""
        };
        let link = crate::show::Text::exact(self.link("sort", sort).as_str());
        Markup(format!(r#"<a href="{link}"{current}>{label}</a>"#))
    }

    fn rate(&self, row: &KindFigures) -> String {
        format!("{}/min", compact(row.latest.per_minute))
    }

    fn rate_change(&self, row: &KindFigures) -> Markup {
        let (now, before) = (row.latest.per_minute, row.previous.per_minute);
        growth(now, before, false, &format!("{}/min", compact(before)))
    }

    fn failed(&self, row: &KindFigures) -> String {
        percent(row.latest.failure_share().unwrap_or(0.0))
    }

    fn failed_change(&self, row: &KindFigures) -> Markup {
        match (row.latest.failure_share(), row.previous.failure_share()) {
            (Some(now), Some(before)) if (now - before).abs() * 100.0 >= LEAST_POINTS => {
                let was = percent(before);
                arrow(now > before, true, &format!("from {was}"), &was)
            }
            _ => Markup::default(),
        }
    }

    /// For the wait and for the run: the label, the 95th percentile, its change, and the others.
    fn times(&self, row: &KindFigures) -> [(&str, String, Markup, String); 2] {
        let of = |label, pick: fn(&Figures) -> [Option<f64>; 3]| {
            let [Some(p50), Some(p95), Some(p99)] = pick(&row.latest) else {
                return (label, "–".to_owned(), Markup::default(), String::new());
            };
            let change = pick(&row.previous)[1].map(|was| growth(p95, was, true, &time(was)));
            let others = format!("p50 {} · p99 {}", time(p50), time(p99));
            (label, time(p95), change.unwrap_or_default(), others)
        };
        [
            of("Wait p95", |it| [it.wait_p50, it.wait_p95, it.wait_p99]),
            of("Run p95", |it| [it.run_p50, it.run_p95, it.run_p99]),
        ]
    }
}
