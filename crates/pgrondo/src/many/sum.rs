//! How the results of several databases add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// Only counts of jobs and attempts are added. Percentiles cannot be, and a worker that serves
/// several databases is listed in each.
#[derive(Debug)]
pub struct Sum {
    /// The fields that name a row. With none, a result is one object and not a list.
    pub by: &'static [&'static str],
    /// The fields that are added. With none, the rows are counted as `count`.
    of: &'static [&'static str],
    /// Those of them that a total leaves out when they are 0, as each result does.
    optional: &'static [&'static str],
    is_largest_first: bool,
}

/// The values of [`Sum::by`] and of [`Sum::counts`].
pub type Row = (Vec<String>, Vec<i64>);

impl Sum {
    pub const QUEUES: Self = Self::new(
        &["queue"],
        &[
            "ready",
            "running",
            "scheduled",
            "retrying",
            "blocked",
            "dead",
        ],
    );
    pub const TALLY: Self = Self::new(
        &["queue"],
        &[
            "enqueued",
            "completed",
            "cancelled",
            "dead",
            "live",
            "failures",
            "rescues",
        ],
    );
    pub const HISTORY: Self = Self::new(
        &["minute", "queue"],
        &["completed", "cancelled", "dead", "failures", "rescues"],
    );
    pub const KINDS: Self = Self::new(&["kind"], &["attempts", "completed", "failed"]);
    pub const UNKNOWN_KINDS: Self = Self::new(&["queue", "kind"], &["jobs"]);
    pub const DEAD_CAUSES: Self = Self {
        is_largest_first: true,
        ..Self::new(&["cause", "queue", "kind"], &["jobs"])
    };
    pub const CHANGES: Self = Self {
        optional: &["skipped_unique", "dependents"],
        ..Self::new(&[], &["matched", "changed", "skipped_unique", "dependents"])
    };
    pub const FINDINGS: Self = Self::new(&["level"], &[]);

    const fn new(by: &'static [&'static str], of: &'static [&'static str]) -> Self {
        Self {
            by,
            of,
            optional: &[],
            is_largest_first: false,
        }
    }

    /// The names of a row's numbers.
    pub fn counts(&self) -> &'static [&'static str] {
        if self.of.is_empty() {
            &["count"]
        } else {
            self.of
        }
    }

    /// A row's numbers with their names, but for those that are left out.
    pub fn named(&self, numbers: &[i64]) -> impl Iterator<Item = (&'static str, i64)> {
        let named = self.counts().iter().copied().zip(numbers.iter().copied());
        named.filter(|(name, number)| *number != 0 || !self.optional.contains(name))
    }

    pub fn over<'a>(&self, results: impl Iterator<Item = &'a RawValue>) -> Vec<Row> {
        let mut sums = BTreeMap::<Vec<String>, Vec<i64>>::new();
        let records = results.flat_map(|result| match serde_json::from_str(result.get()) {
            Ok(Value::Array(records)) => records,
            other => other.into_iter().collect(),
        });
        for record in records {
            let text = |field: &&str| record[*field].as_str().unwrap_or_default().to_owned();
            let row = sums.entry(self.by.iter().map(text).collect());
            let row = row.or_insert_with(|| vec![0; self.counts().len()]);
            for (sum, field) in row.iter_mut().zip(self.counts()) {
                *sum += match self.of {
                    [] => 1,
                    _ => record[*field].as_i64().unwrap_or(0),
                };
            }
        }
        let mut rows: Vec<_> = sums.into_iter().collect();
        if self.is_largest_first {
            rows.sort_by_key(|(_, numbers)| Reverse(numbers[0]));
        }
        rows
    }

    pub(super) fn to_json(&self, rows: &[Row]) -> Value {
        let mut records = rows.iter().map(|(names, numbers)| {
            let values = names.iter().map(|name| Value::from(name.as_str()));
            let counts = self
                .named(numbers)
                .map(|(name, number)| (name, number.into()));
            let fields = self.by.iter().copied().zip(values);
            fields.chain(counts).collect::<Value>()
        });
        match self.by {
            [] => records.next().unwrap_or_default(),
            _ => records.collect(),
        }
    }
}
