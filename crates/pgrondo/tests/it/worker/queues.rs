//! Several queues, and changes to them while the worker runs.

use pgrondo::admin::JobState::*;
use pgrondo::worker::Queue;
use pgrondo_harness::{Proxy, wait_until};

use super::rig::*;

fn count_in(held: &[Held], queue: &str) -> usize {
    held.iter().filter(|held| held.queue() == queue).count()
}

#[tokio::test]
async fn each_queue_has_its_own_limit_which_can_change() {
    let rig = Rig::new().await;
    rig.enqueue_many(30, job().queue("a")).await;
    rig.enqueue_many(30, job().queue("b")).await;
    let (worker, mut starts) = start_holding(
        rig.worker()
            .queue(Queue::new("a").concurrency(2))
            .queue("b"),
    );
    let held = starts.take(18).await;
    assert_eq!((count_in(&held, "a"), count_in(&held, "b")), (2, 16));

    worker.add_queue(Queue::new("a").concurrency(5)).unwrap();
    let more = starts.take(3).await;
    assert_eq!(count_in(&more, "a"), 3);
    assert_eq!(rig.count("pgrondo.jobs WHERE state = 'running'").await, 21);
}

#[tokio::test]
async fn shared_slots_are_split_by_weight_and_their_number_can_change() {
    let rig = Rig::new().await;
    rig.enqueue_many(30, job().queue("a")).await;
    rig.enqueue_many(30, job().queue("b")).await;
    let worker = rig
        .worker()
        .concurrency(8)
        .queue(Queue::new("a").weight(3))
        .queue("b");
    let (worker, mut starts) = start_holding(worker);
    let held = starts.take(8).await;
    assert_eq!((count_in(&held, "a"), count_in(&held, "b")), (6, 2));

    worker.set_concurrency(12);
    let more = starts.take(4).await;
    assert_eq!((count_in(&more, "a"), count_in(&more, "b")), (3, 1));
    assert_eq!(worker.status().running, 12);
}

#[tokio::test]
async fn a_dropped_queue_finishes_its_running_job_and_takes_no_other() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().queue("old"));
    let running = rig.enqueue(job().queue("old")).await;
    let held = starts.next().await;
    worker.asleep().await;

    assert!(worker.drop_queue("old") && !worker.drop_queue("old"));
    worker.add_queue("new").unwrap();
    let left = rig.enqueue(job().queue("old")).await;
    let taken = rig.enqueue(job().queue("new")).await;
    assert_eq!(starts.next().await.id(), taken);
    drop(held);

    rig.reaches(running, Completed).await;
    rig.count_reaches("pgrondo.workers WHERE queues = '{new}'", 1)
        .await;
    assert_eq!(rig.job(left).await.state, Ready);
}

#[tokio::test]
async fn jobs_start_by_priority_and_then_in_order() {
    let rig = Rig::new().await;
    let low = rig.enqueue_many(2, job().priority(5)).await;
    let high = rig.enqueue_many(2, job().priority(1)).await;
    let (_worker, mut starts) = start_holding(rig.worker().concurrency(1));
    for id in high.into_iter().chain(low) {
        assert_eq!(starts.next().await.id(), id);
    }
}

#[tokio::test]
async fn the_list_of_queues_is_sent_again_only_when_it_changes_or_may_have_been_lost() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let worker = worker_at(proxy.url()).lease(2 * SECOND);
    let worker = start(worker.queue("a").handle_any(succeed));
    let is_spared = async || !proxy.links_that_sent("same_queues").is_empty();
    wait_until("a beat without the list", is_spared).await;
    rig.count_reaches("pgrondo.workers WHERE queues = '{a}'", 1)
        .await;

    worker.add_queue("b").unwrap();
    let both = "pgrondo.workers WHERE queues = '{a,b}'";
    rig.count_reaches(both, 1).await;
    proxy.refuse();
    proxy.cut();
    rig.pg
        .execute("DELETE FROM pgrondo.worker", &[])
        .await
        .unwrap();
    proxy.resume();
    rig.count_reaches(both, 1).await;
}
