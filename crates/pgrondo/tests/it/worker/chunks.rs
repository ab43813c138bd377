//! Handlers of chunks. The core's own tests cover the timing, in virtual time.

use std::future::pending;
use std::time::Duration;

use pgrondo::admin::JobState::*;
use pgrondo::{ChunkJob, Failure, Job, NewJob, Target, Worker, testing};
use pgrondo_harness::{wait_until, within};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::rig::*;

#[derive(Serialize, Deserialize)]
struct Row(u32);

impl Job for Row {
    const KIND: &str = "row";
}

type HeldChunk = (Vec<ChunkJob<Row>>, oneshot::Sender<Result<(), Failure>>);

fn start_holding_chunks(
    worker: Worker,
    size: usize,
    wait: Duration,
) -> (Spawned, mpsc::UnboundedReceiver<HeldChunk>) {
    let (sender, chunks) = mpsc::unbounded_channel();
    let worker = worker.handle_chunks(size, wait, move |jobs| {
        let (orders, ending) = oneshot::channel();
        drop(sender.send((jobs, orders)));
        async { ending.await.unwrap_or(Ok(())) }
    });
    (start(worker), chunks)
}

async fn rows(rig: &Rig, count: u32) -> Vec<i64> {
    let jobs = Row::enqueue_many(&rig.db, (0..count).map(Row)).backoff(HOUR);
    jobs.await.unwrap().iter().map(|job| job.id).collect()
}

#[tokio::test]
async fn a_job_that_is_not_mentioned_ends_as_its_handler_does() {
    for (ending, rest) in [
        (Ok(()), Completed),
        (Err("the API is down".into()), Retrying),
    ] {
        let rig = Rig::new().await;
        let ids = rows(&rig, 3).await;
        let bad_args = rig.enqueue(NewJob::raw("row", "{}").backoff(HOUR)).await;
        let (_worker, mut chunks) = start_holding_chunks(rig.worker().concurrency(1), 4, HOUR);
        let (jobs, orders) = within("a chunk", chunks.recv()).await.unwrap();
        assert_eq!(jobs.iter().map(|job| job.0).collect::<Vec<_>>(), [0, 1, 2]);
        jobs[0].complete(&"stored");
        jobs[1].fail(Failure::fatal("no such row"));
        orders.send(ending).unwrap();

        assert_eq!(rig.result(ids[0]).await, (1, json!("stored")));
        assert_eq!(
            rig.reaches(ids[1], Dead).await.error.unwrap(),
            "no such row"
        );
        assert_eq!(rig.reaches(ids[2], rest).await.attempt, 1);
        assert!(
            rig.reaches(bad_args, Retrying)
                .await
                .error
                .unwrap()
                .contains("decode")
        );
    }
}

#[tokio::test]
async fn a_panic_or_a_timeout_fails_the_whole_chunk() {
    let rig = Rig::new().await;
    rig.enqueue(NewJob::of(&Row(0)).key("panics")).await;
    rig.enqueue(NewJob::of(&Row(0)).key("panics")).await;
    rig.enqueue(NewJob::of(&Row(1)).key("hangs")).await;
    rig.enqueue(NewJob::of(&Row(1)).key("hangs").timeout(10 * MS))
        .await;
    let _worker = start(rig.worker().stop_grace(MS).handle_chunks(
        2,
        HOUR,
        |jobs: Vec<ChunkJob<Row>>| async move {
            assert_eq!(jobs[0].0, 1, "no good");
            pending::<Result<(), Failure>>().await
        },
    ));
    rig.count_reaches(
        "pgrondo.jobs WHERE key = 'panics' AND error LIKE '%panicked%no good%'",
        2,
    )
    .await;
    rig.count_reaches(
        "pgrondo.jobs WHERE key = 'hangs' AND error LIKE '%timed out%'",
        2,
    )
    .await;
}

#[tokio::test]
async fn cancelling_one_job_leaves_its_chunk_running() {
    let rig = Rig::new().await;
    let ids = rows(&rig, 2).await;
    let (_worker, mut chunks) =
        start_holding_chunks(rig.worker().stop_grace(Duration::ZERO), 2, HOUR);
    let (jobs, orders) = within("a chunk", chunks.recv()).await.unwrap();
    rig.db.cancel(ids[0]).await.unwrap();
    jobs[0].fail(within("the cancel", jobs[0].context().cancelled()).await);
    assert_eq!(rig.job(ids[1]).await.state, Running);
    orders.send(Ok(())).unwrap();
    rig.reaches(ids[0], Cancelled).await;
    rig.reaches(ids[1], Completed).await;
}

#[tokio::test]
async fn a_shutdown_ends_the_wait_at_no_cost_and_a_drain_in_a_test_has_none() {
    let rig = Rig::new().await;
    rows(&rig, 25).await;
    let (worker, _chunks) = start_holding_chunks(rig.worker(), 100, HOUR);
    wait_until("the jobs in hand", async || {
        worker
            .status()
            .queues
            .first()
            .is_some_and(|queue| queue.ahead == 25)
    })
    .await;
    worker.stop().await;
    assert_eq!(
        rig.count("pgrondo.jobs WHERE state = 'ready' AND attempt = 0")
            .await,
        25
    );

    let worker = rig
        .worker()
        .handle_chunks(10, HOUR, |jobs: Vec<ChunkJob<Row>>| async move {
            jobs.iter().for_each(|job| job.complete(&jobs.len()));
            Ok::<_, Failure>(())
        });
    assert_eq!(
        within("the drain", testing::drain(worker)).await.completed,
        25
    );
    assert_eq!(rig.count("pgrondo.jobs WHERE result = '10'").await, 20);
}

#[tokio::test]
async fn a_job_in_a_chunk_takes_steps_but_cannot_wait() {
    let rig = Rig::new().await;
    rows(&rig, 2).await;
    let (_worker, mut chunks) = start_holding_chunks(rig.worker(), 2, HOUR);
    let (jobs, _orders) = within("a chunk", chunks.recv()).await.unwrap();
    for ctx in jobs.iter().map(ChunkJob::context) {
        assert_eq!(ctx.step("read", async { Ok(7) }).await.unwrap(), 7);
        let slept = ctx.sleep("nap", HOUR).await.unwrap_err();
        let waited = ctx.wait_for_signal::<()>("paid", None).await.unwrap_err();
        for failure in [slept, waited] {
            let error = failure.error().unwrap_or_default();
            assert!(error.contains("a job in a chunk cannot"), "{failure}");
        }
    }
}
