//! What handlers emit and report, and those who follow it.

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryStreamExt};
use pgrondo::admin::JobState::*;
use pgrondo::{Client, FeedEntry, ResultError};
use pgrondo_harness::{Proxy, connect, wait_until, within};
use serde_json::{Value, json};

use super::rig::*;

fn values(entries: &[FeedEntry]) -> Vec<Value> {
    entries.iter().map(|entry| entry.value().unwrap()).collect()
}

async fn stored(rig: &Rig, id: i64) -> Vec<Value> {
    values(&rig.db.feed(id, 0).await.unwrap())
}

#[tokio::test]
async fn entries_are_written_in_order_in_few_commits_and_before_the_outcome() {
    let rig = Rig::new().await;
    let ids = rig.enqueue_many(3, job()).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        for n in 0..1500 {
            ctx.emit(&n).await?;
        }
        ctx.log(tracing::Level::WARN, "a\0b").await;
        Ok(())
    }));
    let last = json!({"level": "warn", "message": "a\u{fffd}b"});
    let expected: Vec<_> = (0..1500).map(Value::from).chain([last]).collect();
    for id in ids {
        let followed: Vec<_> = within("the feed", rig.db.follow(id, 0).try_collect())
            .await
            .unwrap();
        assert_eq!(values(&followed), expected);
        assert_eq!(rig.job(id).await.state, Completed);
    }
    assert!(
        rig.count("(SELECT DISTINCT xmin::text FROM pgrondo.feed_entry) commits")
            .await
            < 20
    );
}

#[tokio::test]
async fn entries_are_stored_before_the_step_or_the_completion_that_follows_them() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let id = rig.enqueue(job()).await;
    let held = starts.next().await;
    held.step("one", async { Ok(held.emit("in a step").await?) })
        .await
        .unwrap();
    let in_order = "pgrondo.feed_entry, pgrondo.step WHERE at < saved_at";
    assert_eq!(rig.count(in_order).await, 1);

    let completion = held.isolate().await.unwrap();
    held.emit("at the end").await.unwrap();
    completion.complete(&rig.pg, &()).await.unwrap();
    assert_eq!(stored(&rig, id).await, ["in a step", "at the end"]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_stores_nothing_twice() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let trap = proxy.drop_answer_to("append_feed(");
    let id = rig.enqueue(job()).await;
    let _worker =
        start(worker_at(proxy.url()).handle_any(|ctx| async move { Ok(ctx.emit("once").await?) }));
    trap.sprung().await;
    rig.reaches(id, Completed).await;
    assert_eq!(stored(&rig, id).await, ["once"]);
}

#[tokio::test]
async fn a_handler_waits_while_the_worker_has_too_much_to_write() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let id = rig.enqueue(job()).await;
    let held = starts.next().await;
    let lock = connect(&rig.url).await;
    lock.batch_execute("BEGIN; LOCK pgrondo.feed_entry")
        .await
        .unwrap();
    let large = "x".repeat(512 << 10);
    let emitted = (0..100)
        .take_while(|_| held.emit(&large).now_or_never().is_some())
        .count();
    assert_eq!(emitted, 8);

    lock.batch_execute("COMMIT").await.unwrap();
    within("room", held.emit(&large)).await.unwrap();
    drop(held);
    rig.reaches(id, Completed).await;
    assert_eq!(rig.count("pgrondo.feed_entry").await, 9);
}

#[tokio::test]
async fn a_job_that_emits_nothing_makes_no_call_for_its_feed() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let id = rig.enqueue(job()).await;
    let _worker = start(worker_at(proxy.url()).handle_any(succeed));
    rig.reaches(id, Completed).await;
    let sent = |text| proxy.links_that_sent(text).len();
    assert_eq!((sent("finish("), sent("append_feed(")), (1, 0));
}

#[tokio::test]
async fn a_thousand_followers_share_one_connection_and_each_resumes_where_it_was() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let db = Client::connect(proxy.url()).await.unwrap();
    let ids = rig.enqueue_many(10, job()).await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let held = starts.take(10).await;
    for held in &held {
        held.emit(&1).await.unwrap();
        held.emit(&2).await.unwrap();
    }
    let mut live = db.follow(ids[0], 0);
    assert_eq!(
        within("an entry", live.try_next())
            .await
            .unwrap()
            .unwrap()
            .seq,
        1
    );

    let follow = |n: usize| db.follow(ids[n % 10], n as i64 % 3).try_collect::<Vec<_>>();
    let followers = tokio::spawn(try_join_all((0..1000).map(follow)));
    for held in held {
        held.emit(&3).await.unwrap();
    }
    for (n, entries) in within("the feeds", followers)
        .await
        .unwrap()
        .unwrap()
        .iter()
        .enumerate()
    {
        assert_eq!(values(entries), [1, 2, 3][n % 3..]);
    }
    assert_eq!(proxy.accepted(), 1);
    assert!(matches!(
        db.follow(1 << 40, 0).try_next().await,
        Err(ResultError::Unknown { .. })
    ));
}

#[tokio::test]
async fn progress_that_a_heartbeat_skipped_is_sent_again_under_what_was_reported_since() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let id = rig.enqueue(job()).await;
    let held = starts.next().await;
    let (ticket, beat) = (connect(&rig.url).await, connect(&rig.url).await);
    ticket
        .batch_execute("BEGIN; SELECT FROM pgrondo.running FOR UPDATE")
        .await
        .unwrap();
    beat.batch_execute("BEGIN; SELECT FROM pgrondo.worker FOR UPDATE")
        .await
        .unwrap();
    held.progress(0.5, "older");
    let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%heartbeat(%'";
    rig.count_reaches(blocked, 1).await;

    held.leased().report_progress(None, Some("newer".into()));
    let last: jiff::Timestamp = rig
        .pg
        .query_one("SELECT beat_at FROM pgrondo.worker", &[])
        .await
        .unwrap()
        .get(0);
    beat.batch_execute("COMMIT").await.unwrap();
    rig.count_reaches(&format!("pgrondo.worker WHERE beat_at > '{last}'"), 1)
        .await;
    ticket.batch_execute("COMMIT").await.unwrap();

    wait_until("the progress", async || {
        rig.job(id).await.progress.is_some()
    })
    .await;
    let progress = rig.job(id).await.progress.unwrap();
    assert_eq!(
        (progress.fraction, progress.message.as_deref()),
        (Some(0.5), Some("newer"))
    );
}
