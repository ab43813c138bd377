//! Steps, sleeps, signals, progress, parents, batches and completing in a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pgrondo::admin::JobState::*;
use pgrondo::{Batch, NewJob, Target};
use pgrondo_harness::{Proxy, connect, wait_until, within};
use serde_json::json;
use serde_json::value::RawValue;

use super::rig::*;

#[tokio::test]
async fn a_retry_skips_the_steps_that_succeeded() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().backoff(MS)).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        let first = ctx.step("first", async { Ok(ctx.attempt()) }).await?;
        ctx.step("nothing", async {
            if ctx.attempt() == 1 {
                Ok(())
            } else {
                Err("ran again".into())
            }
        })
        .await?;
        let flaky = async {
            if ctx.attempt() < 3 {
                Err("not yet".into())
            } else {
                Ok(ctx.attempt())
            }
        };
        Ok([first, ctx.step("flaky", flaky).await?])
    }));
    assert_eq!(rig.result(id).await, (3, json!([1, 3])));
}

#[tokio::test]
async fn a_step_is_stored_though_the_connection_drops() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let trap = proxy.drop_answer_to("save_steps(");
    let id = rig.enqueue(job()).await;
    let worker = worker_at(proxy.url());
    let _worker =
        start(worker.handle_any(|ctx| async move { ctx.step("one", async { Ok(7) }).await }));
    trap.sprung().await;
    assert_eq!(rig.result(id).await, (1, json!(7)));
}

#[tokio::test]
async fn a_durable_sleep_holds_no_slot_and_spends_no_attempt() {
    let rig = Rig::new().await;
    let long = rig.enqueue(NewJob::raw("nap", "3600000")).await;
    let short = rig.enqueue(NewJob::raw("nap", "100")).await;
    let works = Arc::new(AtomicUsize::new(0));
    let worker = rig.worker().concurrency(1).state(Arc::clone(&works));
    let _worker = start(worker.handle_any(|ctx| async move {
        let work = async { Ok(ctx.state::<Arc<AtomicUsize>>().fetch_add(1, SeqCst)) };
        ctx.step("work", work).await?;
        ctx.sleep("nap", MS * ctx.args::<u32>()?).await?;
        Ok("rested")
    }));

    assert_eq!(rig.result(short).await, (1, json!("rested")));
    assert_eq!(
        (
            rig.reaches(long, Scheduled).await.attempt,
            works.load(SeqCst)
        ),
        (0, 2)
    );
}

#[tokio::test]
async fn a_job_takes_its_signals_in_order_holds_no_slot_meanwhile_and_can_time_out() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job()).await;
    rig.db.signal(id, "vote", "early").await.unwrap();
    let worker = start(rig.worker().handle_any(|ctx| async move {
        let first: Option<String> = ctx.wait_for_signal("vote", None).await?;
        let second = ctx.wait_for_signal("vote", HOUR).await?;
        Ok([first, second, ctx.wait_for_signal("vote", 50 * MS).await?])
    }));
    wait_until("the wait", async || {
        rig.db.explain(id).await.unwrap().unwrap().reason == "signal"
    })
    .await;
    assert_eq!(worker.status().running, 0);

    rig.db.signal(id, "vote", "late").await.unwrap();
    assert_eq!(rig.result(id).await, (1, json!(["early", "late", null])));
}

#[tokio::test]
async fn progress_rides_the_heartbeat_and_a_checkpoint_survives_a_retry() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let id = rig.enqueue(job().backoff(MS)).await;
    let held = starts.next().await;
    assert_eq!(held.checkpoint::<u32>().await.unwrap(), None);

    held.progress(f64::NAN, "a\0");
    held.progress(7.0, "row\0 500");
    held.save_checkpoint(&500).await.unwrap();
    wait_until("the progress", async || {
        let progress = rig
            .job(id)
            .await
            .progress
            .map(|seen| (seen.fraction, seen.message));
        progress == Some((Some(1.0), Some("row\u{fffd} 500".to_owned())))
    })
    .await;
    let stale = held.clone();
    held.end(Err("interrupted".into()));

    let retry = starts.next().await;
    assert_eq!(
        stale.save_checkpoint(&1).await.unwrap_err().sqlstate(),
        Some("55000")
    );
    assert_eq!(retry.checkpoint().await.unwrap(), Some(500));
}

