//! Jobs that were sent ahead to a child which then stalls.

use std::collections::HashSet;

use pgrondo_harness::wait_for;
use serde_json::Value;
use tokio::process::Child;

use super::{Site, stop};

const UNFINISHED: &str = "SELECT count(*) FROM pgrondo.jobs WHERE state <> 'completed'";
const TIMED: &str = r#"{"timeout": 600, "max_attempts": 1}"#;

/// Feeds quick jobs to ahead.py until it stalls. Gives the frame of the job that waits behind.
async fn stall(site: &Site, how: &str, clock_offset: &str, options: &str) -> (Child, Value) {
    site.write("ahead.py", include_str!("ahead.py"));
    let command = ["python3", "ahead.py", how, clock_offset];
    let supervisor = site.start("-c 2 --min-children 2 --kill-after 1m", &command);
    let feed = format!(
        "SELECT pgrondo.enqueue_many('quick', array_fill('{{}}'::jsonb, '{{200}}'), 'default', \
         '{options}') WHERE ({UNFINISHED}) < 100"
    );
    let frame = wait_for("a job to be sent ahead", async || {
        site.value(&feed).await;
        serde_json::from_str(&site.read("stalled")).ok()
    });
    (supervisor, frame.await)
}

async fn each_job_runs_once(site: &Site, supervisor: Child) {
    site.sees(UNFINISHED, "0").await;
    // One child may have done them all while the other was starting.
    site.logs_times(2, "a child is ready").await;
    let log = site.whole_log(stop(supervisor).await);
    let ran = site.read("ran");
    let jobs = site.value("SELECT count(*) FROM pgrondo.jobs").await;
    assert_eq!(ran.lines().count().to_string(), jobs);
    assert_eq!(ran.lines().collect::<HashSet<_>>().len().to_string(), jobs);
    assert_eq!(log.matches("a child is ready").count(), 2);
}

#[tokio::test]
async fn jobs_with_a_timeout_go_ahead_and_are_taken_back_from_a_child_that_cannot_answer() {
    let site = Site::new().await;
    let (supervisor, _) = stall(&site, "block", "0", TIMED).await;
    site.sees(UNFINISHED, "1").await;
    site.write("go", "");
    each_job_runs_once(&site, supervisor).await;
}

#[tokio::test]
async fn a_job_that_started_in_time_is_not_taken_back_by_a_supervisor_that_wakes_late() {
    let site = Site::new().await;
    let (supervisor, _) = stall(&site, "freeze", "0", TIMED).await;
    each_job_runs_once(&site, supervisor).await;
}

#[tokio::test]
async fn a_child_on_another_clock_is_given_no_latest_start() {
    let site = Site::new().await;
    let (supervisor, frame) = stall(&site, "block", "3600000", "{}").await;
    assert_eq!(frame.get("start_by"), None);
    site.write("go", "");
    each_job_runs_once(&site, supervisor).await;
}
