//! Dead jobs, by cause.

use askama::Template;
use pgrondo::admin::DeadCause;

use super::MOST_ROWS;
use crate::filter;
use crate::params::Params;
use crate::show::{Count, Moment, Text};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "dead.html")]
struct Dead<'a> {
    visit: &'a Visit,
    chosen: Params,
    causes: &'a [DeadCause],
    jobs: u64,
}

pub async fn page(visit: Visit) -> Answer {
    let chosen = visit.params.only(&["queue", "kind", "error"]);
    let causes = visit
        .site
        .dead_causes(filter::read(&chosen)?, visit.patience())
        .await?;
    let jobs = causes.iter().map(|cause| cause.jobs).sum();
    let content = Dead {
        visit: &visit,
        chosen,
        causes: &causes,
        jobs,
    };
    visit
        .page("dead", "Dead jobs", content)
        .counted(causes.at)
        .send()
}

impl Dead<'_> {
    fn query(&self, group: &DeadCause) -> String {
        let chosen = self
            .chosen
            .with("queue", &group.queue)
            .with("kind", &group.kind);
        chosen
            .with("cause", &group.cause)
            .with("state", "dead")
            .query()
    }
}
