use askama::Template;
use pgrondo::admin::JobState;

use super::attention::Concern;
use super::trends::Trends;
use crate::params::Params;
use crate::show::Count;
use crate::visit::Visit;

const MOST_CONCERNS: usize = 6;

/// The top of the overview and of a queue's page.
#[derive(Template)]
#[template(path = "summary.html")]
pub struct Summary<'a> {
    pub visit: &'a Visit,
    pub concerns: Vec<Concern>,
    pub totals: [(JobState, u64); 6],
    /// Narrows the links to one queue, if any.
    pub scope: Params,
    pub trends: Trends,
}
