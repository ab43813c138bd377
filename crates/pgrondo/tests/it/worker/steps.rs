//! Steps that share a commit, and that come with their jobs.

use futures_util::future::join_all;
use pgrondo::admin::JobState::*;
use pgrondo_harness::{connect, within};
use serde_json::value::RawValue;

use super::rig::*;

const STEPS: &str = "pgrondo.step WHERE topic = 'step'";

#[tokio::test]
async fn the_steps_of_many_jobs_share_a_commit() {
    let rig = Rig::new().await;
    rig.enqueue_many(16, job()).await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let jobs = starts.take(16).await;
    let saves = jobs.iter().map(|job| job.leased().save_step("one", "1"));
    assert!(join_all(saves).await.iter().all(Result::is_ok));

    assert_eq!(rig.count(STEPS).await, 16);
    let commits = format!("(SELECT DISTINCT xmin::text FROM {STEPS}) commits");
    assert_eq!(rig.count(&commits).await, 1);
}

#[tokio::test]
async fn each_step_of_a_shared_commit_gets_its_own_answer() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().stop_grace(HOUR));
    rig.enqueue(job()).await;
    let ended = starts.next().await;
    let stale = ended.clone();
    drop(ended);
    rig.reaches(stale.id(), Completed).await;
    rig.enqueue(job()).await;
    let held = starts.next().await;

    let saves = [
        held.leased().save_step("first wins", "1"),
        held.leased().save_step("surrogate", r#""\ud800""#),
        held.leased().save_step("first wins", "2"),
        stale.leased().save_step("stale", "3"),
        held.leased().save_step("nul", r#""a\u0000""#),
        held.leased()
            .save_step("as jsonb", r#"{"bb":1e2,"a":null}"#),
        held.leased().save_step("null", "null"),
    ];
    let shown = |answer: pgrondo::Result<Box<RawValue>>| match answer {
        Ok(stored) => stored.to_string(),
        Err(error) => error.sqlstate().unwrap().to_owned(),
    };
    let answers = Vec::from_iter(join_all(saves).await.into_iter().map(shown));
    let as_jsonb = r#"{"a": null, "bb": 100}"#;
    let expected = [
        "1",
        "22P02",
        "1",
        "55000",
        "\"a\u{fffd}\"",
        as_jsonb,
        "null",
    ];
    assert_eq!(answers, expected);
    assert_eq!(rig.count(STEPS).await, 4);
}

#[tokio::test]
async fn a_step_waits_for_its_locked_ticket_and_holds_up_no_other() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    rig.enqueue(job()).await;
    let locked = starts.next().await;
    let mut other = connect(&rig.url).await;
    let tx = other.transaction().await.unwrap();
    let lock = "SELECT FROM pgrondo.running FOR UPDATE";
    assert_eq!(tx.execute(lock, &[]).await.unwrap(), 1);
    rig.enqueue(job()).await;
    let free = starts.next().await;

    let (late, ()) = tokio::join!(locked.leased().save_step("late", "1"), async {
        let early = within("the other step", free.leased().save_step("early", "2"));
        early.await.unwrap();
        assert_eq!(rig.count(STEPS).await, 1);
        tx.commit().await.unwrap();
    });
    assert_eq!(late.unwrap().get(), "1");
}

#[tokio::test]
async fn stored_steps_come_with_the_job_once_its_queue_has_used_steps() {
    let rig = Rig::new().await;
    let worker = rig
        .worker()
        .concurrency(1)
        .claim_ahead(std::time::Duration::ZERO);
    let (_worker, mut starts) = start_holding(worker.queue("default").queue("plain"));
    rig.enqueue(job().backoff(MS)).await;
    let first = starts.next().await;
    assert_eq!(first.leased().stored_steps(), None);
    first.step("one", async { Ok(1) }).await.unwrap();
    first.end(Err("again".into()));

    let retry = starts.next().await;
    assert_eq!(retry.leased().stored_steps(), Some(r#"{"one": 1}"#));
    // So nothing is read for it.
    rig.pg
        .execute("DELETE FROM pgrondo.step", &[])
        .await
        .unwrap();
    assert_eq!(retry.step("one", async { Ok(2) }).await.unwrap(), 1);
    drop(retry);

    for (queue, steps) in [("default", Some("{}")), ("plain", None)] {
        rig.enqueue(job().queue(queue)).await;
        assert_eq!(starts.next().await.leased().stored_steps(), steps);
    }
}

#[tokio::test]
async fn a_step_too_large_to_come_with_its_job_is_read_when_it_is_needed() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    rig.enqueue(job().backoff(MS)).await;
    let large = "x".repeat(2 << 20);
    for (attempt, work) in [(1, &*large), (2, "run again")] {
        let held = starts.next().await;
        assert_eq!(held.leased().stored_steps(), None);
        assert_eq!(held.step("small", async { Ok(attempt) }).await.unwrap(), 1);
        for work in [work, "asked twice"] {
            let stored = held.step("large", async { Ok(work.to_owned()) }).await;
            assert!(stored.unwrap() == large);
        }
        held.end(Err("again".into()));
    }
}
