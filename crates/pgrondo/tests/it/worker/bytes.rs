//! Large args and results.

use pgrondo::admin::JobState::*;
use pgrondo::{Client, NewJob, Worker};
use pgrondo_harness::{Proxy, wait_for, wait_until};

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
    let client = Client::builder().url(proxy.url()).pool_size(1).build();
    let worker = Worker::new(client.unwrap()).poll(None);
    let (_worker, mut starts) = start_holding(worker.handle_kind("small", succeed));
    // The pool's one connection, which a small job shows.
    let pooled = async || {
        let small = rig.enqueue(NewJob::raw("small", "{}")).await;
        rig.reaches(small, Completed).await;
        proxy.links_that_sent("finish(").pop()
    };

    let large = sized(9 << 20);
    let link = wait_for("a connection", &pooled).await;
    let id = rig.enqueue(large).await;
    let held = starts.next().await;
    wait_until("the claim's to close", async || !link.is_open()).await;

    let result = held.args().unwrap();
    let link = wait_for("a new connection", &pooled).await;
    held.end(Ok(result));
    rig.reaches(id, Completed).await;
    wait_until("the finish's to close", async || !link.is_open()).await;
}
