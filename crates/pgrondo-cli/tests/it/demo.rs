use nix::sys::signal::Signal;
use pgrondo_harness::{connect, wait_until, within};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::program::{Sandbox, finish, signal};

#[tokio::test]
async fn the_demo_shows_retries_dead_jobs_keys_a_schedule_and_a_batch() {
    let sandbox = Sandbox::new();
    let mut demo = sandbox
        .command(&["dev", "--demo", "--listen", "0"])
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(demo.stdout.take().unwrap()).lines();
    let url = within("the URL", stdout.next_line())
        .await
        .unwrap()
        .unwrap();
    let sql = connect(&url).await;
    for (what, rows) in [
        ("a schedule", "schedules"),
        ("a retry", "jobs WHERE state = 'completed' AND attempt > 1"),
        ("a dead job", "jobs WHERE state = 'dead'"),
        (
            "a keyed job",
            "jobs WHERE state = 'completed' AND key IS NOT NULL",
        ),
        (
            "a batch's last job",
            "jobs WHERE state = 'completed' AND kind = 'publish_album'",
        ),
    ] {
        let query = format!("SELECT FROM pgrondo.{rows}");
        wait_until(what, async || {
            !sql.query(&query, &[]).await.unwrap().is_empty()
        })
        .await;
    }
    let mut stderr = BufReader::new(demo.stderr.as_mut().unwrap()).lines();
    while !within("the counts", stderr.next_line())
        .await
        .unwrap()
        .unwrap()
        .contains(" completed, ")
    {}
    signal(&demo, Signal::SIGINT);
    finish(demo).await.ok();
}
