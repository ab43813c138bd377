use askama::Template;
use pgrondo::admin::JobState;

use super::attention::Concerns;
use super::trends::Trends;
use crate::params::Params;
use crate::show::Count;

/// The top of the overview and of a queue's page.
#[derive(Template)]
#[template(path = "summary.html")]
pub struct Summary<'a> {
    pub base: &'a str,
    pub concerns: Concerns,
    pub totals: [(JobState, u64); 6],
    /// Narrows the links to one queue, if any.
    pub scope: Params,
    pub trends: Trends,
}
