//! Schedules.

use askama::Template;
use pgrondo::admin::ScheduleRecord;

use crate::params::Params;
use crate::show::{Moment, Text};
use crate::visit::{Answer, Visit};

#[derive(Template)]
#[template(path = "schedules.html")]
struct Schedules<'a> {
    visit: &'a Visit,
    schedules: Vec<&'a ScheduleRecord>,
    total: usize,
}

pub async fn page(visit: Visit) -> Answer {
    let all = visit.site.schedules().await?;
    let wanted = visit.params.text("name").trim().to_lowercase();
    let found = all
        .iter()
        .filter(|schedule| schedule.name.to_lowercase().contains(&wanted));
    let content = Schedules {
        visit: &visit,
        total: found.clone().count(),
        schedules: found.take(super::MOST_ROWS).collect(),
    };
    visit
        .page("schedules", "Schedules", content)
        .counted(all.at)
        .send()
}

impl Schedules<'_> {
    /// It names the latest job, so that a second click finds that changed.
    fn run_path(&self, schedule: &ScheduleRecord) -> String {
        let last_job = schedule.last_job.unwrap_or(0);
        format!("{}&last_job={last_job}", self.path("run", schedule))
    }

    fn path(&self, verb: &str, schedule: &ScheduleRecord) -> String {
        format!(
            "{verb}-schedule{}",
            Params::default().with("name", &schedule.name).query()
        )
    }
}
