//! Timeouts, cancellation and shutdown.

use pgrondo::Target;
use pgrondo::admin::JobState::*;
use pgrondo::worker::Stop;
use pgrondo_harness::within;
use serde_json::Value;

use super::rig::*;

#[tokio::test]
async fn a_timeout_asks_the_handler_to_stop_and_spends_the_attempt() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().stop_grace(HOUR));
    let id = rig.enqueue(job().timeout(50 * MS).backoff(HOUR)).await;

    let held = starts.next().await;
    assert_eq!(within("the timeout", held.cancelled()).await, Stop::Timeout);
    held.end(Err("at row 7".into()));

    let job = rig.reaches(id, Retrying).await;
    assert_eq!(
        (job.attempt, job.error.unwrap().as_str()),
        (1, "the job timed out after 50ms: at row 7")
    );
}

#[tokio::test]
async fn a_handler_that_ignores_its_timeout_is_aborted_before_the_retry_starts() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().stop_grace(20 * MS));
    let id = rig
        .enqueue(job().timeout(20 * MS).backoff(MS).max_attempts(2))
        .await;

    let (first, _second) = (starts.next().await, starts.next().await);
    assert!(first.is_aborted());
    assert_eq!(
        rig.reaches(id, Dead).await.error.unwrap(),
        "the job timed out after 20ms"
    );
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_can_see_its_timeout() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().timeout(20 * MS).max_attempts(1)).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        loop {
            match ctx.stop_reason() {
                Some(reason) => return Err::<(), _>(reason.into()),
                None => std::thread::sleep(MS),
            }
        }
    }));
    assert_eq!(
        rig.reaches(id, Dead).await.error.unwrap(),
        "the job timed out after 20ms"
    );
}

#[tokio::test]
async fn a_cancel_reaches_only_its_own_handler_which_may_still_complete() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().stop_grace(HOUR));
    rig.enqueue_many(2, job()).await;
    let mut held = starts.take(2).await;

    for (outcome, state) in [
        (Err(Stop::Cancel.into()), Cancelled),
        (Ok(Value::Null), Completed),
    ] {
        let held = held.pop().unwrap();
        let id = held.id();
        assert_eq!(held.stop_reason(), None);
        assert!(rig.db.cancel(id).await.unwrap());
        assert_eq!(within("the cancel", held.cancelled()).await, Stop::Cancel);
        held.end(outcome);
        rig.reaches(id, state).await;
    }
}

#[tokio::test]
async fn a_shutdown_takes_no_more_jobs_and_waits_for_the_running_ones() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().shutdown_grace(HOUR));
    let running = rig.enqueue(job()).await;
    let held = starts.next().await;
    worker.asleep().await;

    worker.shutdown();
    let later = rig.enqueue(job()).await;
    rig.count_reaches(ASLEEP_LOCKS, 0).await;
    assert!(!worker.has_ended() && !worker.status().ready && held.stop_reason().is_none());
    drop(held);
    worker.ended().await;

    assert_eq!(
        (rig.job(running).await.state, rig.job(later).await.state),
        (Completed, Ready)
    );
}

#[tokio::test]
async fn a_job_that_a_shutdown_interrupts_on_its_last_attempt_is_ready_again_at_no_cost() {
    let rig = Rig::new().await;
    let worker = rig.worker().shutdown_grace(10 * MS).stop_grace(10 * MS);
    let (worker, mut starts) = start_holding(worker);
    let id = rig.enqueue(job().max_attempts(1)).await;
    let held = starts.next().await;

    worker.stop().await;

    assert_eq!(
        (held.stop_reason(), held.is_aborted()),
        (Some(Stop::Shutdown), true)
    );
    let job = rig.job(id).await;
    assert_eq!((job.state, job.attempt), (Ready, 0));
}

#[tokio::test]
async fn stopping_at_once_cuts_both_graces_short() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().shutdown_grace(HOUR).stop_grace(HOUR));
    let id = rig.enqueue(job()).await;
    let _held = starts.next().await;

    worker.shutdown();
    worker.waits_for("shutting down").await;
    worker.stop_now();
    worker.ended().await;

    assert_eq!(rig.job(id).await.state, Ready);
}

#[tokio::test]
async fn until_empty_runs_follow_ups_and_leaves_what_cannot_start() {
    let rig = Rig::new().await;
    rig.enqueue(job().delay(HOUR)).await;
    rig.enqueue(job().queue("paused")).await;
    rig.db.pause("paused", None, None).await.unwrap();
    let first = rig.enqueue(job()).await;
    rig.enqueue(job().after([first])).await;

    let worker = rig
        .worker()
        .queue("default")
        .queue("paused")
        .handle_any(move |ctx| async move {
            if ctx.id() == first {
                job().enqueue(ctx.client()).await?;
            }
            Ok(())
        });
    start(worker.until_empty()).ended().await;

    assert_eq!(rig.count("pgrondo.jobs WHERE state = 'completed'").await, 3);
    assert_eq!(rig.count("pgrondo.jobs WHERE attempt = 0").await, 2);
}
