//! Claiming ahead. A long horizon keeps these from depending on the machine's speed; the core's
//! own tests cover the timing, in virtual time.

use pgrondo::admin::JobState::*;
use pgrondo::admin::QueueSettings;
use pgrondo::{NewJob, Target};
use pgrondo_harness::wait_until;

use super::rig::*;

const FAST: usize = 300;
const UNTOUCHED: &str = "pgrondo.jobs WHERE state = 'ready' AND attempt = 0";

/// A worker with one slot, which fast jobs have led to claim slow ones ahead.
async fn stuck_with_jobs_ahead(rig: &Rig) -> (Spawned, Starts, Held, Vec<i64>) {
    rig.enqueue_many(FAST, NewJob::raw("fast", "{}")).await;
    let slow = rig.enqueue_many(50, job().max_attempts(1)).await;
    let worker = rig.worker().concurrency(1).claim_ahead(HOUR).lease(HOUR);
    let (worker, mut starts) = start_holding(worker.handle_kind("fast", succeed));
    let held = starts.next().await;
    wait_until("jobs ahead", async || worker.status().queues[0].ahead == 49).await;
    worker.listening().await;
    (worker, starts, held, slow)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn fast_jobs_all_run_once_with_far_fewer_claims_than_slots_would_need() {
    let rig = Rig::new().await;
    rig.enqueue_many(10_000, job()).await;
    let worker = start(
        rig.worker()
            .concurrency(4)
            .claim_ahead(SECOND)
            .handle_any(succeed),
    );
    let completed = r#"jobs_total{queue="default",outcome="completed"}"#;
    assert!(worker.ready().await);
    wait_until("the jobs to run", async || {
        worker.metric(completed) >= 10_000.0
    })
    .await;
    rig.count_reaches(
        "pgrondo.jobs WHERE state = 'completed' AND attempt = 1",
        10_000,
    )
    .await;
    assert_eq!(worker.metric(completed), 10_000.0);
    assert!(worker.metric("claims_total") < 500.0);
}

#[tokio::test]
async fn jobs_that_wait_behind_a_slow_one_go_to_an_idle_worker_at_no_cost() {
    let rig = Rig::new().await;
    rig.enqueue_many(FAST, NewJob::raw("fast", "{}")).await;
    rig.enqueue_many(50, job().max_attempts(1)).await;
    let worker = rig
        .worker()
        .concurrency(1)
        .claim_ahead(50 * MS)
        .handle_kind("fast", succeed);
    let (_stuck, mut starts) = start_holding(worker);
    let _held = starts.next().await;

    let _idle = start(rig.worker().handle_any(succeed));
    rig.count_reaches(
        "pgrondo.jobs WHERE state = 'completed' AND attempt = 1",
        FAST as i64 + 49,
    )
    .await;
}

#[tokio::test]
async fn a_pause_releases_the_jobs_ahead_at_no_cost() {
    let rig = Rig::new().await;
    let (worker, starts, held, _) = stuck_with_jobs_ahead(&rig).await;
    rig.db.pause("default", None, None).await.unwrap();
    rig.count_reaches(UNTOUCHED, 49).await;
    drop(held);
    wait_until("the pause", async || worker.status().queues[0].paused).await;
    assert!(starts.is_empty());
}

#[tokio::test]
async fn a_shutdown_releases_the_jobs_ahead_without_waiting_for_the_running_one() {
    let rig = Rig::new().await;
    let (worker, _starts, held, _) = stuck_with_jobs_ahead(&rig).await;
    worker.shutdown();
    rig.count_reaches(UNTOUCHED, 49).await;
    assert_eq!(held.stop_reason(), None);
}

#[tokio::test]
async fn a_job_that_is_cancelled_while_it_is_ahead_never_starts() {
    let rig = Rig::new().await;
    let (_worker, mut starts, held, slow) = stuck_with_jobs_ahead(&rig).await;
    rig.db.cancel(slow[1]).await.unwrap();
    rig.reaches(slow[1], Cancelled).await;
    drop(held);
    assert_eq!(starts.next().await.id(), slow[2]);
}

#[tokio::test]
async fn a_queue_with_a_cap_is_not_claimed_ahead() {
    let rig = Rig::new().await;
    rig.db
        .configure_queue("default", &QueueSettings::new().max_running(1000))
        .await
        .unwrap();
    rig.enqueue_many(20, NewJob::raw("fast", "{}")).await;
    rig.enqueue_many(50, job()).await;
    let worker = rig
        .worker()
        .concurrency(1)
        .claim_ahead(HOUR)
        .handle_kind("fast", succeed);
    let (worker, mut starts) = start_holding(worker);
    let _held = starts.next().await;
    assert_eq!(
        (
            rig.count(UNTOUCHED).await,
            worker.metric("given_back_total")
        ),
        (49, 0.0)
    );
}

#[tokio::test]
async fn a_rate_limited_worker_wakes_for_each_token() {
    let rig = Rig::new().await;
    rig.db
        .configure_queue("default", &QueueSettings::new().rate("20/s"))
        .await
        .unwrap();
    rig.enqueue_many(8, job()).await;
    let _worker = start(rig.worker().handle_any(succeed));
    rig.count_reaches("pgrondo.jobs WHERE state = 'completed'", 8)
        .await;
}

#[tokio::test]
async fn a_back_off_from_elsewhere_releases_the_jobs_ahead_at_no_cost() {
    let rig = Rig::new().await;
    rig.enqueue_many(FAST, NewJob::raw("fast", "{}").key("acme"))
        .await;
    rig.enqueue_many(50, job().key("acme")).await;
    let worker = rig.worker().concurrency(1).claim_ahead(HOUR).lease(HOUR);
    let (worker, mut starts) = start_holding(worker.handle_kind("fast", succeed));
    let _held = starts.next().await;
    wait_until("jobs ahead", async || worker.status().queues[0].ahead == 49).await;
    worker.listening().await;
    rig.db
        .back_off("default", HOUR, Some("acme"))
        .await
        .unwrap();
    rig.count_reaches("pgrondo.jobs WHERE state = 'running'", 1)
        .await;
    assert_eq!(
        rig.count("pgrondo.jobs WHERE kind = 'task' AND attempt = 0 AND state <> 'running'")
            .await,
        49
    );
}

#[tokio::test]
async fn one_job_that_backs_off_holds_its_queue_until_that_is_resumed() {
    let rig = Rig::new().await;
    let (_worker, mut starts, held, _) = stuck_with_jobs_ahead(&rig).await;
    held.end(Err(pgrondo::Failure::back_off(HOUR, pgrondo::Scope::Queue)));
    rig.count_reaches("pgrondo.jobs WHERE state = 'running'", 0)
        .await;
    assert!(starts.is_empty());
    rig.db.resume("default").await.unwrap();
    starts.next().await;
}