#[tokio::test]
async fn a_child_reads_its_parents_results() {
    let rig = Rig::new().await;
    let parents = [
        rig.enqueue(NewJob::raw("square", "3")).await,
        rig.enqueue(NewJob::raw("square", "4")).await,
    ];
    let child = rig.enqueue(NewJob::raw("sum", "{}").after(parents)).await;
    let worker = rig
        .worker()
        .handle_kind("square", |ctx| async move { Ok(ctx.args::<u32>()?.pow(2)) });
    let _worker = start(worker.handle_kind("sum", |ctx| async move {
        Ok(ctx
            .parents()
            .await?
            .iter()
            .map(|parent| parent.result::<u32>())
            .sum::<Result<u32, _>>()?)
    }));
    assert_eq!(rig.result(child).await, (1, json!(25)));
}

#[tokio::test]
async fn a_job_adds_to_its_own_batch() {
    let rig = Rig::new().await;
    let batch = Batch::new()
        .on_success(NewJob::raw("report", "{}"))
        .create(&rig.db)
        .await
        .unwrap();
    rig.enqueue(job().batch(batch)).await;
    rig.db.close_batch(batch).await.unwrap();
    let (_worker, mut starts) = start_holding(rig.worker());

    let held = starts.next().await;
    let added = job()
        .batch(held.batch().unwrap())
        .enqueue(held.client())
        .await
        .unwrap();
    drop(held);

    assert_eq!(starts.next().await.id(), added.id);
    assert_eq!(starts.next().await.kind(), "report");
}

#[tokio::test]
async fn a_job_completes_with_its_handlers_transaction_and_blocks_no_neighbour() {
    let rig = Rig::new().await;
    rig.enqueue_many(2, job()).await;
    let (_worker, mut starts) = start_holding(rig.worker().queue("default"));
    let (held, neighbour) = (starts.next().await, starts.next().await);
    let (id, neighbour_id) = (held.id(), neighbour.id());
    let mut own = connect(&rig.url).await;

    let completion = held.isolate().await.unwrap();
    let tx = own.transaction().await.unwrap();
    completion.complete(&tx, "undone").await.unwrap();
    tx.rollback().await.unwrap();
    let tx = own.transaction().await.unwrap();
    completion.complete(&tx, "paid").await.unwrap();
    let follow_up = job().queue("later").enqueue(&tx).await.unwrap().id;
    drop(neighbour);
    rig.reaches(neighbour_id, Completed).await;
    assert_eq!(rig.job(id).await.state, Running);
    tx.commit().await.unwrap();

    // Two beats find its lease empty, and it is left to tidy up all the same.
    for _ in 0..2 {
        let now: String = rig
            .pg
            .query_one("SELECT now()::text", &[])
            .await
            .unwrap()
            .get(0);
        held.progress(1.0, "tidying up");
        rig.count_reaches(&format!("pgrondo.workers WHERE beat_at > '{now}'"), 1)
            .await;
    }
    assert_eq!(held.stop_reason(), None);
    held.end(Err("too late to matter".into()));
    assert_eq!(rig.result(id).await, (1, json!("paid")));
    assert_eq!(rig.job(follow_up).await.state, Ready);
}

#[tokio::test]
async fn with_a_stale_lease_the_handlers_transaction_fails() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().concurrency(1).stop_grace(HOUR));
    let id = rig.enqueue(job()).await;
    let held = starts.next().await;
    let completion = held.isolate().await.unwrap();
    rig.pg
        .execute("SELECT pgrondo.release($1)", &[&held.leased().lease()])
        .await
        .unwrap();

    let mut own = connect(&rig.url).await;
    let tx = own.transaction().await.unwrap();
    tx.batch_execute("CREATE TABLE effect ()").await.unwrap();
    assert_eq!(
        completion.complete(&tx, &()).await.unwrap_err().sqlstate(),
        Some("55000")
    );
    tx.commit().await.unwrap();

    assert_eq!(rig.count("pg_tables WHERE tablename = 'effect'").await, 0);
    assert_eq!(rig.job(id).await.state, Ready);
    assert!(held.isolate().await.is_err());
}

