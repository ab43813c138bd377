//! A table of sums over the databases that answered.

use std::cmp::Reverse;

use askama::Template;
use pgrondo::many::{Row, Sum};

use crate::params::Params;
use crate::show::{Count, Text};

#[derive(Template)]
#[template(path = "many/totals.html")]
pub struct Totals {
    sum: &'static Sum,
    rows: Vec<Row>,
    pub total: usize,
    /// The page that a row leads to. The row's names are its parameters.
    page: String,
}

impl Totals {
    /// If there are too many rows, the largest are kept, in the order that they had.
    pub fn new(sum: &'static Sum, rows: Vec<Row>, most: usize, page: String) -> Self {
        let total = rows.len();
        let mut rows: Vec<_> = rows.into_iter().enumerate().collect();
        rows.sort_by_key(|(_, (_, numbers))| Reverse(numbers.iter().sum::<i64>()));
        rows.truncate(most);
        rows.sort_by_key(|(place, _)| *place);
        Self {
            sum,
            rows: rows.into_iter().map(|(_, row)| row).collect(),
            total,
            page,
        }
    }

    fn link(&self, names: &[String]) -> String {
        let pairs = self.sum.by.iter().zip(names);
        let params = pairs.fold(Params::default(), |all, (by, name)| all.with(by, name));
        format!("{}{}", self.page, params.query())
    }

    fn labelled(&self, numbers: &[i64]) -> Vec<(&'static str, i64)> {
        (self
            .sum
            .counts()
            .iter()
            .copied()
            .zip(numbers.iter().copied()))
        .collect()
    }
}
