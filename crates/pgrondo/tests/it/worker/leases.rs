//! Heartbeats, rescue and fencing.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use pgrondo::admin::JobState::*;
use pgrondo::worker::Stop;
use pgrondo_harness::{Proxy, connect, wait_until, within};

use super::rig::*;

const LEASE: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_successor_on_the_same_host_rescues_a_killed_workers_job() {
    let rig = Rig::new().await;
    let id = rig.enqueue(job().backoff(MS)).await;
    let (killed, mut starts) = start_holding(rig.worker().lease(LEASE));
    let mut held = starts.next().await;
    let old_id = killed.id().to_owned();
    drop(killed);
    held.aborted().await;

    let (successor, mut starts) = start_holding(rig.worker().lease(LEASE).upkeep(false));
    assert_ne!(successor.id(), old_id);
    let held = starts.next().await;
    assert_eq!((held.id(), held.attempt()), (id, 2));
    wait_until("the count", async || {
        successor.metric("rescues_total") == 1.0
    })
    .await;
}

#[tokio::test]
async fn no_job_starts_twice_while_handlers_block_every_thread_for_three_lease_periods() {
    // A stall of half a lease rightly costs a worker its jobs, and this one holds its job for long.
    const LEASE: Duration = Duration::from_secs(6);
    let rig = Rig::new().await;
    let id = rig.enqueue(job().backoff(MS)).await;
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let worker = rig
        .worker()
        .lease(LEASE)
        .upkeep(false)
        .handle_any(move |ctx| {
            let _ = blocked.lock().unwrap().recv();
            async move { Ok(ctx.stop_reason().is_none()) }
        });
    let control = worker.control();
    let thread = std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(worker.run_until(pending::<()>()))
    });
    wait_until("the job to start", async || control.status().running == 1).await;

    let (_rival, starts) = start_holding(rig.worker().lease(LEASE));
    let beat_late = format!(
        "pgrondo.worker w, pgrondo.job({id}) j WHERE w.id = '{}' AND w.beat_at > j.started_at + 3 * w.lease",
        control.id()
    );
    rig.count_reaches(&beat_late, 1).await;
    drop(unblock);

    let job = rig.reaches(id, Completed).await;
    assert_eq!((job.attempt, job.result.unwrap().get()), (1, "true"));
    assert!(starts.is_empty());
    control.shutdown();
    tokio::task::spawn_blocking(|| thread.join())
        .await
        .unwrap()
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_worker_that_is_cut_off_stops_its_handler_before_another_starts_the_job() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let worker = worker_at(proxy.url()).lease(2 * LEASE).stop_grace(HOUR);
    let (cut_off, mut own_starts) = start_holding(worker);
    let id = rig.enqueue(job().backoff(MS)).await;
    let first = own_starts.next().await;
    let (rival, mut starts) = start_holding(rig.worker().lease(4 * LEASE));

    proxy.stall();
    let second = starts.next().await;
    assert_eq!(
        (first.stop_reason(), first.is_aborted()),
        (Some(Stop::LeaseLost), true)
    );
    cut_off.waits_for("waiting for the database").await;

    // Its late finish changes nothing, and it goes back to work.
    proxy.cut();
    proxy.resume();
    rival.drop_queue("default");
    let next = rig.enqueue(job()).await;
    assert_eq!(own_starts.next().await.id(), next);
    assert_eq!(cut_off.metric("fences_total"), 1.0);
    drop(second);
    assert_eq!(rig.reaches(id, Completed).await.attempt, 2);
}

#[tokio::test]
async fn a_handler_whose_job_was_taken_away_is_stopped() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().concurrency(1));
    rig.enqueue(job()).await;
    let held = starts.next().await;

    rig.pg
        .execute("SELECT pgrondo.release($1)", &[&held.leased().lease()])
        .await
        .unwrap();
    held.progress(0.5, "this brings the next beat forward");

    assert_eq!(within("the stop", held.cancelled()).await, Stop::LeaseLost);
    assert_eq!(worker.metric("fences_total"), 0.0);
}

#[tokio::test]
async fn a_locked_ticket_delays_only_its_own_finish_and_holds_no_slot() {
    let rig = Rig::new().await;
    let (_worker, mut starts) = start_holding(rig.worker().concurrency(1));
    let locked = rig.enqueue(job()).await;
    let held = starts.next().await;
    let mut locker = connect(&rig.url).await;
    let tx = locker.transaction().await.unwrap();
    assert_eq!(
        tx.execute("SELECT FROM pgrondo.running FOR UPDATE", &[])
            .await
            .unwrap(),
        1
    );

    drop(held);
    let other = rig.enqueue(job()).await;
    drop(starts.next().await);
    rig.reaches(other, Completed).await;
    assert_eq!(rig.job(locked).await.state, Running);

    tx.commit().await.unwrap();
    assert_eq!(rig.reaches(locked, Completed).await.attempt, 1);
}

#[tokio::test]
async fn jobs_that_were_twice_present_at_a_crash_each_run_as_the_only_job_held() {
    let rig = Rig::new().await;
    rig.enqueue_many(3, job()).await;
    for lease in [1, 2] {
        let crash = format!(
            r#"CREATE TEMP TABLE held_{lease} AS SELECT id FROM pgrondo.claim('default', gen_random_uuid(), {lease}, 3);
               SELECT pgrondo.finish(array_agg({lease}::bigint), array_agg(id),
                                     array_agg('{{"outcome": "crashed", "error": "died", "alone": false}}'::jsonb))
               FROM held_{lease} WHERE id IS NOT NULL"#
        );
        rig.pg.batch_execute(&crash).await.unwrap();
    }
    rig.enqueue_many(3, job()).await;

    let (_worker, mut starts) = start_holding(rig.worker());
    let mut solos = 0;
    for _ in 0..6 {
        let held = starts.next().await;
        if held.leased().is_solo() {
            solos += 1;
            assert_eq!(rig.count("pgrondo.jobs WHERE state = 'running'").await, 1);
        }
    }
    assert_eq!(solos, 3);
    rig.count_reaches("pgrondo.jobs WHERE state = 'completed' AND attempt = 1", 6)
        .await;
}
