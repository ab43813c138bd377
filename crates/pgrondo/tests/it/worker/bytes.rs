//! Large args and results.

use pgrondo::NewJob;
use pgrondo::admin::JobState::*;
use pgrondo_harness::{Proxy, wait_until};

use super::rig::*;

fn sized(bytes: usize) -> NewJob {
    // Random, so that the database cannot compress it.
    let text: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(bytes - 2)
        .collect();
    NewJob::raw("task", format!("\"{text}\""))
}

#[tokio::test]
async fn claims_stop_at_the_byte_budget_until_args_are_let_go_of() {
    let rig = Rig::new().await;
    for _ in 0..4 {
        rig.enqueue(sized(100_000)).await;
    }
    let (_worker, mut starts) = start_holding(rig.worker().byte_budget(150_000));
    let held = starts.take(2).await;
    // Progress makes a heartbeat, which is followed by a pass that would have claimed more.
    held[0].progress(0.5, "half");
    rig.count_reaches("pgrondo.progress", 1).await;
    assert_eq!(rig.count("pgrondo.jobs WHERE state = 'ready'").await, 2);

    let args = held[0].leased().take_args().unwrap();
    assert_eq!(
        (args.len(), held[0].leased().args_len()),
        (100_000, 100_000)
    );
    drop(args);
    let third = starts.next().await;
    // Args that nobody took are let go of with their job.
    drop(third);
    starts.next().await;
}

#[tokio::test]
async fn a_connection_that_carried_large_args_or_a_large_result_is_closed() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let id = rig.enqueue(sized(9 << 20)).await;
    let (_worker, mut starts) = start_holding(worker_at(proxy.url()));
    let closed = || proxy.accepted() - proxy.links().len();
    let held = starts.next().await;
    wait_until("the claim's to close", async || closed() == 1).await;
    let args = held.args().unwrap();
    held.end(Ok(args));
    rig.reaches(id, Completed).await;
    wait_until("the finish's to close", async || closed() == 2).await;
}
