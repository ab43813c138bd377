//! Links to the pages before and after. Lists go only down, so the way back rides in the address.

use askama::Template;

use crate::params::Params;
use crate::visit::Visit;

const LONGEST_TRAIL: usize = 100;

#[derive(Template)]
#[template(path = "paging.html")]
pub struct Paging {
    newest: Option<String>,
    newer: Option<String>,
    older: Option<String>,
}

impl Paging {
    /// `older` is the `before` of the following page, if there is one.
    pub fn new(visit: &Visit, path: &str, chosen: &Params, older: Option<i64>) -> Self {
        let link = |before: &str, trail: &[&str]| {
            let trail = trail[trail.len().saturating_sub(LONGEST_TRAIL)..].join(".");
            let query = chosen.with("before", before).with("trail", trail).query();
            format!("{}{path}{query}", visit.base())
        };
        let here = visit.params.get("before");
        let trail = visit.params.get("trail").into_iter();
        let trail: Vec<_> = trail.flat_map(|trail| trail.split('.')).collect();
        let onward: Vec<_> = trail.iter().copied().chain(here).collect();
        Self {
            newest: trail.last().map(|_| link("", &[])),
            newer: here.map(|_| match trail.split_last() {
                Some((last, earlier)) => link(last, earlier),
                None => link("", &[]),
            }),
            older: older.map(|before| link(&before.to_string(), &onward)),
        }
    }
}
