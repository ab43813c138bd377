//! The module `testing`.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use pgrondo::testing::{self, Outcome};
use pgrondo::{Context, Failure, Job, NewJob};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::rig::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Count(i32);

impl Job for Count {
    const KIND: &str = "count";
}

async fn count_down(Count(from): Count, ctx: Context) -> Result<i32, Failure> {
    match from {
        ..0 => return Err(Failure::fatal("below zero")),
        0 => {}
        100 => return Err(Failure::snooze(HOUR)),
        _ => drop(Count(from - 1).enqueue(ctx.client()).await?),
    }
    Ok(from)
}

async fn panic_of(future: impl Future<Output = impl Sized>) -> String {
    let panic = AssertUnwindSafe(future)
        .catch_unwind()
        .await
        .err()
        .expect("a panic");
    *panic.downcast().unwrap()
}

#[tokio::test]
async fn assertions_see_the_live_jobs_and_say_what_is_there() {
    let rig = Rig::new().await;
    testing::assert_none_enqueued::<Count>(&rig.db).await;
    Count(1).enqueue(&rig.db).priority(1).await.unwrap();
    Count(2).enqueue(&rig.db).delay(HOUR).await.unwrap();

    assert_eq!(
        testing::enqueued::<Count>(&rig.db).await,
        [Count(1), Count(2)]
    );
    assert_eq!(
        testing::assert_enqueued(&rig.db, &Count(1)).await.priority,
        1
    );
    let message = panic_of(testing::assert_enqueued(&rig.db, &Count(3))).await;
    assert!(
        message.contains("args 3") && message.contains("[1, 2]"),
        "{message}"
    );
    assert!(
        panic_of(testing::assert_none_enqueued::<Count>(&rig.db))
            .await
            .contains("args 1")
    );
}

#[tokio::test]
async fn draining_runs_jobs_and_their_follow_ups_and_counts_them() {
    let rig = Rig::new().await;
    Count::enqueue_many(&rig.db, [Count(3), Count(-1), Count(100)])
        .await
        .unwrap();

    let drained = testing::drain(rig.worker().handle(count_down)).await;

    assert_eq!(
        (drained.completed, drained.errors, drained.other),
        (4, vec!["below zero".to_owned()], 1)
    );
    assert_eq!(testing::enqueued::<Count>(&rig.db).await, [Count(100)]);
}

#[tokio::test]
async fn running_one_job_gives_its_outcome_and_runs_no_other() {
    let rig = Rig::new().await;
    let worker = || rig.worker().queue("default").handle(count_down);
    for (job, outcome) in [
        (
            NewJob::of(&Count(5)).delay(HOUR),
            Outcome::Completed(json!(5)),
        ),
        (Count(-1).into(), Outcome::Fatal("below zero".into())),
        (Count(100).into(), Outcome::Snoozed(HOUR)),
        (job(), Outcome::UnknownKind),
    ] {
        assert_eq!(testing::run(worker(), job).await, outcome);
    }
    assert_eq!(testing::enqueued::<Count>(&rig.db).await, [Count(4)]);
}

#[tokio::test]
async fn fast_forward_runs_delays_sleeps_and_retries_in_the_order_of_their_times() {
    let rig = Rig::new().await;
    rig.enqueue(NewJob::new("say", "third").delay(3 * HOUR))
        .await;
    rig.enqueue(NewJob::new("sleep", "second")).await;
    rig.enqueue(NewJob::new("retry", "first").backoff(HOUR / 2))
        .await;
    let (said, heard) = std::sync::mpsc::channel::<String>();
    let worker = rig.worker().state(said).handle_any(|ctx| async move {
        match ctx.kind() {
            "sleep" => ctx.sleep("nap", 2 * HOUR).await?,
            "retry" if ctx.attempt() == 1 => return Err("not yet".into()),
            _ => {}
        }
        Ok(ctx
            .state::<std::sync::mpsc::Sender<String>>()
            .send(ctx.args()?)?)
    });
    assert_eq!(testing::fast_forward(worker).await.completed, 3);
    assert_eq!(
        heard.try_iter().collect::<Vec<_>>(),
        ["first", "second", "third"]
    );
}

#[tokio::test]
async fn the_helpers_work_while_tokios_time_is_paused_and_a_worker_refuses_to() {
    let rig = Rig::new().await;
    let proxy = pgrondo_harness::Proxy::to(&rig.url);
    Count(2).enqueue(&rig.db).await.unwrap();
    tokio::time::pause();
    testing::assert_enqueued(&rig.db, &Count(2)).await;
    assert_eq!(
        testing::drain(worker_at(proxy.url()).handle(count_down))
            .await
            .completed,
        3
    );
    assert!(proxy.accepted() < 10, "{} connections", proxy.accepted());

    let refusal = rig.worker().handle(count_down).run().await.unwrap_err();
    assert!(refusal.to_string().contains("time is paused"), "{refusal}");
}

#[tokio::test]
async fn an_assertion_on_a_tests_own_schema_notices_a_job_that_went_to_the_default_one() {
    let rig = Rig::new().await;
    Count(0).enqueue(&rig.pg).await.unwrap();
    let own = pgrondo::Client::builder()
        .url(&rig.url)
        .schema("one_test")
        .connect()
        .await
        .unwrap();
    own.migrate().await.unwrap();
    testing::assert_none_enqueued::<Count>(&own).await;

    Count(1).enqueue(&rig.pg).await.unwrap();
    let message = panic_of(testing::assert_none_enqueued::<Count>(&own)).await;
    assert!(message.contains("went to the schema pgrondo"), "{message}");
}