#[tokio::test]
async fn a_handler_never_waits_for_the_transaction_that_completes_its_job() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker());
    rig.enqueue(job()).await;
    let held = starts.next().await;
    let completion = held.isolate().await.unwrap();
    let mut own = connect(&rig.url).await;
    let tx = own.transaction().await.unwrap();
    completion.complete(&tx, &()).await.unwrap();

    let worked = AtomicUsize::new(0);
    let step = || held.step("late", async { Ok(worked.fetch_add(1, SeqCst)) });
    let calls = async { tokio::join!(step(), held.sleep("nap", HOUR), held.save_checkpoint(&1)) };
    let (stepped, slept, saved) = within("the refusals", calls).await;
    for error in [
        stepped.unwrap_err().to_string(),
        slept.unwrap_err().to_string(),
        saved.unwrap_err().to_string(),
    ] {
        assert!(error.contains("is still open"), "{error}");
    }

    tx.rollback().await.unwrap();
    assert_eq!(step().await.unwrap(), 0);
}

#[tokio::test]
async fn a_step_whose_result_cannot_be_encoded_is_not_done_again() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().backoff(MS).max_attempts(2)).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        let by_pair = BTreeMap::from([((1, 2), 3)]);
        ctx.step("charge", async { Ok(by_pair) }).await.map(drop)
    }));
    let dead = rig.reaches(id, Dead).await;
    assert_eq!(dead.attempt, 1);
    assert!(dead.error.unwrap().contains(r#"the step "charge""#));
}

#[tokio::test]
async fn a_float_keeps_every_bit_in_args_steps_and_results() {
    let floats: Vec<_> = (1..200).map(|n| f64::from(n).sqrt() / 3e7).collect();
    let rig = Rig::new().await;
    let id = rig.enqueue(NewJob::new("floats", &floats)).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        ctx.step("copy", async { Ok(ctx.args::<Vec<f64>>()?) })
            .await
    }));
    assert_eq!(rig.db.result::<Vec<f64>>(id, HOUR).await.unwrap(), floats);
}

#[tokio::test]
async fn a_step_or_a_call_that_the_database_refuses_is_not_tried_again() {
    let rig = Rig::new().await;
    let twice = |kind| NewJob::raw(kind, "{}").backoff(MS).max_attempts(2);
    let step = rig.enqueue(twice("step")).await;
    let call = rig.enqueue(twice("call")).await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        if ctx.kind() == "call" {
            return ctx.call::<()>("child", job().key_limit(1)).await;
        }
        let work = async { Ok(RawValue::from_string("1e200000".to_owned())?) };
        ctx.step("charge", work).await.map(drop)
    }));
    for (id, cause) in [(step, "overflows"), (call, "needs a key")] {
        let dead = rig.reaches(id, Dead).await;
        assert_eq!(dead.attempt, 1, "{cause}");
        assert!(dead.error.as_ref().unwrap().contains(cause), "{dead:?}");
    }
}

#[tokio::test]
async fn completing_on_a_pool_is_warned_of() {
    let log = Log::capture();
    let rig = Rig::new().await;
    rig.enqueue_many(2, job()).await;
    let (_worker, mut starts) = start_holding(rig.worker());
    let [first, second] = [starts.next().await, starts.next().await];
    let completion = first.isolate().await.unwrap();
    completion.complete(&rig.pg, &()).await.unwrap();
    assert_eq!(log.lines("given a pool").len(), 0);
    let completion = second.isolate().await.unwrap();
    completion.complete(&rig.db, &()).await.unwrap();
    assert_eq!(log.lines("given a pool").len(), 1);
}
