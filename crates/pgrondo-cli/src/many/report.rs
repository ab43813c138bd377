//! The results of one command in several databases: totals first, then by database, then failures.

use anyhow::{Result, anyhow};
use pgrondo::many::{Outcome, Report, Sum};
use serde_json::json;
use serde_json::value::RawValue;

use super::scope::{Printed, Transcript};
use crate::exit::{is_wrong_call, wrong_call};
use crate::{output, words};

pub struct Ended {
    pub database: String,
    pub outcome: Result<()>,
    /// What is yet to be printed.
    printed: Vec<Printed>,
    facts: Option<Box<RawValue>>,
}

impl Ended {
    pub fn new(database: &str, outcome: Result<()>, transcript: Transcript) -> Self {
        Self {
            database: database.to_owned(),
            outcome,
            printed: transcript.printed,
            facts: transcript.facts,
        }
    }

    fn take_outcome(&mut self, as_json: bool) -> Outcome {
        let result = if as_json {
            let is_line = |printed: &mut Printed| matches!(printed, Printed::Line(_));
            let lines = self.printed.extract_if(.., is_line).map(|it| match it {
                Printed::Line(line) => line,
                _ => String::new(),
            });
            RawValue::from_string(lines.collect()).ok()
        } else {
            self.facts.take()
        };
        let error = self.outcome.as_ref().err().map(|error| {
            let text = format!("{error:#}");
            match text.split_once("\nhint: ") {
                Some((message, hint)) => json!({ "message": message, "hint": hint }),
                None => json!({ "message": text, "hint": null }),
            }
        });
        Outcome {
            database: self.database.clone(),
            result,
            error,
        }
    }
}

pub fn conclude(mut ended: Vec<Ended>, sum: Option<&Sum>, as_json: bool) -> Result<()> {
    let outcomes = ended.iter_mut().map(|end| end.take_outcome(as_json));
    let report = Report::new(outcomes.collect(), sum);
    let printed = match sum {
        _ if as_json => output::json(&report),
        Some(sum) => print_total(&report, sum),
        None => Ok(()),
    };
    let printed = printed.and_then(|()| print_new(ended.iter_mut()));
    // A reader that has left must not turn a failure into a success.
    failure(&ended).map_or(printed, Err)
}

fn print_total(report: &Report, sum: &Sum) -> Result<()> {
    let rows = sum.over(report.results());
    let (all, missing) = (report.databases.len(), &report.missing);
    let (counted, without) = (all - missing.len(), missing.join(", "));
    let of = match missing.len() {
        0 => words::counted(all, "database"),
        _ => format!("{counted} of {all} databases, without {without}"),
    };
    match (sum.by, &rows[..]) {
        (_, []) => Ok(()),
        ([], [(_, numbers), ..]) => {
            let parts = sum.named(numbers).map(|(name, number)| match name {
                "dependents" => words::counted(number, "dependent job"),
                "skipped_unique" => format!("{} skipped for a unique key", words::count(number)),
                _ => format!("{} {name}", words::count(number)),
            });
            let parts: Vec<_> = parts.collect();
            output::line(format_args!("Total of {of}: {}.", parts.join(", ")))
        }
        _ => {
            output::line(format_args!("Total of {of}:"))?;
            let fields = sum.by.iter().chain(sum.counts());
            let headings: Vec<_> = fields.map(|field| field.to_uppercase()).collect();
            let rows = rows.iter().map(|(names, numbers)| {
                let numbers = numbers.iter().map(|number| words::count(*number));
                names.iter().cloned().chain(numbers).collect()
            });
            output::line(output::layout(&headings, rows.collect()))?;
            output::line("")
        }
    }
}

/// Tables that stand alone become one, with a column for the database. All else gets its name in
/// front of each line.
pub fn print_new<'a>(ended: impl Iterator<Item = &'a mut Ended>) -> Result<()> {
    let (mut lines, mut remarks) = (Vec::new(), Vec::new());
    let (mut joint_headings, mut joint_rows) = (Vec::new(), Vec::new());
    for end in ended {
        let (name, printed) = (&end.database, std::mem::take(&mut end.printed));
        let has_lines = printed.iter().any(|it| matches!(it, Printed::Line(_)));
        for part in printed {
            let text = match part {
                Printed::Remark(remark) => {
                    remarks.push(format!("{name}: {remark}"));
                    continue;
                }
                Printed::Table { headings, rows } if !has_lines => {
                    joint_headings = headings;
                    joint_rows.extend(
                        rows.into_iter()
                            .map(|row| [vec![name.clone()], row].concat()),
                    );
                    continue;
                }
                Printed::Table { headings, rows } => output::layout(&headings, rows),
                Printed::Line(text) => text,
            };
            lines.extend(text.split('\n').map(|line| format!("{name}: {line}")));
        }
    }
    if !joint_headings.is_empty() {
        joint_headings.insert(0, "DATABASE".to_owned());
    }
    if !joint_rows.is_empty() {
        output::line(output::layout(&joint_headings, joint_rows))?;
    }
    (lines.iter()).try_for_each(|line| output::line(line.trim_end()))?;
    remarks.iter().for_each(output::remark);
    Ok(())
}

/// Databases that failed in the same words share their lines.
fn failure(ended: &[Ended]) -> Option<anyhow::Error> {
    let failed =
        (ended.iter()).filter_map(|end| Some((&end.database, end.outcome.as_ref().err()?)));
    let mut groups = Vec::<(String, String)>::new();
    for (name, error) in failed.clone() {
        let text = format!("{error:#}");
        match groups.iter_mut().find(|(_, known)| *known == text) {
            Some((names, _)) => *names += &format!(", {name}"),
            None => groups.push((name.clone(), text)),
        }
    }
    let all = words::counted(ended.len(), "database");
    let mut message = format!("{} of {all} failed", failed.clone().count());
    for (names, text) in &groups {
        message += &format!("\n{names}: {}", text.replace('\n', "\n  "));
    }
    match failed.clone().all(|(_, error)| is_wrong_call(error)) {
        _ if groups.is_empty() => None,
        true => Some(wrong_call(message)),
        false => Some(anyhow!(message)),
    }
}
