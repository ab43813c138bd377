//! The JSON answer of several databases to one call.

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Sum;

#[derive(Debug, Serialize)]
pub struct Report {
    /// Null if the results cannot be added up, and if there are none.
    pub total: Value,
    /// The databases that gave no result, and so are not in the total.
    pub missing: Vec<String>,
    pub databases: Vec<Outcome>,
}

/// It has both a result and an error if the call did a part of its work.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub database: String,
    /// What the call gives for this database alone.
    pub result: Option<Box<RawValue>>,
    pub error: Option<Value>,
}

impl Report {
    pub fn new(databases: Vec<Outcome>, sum: Option<&Sum>) -> Self {
        let missing = databases.iter().filter(|it| it.result.is_none());
        let mut report = Self {
            total: Value::Null,
            missing: missing.map(|it| it.database.clone()).collect(),
            databases,
        };
        if let Some(sum) = sum.filter(|_| report.results().next().is_some()) {
            report.total = sum.to_json(&sum.over(report.results()));
        }
        report
    }

    pub fn results(&self) -> impl Iterator<Item = &RawValue> {
        self.databases.iter().filter_map(|it| it.result.as_deref())
    }
}
