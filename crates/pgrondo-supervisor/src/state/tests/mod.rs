mod ahead;
mod application;
mod cases;
mod model;
mod random;
mod story;
mod twins;
mod world;

use std::time::Duration;

use super::{Job, JobId, Policy};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn policy(min_children: usize, max_children: usize, jobs_per_child: usize) -> Policy {
    Policy {
        min_children,
        max_children,
        jobs_per_child,
        concurrency: max_children * jobs_per_child,
        cores: 2,
        max_jobs: None,
        max_age: None,
        idle_timeout: ms(60_000),
        start_timeout: ms(20_000),
        retry_interval: ms(500),
        kill_after: ms(5_000),
        hold: ms(7_500),
        ignores_slots: false,
        is_application: false,
    }
}

fn job(id: JobId) -> Job {
    Job {
        id,
        timeout: None,
        solo: false,
        may_go_ahead: true,
        may_go_back: true,
        latest_start: None,
    }
}
