use std::time::Duration;

use futures_util::future::join_all;
use pgrondo::admin::RawJson;
use pgrondo::{Client, ErrorKind, NewJob, ResultError, Target};
use pgrondo_harness::{PATIENCE, wait_until, within};

use crate::installed::{Installed, assert_says};

async fn enqueue(it: &Installed) -> i64 {
    NewJob::raw("k", "{}").enqueue(&it.db).await.unwrap().id
}

#[tokio::test]
async fn each_way_of_ending_reaches_the_waiter() {
    let it = Installed::new().await;
    let completed = enqueue(&it).await;
    it.complete("default", "123456789012345678901234567890")
        .await;
    let raw: RawJson = it.db.result(completed, PATIENCE).await.unwrap();
    assert_eq!(raw.get(), "123456789012345678901234567890");
    let mistyped = it
        .db
        .result::<String>(completed, PATIENCE)
        .await
        .unwrap_err();
    assert_says(mistyped, "could not be read");

    let silent = enqueue(&it).await;
    it.complete("default", "null").await;
    it.db.result::<()>(silent, Duration::MAX).await.unwrap();

    let dead = enqueue(&it).await;
    it.bury("default", "no such image").await;
    let error = it.db.result::<()>(dead, PATIENCE).await.unwrap_err();
    assert!(matches!(error, ResultError::Dead { .. }));
    assert_says(error, "is dead: no such image");

    let id = enqueue(&it).await;
    let waited = it.db.result::<()>(id, Duration::from_millis(30)).await;
    assert!(matches!(waited, Err(ResultError::TimedOut { .. })));
    it.db.cancel(id).await.unwrap();
    let waited = it.db.result::<()>(id, PATIENCE).await;
    assert!(matches!(waited, Err(ResultError::Cancelled { .. })));

    let waited = it.db.result::<()>(id + 1000, PATIENCE).await;
    assert!(matches!(waited, Err(ResultError::Unknown { .. })));
}

#[tokio::test]
async fn many_waiters_share_one_connection_and_each_gets_its_own_result() {
    let it = Installed::new().await;
    let jobs = (0..50).map(|n| NewJob::new("k", &n));
    let jobs = NewJob::enqueue_many(&it.db, jobs).await.unwrap();
    let proxy = it.scratch.proxy();
    let db = Client::builder()
        .url(proxy.url())
        .pool_size(20)
        .build()
        .unwrap();

    let ids: Vec<_> = jobs.iter().cycle().take(1000).map(|job| job.id).collect();
    let waits = join_all(ids.iter().map(|id| db.result::<i64>(*id, PATIENCE)));
    let work = async {
        for job in &jobs {
            it.complete("default", &job.id.to_string()).await;
        }
    };
    let (results, ()) = tokio::join!(waits, work);
    assert_eq!(
        results.into_iter().collect::<Result<Vec<_>, _>>().unwrap(),
        ids
    );
    assert_eq!(proxy.accepted(), 1);
}

#[tokio::test]
async fn a_wait_outlasts_a_retry_and_an_outage() {
    let it = Installed::new().await;
    let id = enqueue(&it).await;
    let proxy = it.scratch.proxy();
    let db = Client::connect(proxy.url()).await.unwrap();
    let outage = proxy.drop_answer_to("results(");
    let work = async {
        let job = it.claim("default").await;
        it.finish(
            &job,
            r#"{"outcome": "failed", "error": "not yet", "delay": 0}"#,
        )
        .await;
        outage.sprung().await;
        wait_until("a new connection", async || proxy.accepted() > 1).await;
        it.complete("default", "7").await;
    };
    let (result, ()) = tokio::join!(db.result::<u8>(id, PATIENCE), work);
    assert_eq!(result.unwrap(), 7);
}

#[tokio::test]
async fn an_error_that_will_not_pass_ends_the_wait() {
    let it = Installed::new().await;
    let db = Client::builder().url(it.scratch.url()).schema("absent");
    let waited = db.build().unwrap().result::<()>(1, PATIENCE).await;
    assert!(matches!(waited, Err(ResultError::Other(e)) if e.kind() == ErrorKind::SchemaMissing));
}

#[tokio::test]
async fn a_wait_survives_the_runtime_that_began_the_polling() {
    let it = Installed::new().await;
    let id = enqueue(&it).await;
    let db = it.db.clone();
    let short_lived = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let _inside = runtime.enter();
        // Polled once: the task is spawned on a runtime that never runs it.
        assert!(futures_util::FutureExt::now_or_never(db.result::<u8>(id, PATIENCE)).is_none());
    });
    short_lived.await.unwrap();
    it.complete("default", "7").await;
    assert_eq!(
        within("the result", it.db.result::<u8>(id, PATIENCE))
            .await
            .unwrap(),
        7
    );
}

#[tokio::test]
async fn with_no_patience_a_result_is_looked_for_once() {
    let it = Installed::new().await;
    let id = enqueue(&it).await;
    let early = it.db.result::<u8>(id, Duration::ZERO).await;
    assert!(matches!(early, Err(ResultError::TimedOut { .. })));
    it.complete("default", "7").await;
    assert_eq!(it.db.result::<u8>(id, Duration::ZERO).await.unwrap(), 7);
}
