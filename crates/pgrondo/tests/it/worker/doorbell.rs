//! Sleeping and waking, against the real locks.

use pgrondo::admin::JobState::*;
use pgrondo::{Client, Target, Worker};
use pgrondo_harness::{Pooler, Proxy, connect, wait_until, within};

use super::rig::*;

#[tokio::test]
async fn every_job_wakes_a_sleeping_worker_however_soon_it_follows_the_last() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker());
    for round in 0..40 {
        if round % 4 == 0 {
            worker.asleep().await;
        }
        let id = rig.enqueue(job()).await;
        assert_eq!(starts.next().await.id(), id);
    }
}

#[tokio::test]
async fn a_sleeping_worker_wakes_for_a_timer_earlier_than_the_one_it_knew() {
    let rig = Rig::new().await;
    rig.enqueue(job().delay(HOUR)).await;
    let (worker, mut starts) = start_holding(rig.worker());
    worker.asleep().await;
    let id = rig.enqueue(job().delay(200 * MS)).await;
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn twenty_workers_start_beside_an_open_producer_and_run_its_job_though_it_never_rings() {
    let rig = Rig::new().await;
    let mut producer = connect(&rig.url).await;
    let tx = producer.transaction().await.unwrap();
    let silent = job().enqueue(&tx).await.unwrap().id;
    let relations = rig.count("pg_class").await;

    let client = Client::connect(&rig.url).await.unwrap();
    let worker = || {
        Worker::new(client.clone())
            .poll(None)
            .upkeep(false)
            .handle_any(succeed)
    };
    let workers: Vec<_> = (0..20).map(|_| start(worker())).collect();
    rig.count_reaches(ASLEEP_LOCKS, 20).await;
    let other = rig.enqueue(job()).await;
    rig.reaches(other, Completed).await;
    assert!(
        workers
            .iter()
            .all(|worker| worker.status().ready && !worker.status().queues[0].asleep)
    );

    // They are still polling when the wake of that other job has long passed.
    let claims = workers[0].metric("claims_total");
    wait_until("more polls", async || {
        workers[0].metric("claims_total") >= claims + 12.0
    })
    .await;

    tx.commit().await.unwrap();
    rig.reaches(silent, Completed).await;
    assert_eq!(rig.count("pg_class").await, relations);
}

#[tokio::test]
async fn a_queue_that_is_dropped_with_a_bell_pending_and_added_again_still_wakes() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker());
    worker.asleep().await;
    worker.drop_queue("default");
    rig.count_reaches(ASLEEP_LOCKS, 0).await;
    worker.add_queue("default").unwrap();
    worker.asleep().await;
    worker.set_concurrency(0);
    let pending = rig.enqueue(job()).await;
    wait_until("the bell", async || worker.metric("bells_total") > 0.0).await;

    assert!(worker.drop_queue("default"));
    rig.db.cancel(pending).await.unwrap();
    worker.set_concurrency(1);
    for _ in 0..10 {
        worker.add_queue("default").unwrap();
        tokio::task::yield_now().await;
        worker.drop_queue("default");
    }
    rig.count_reaches(ASLEEP_LOCKS, 0).await;
    worker.add_queue("default").unwrap();
    worker.asleep().await;

    let id = rig.enqueue(job()).await;
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn a_busy_queue_stops_ringing_and_wakes_no_other_queue() {
    let rig = Rig::new().await;
    let apart = "SELECT n::text FROM generate_series(1, 300) n \
                 WHERE pgrondo.doorbell(n::text) <> pgrondo.doorbell('default') LIMIT 200";
    let names = rig.pg.query(apart, &[]).await.unwrap();
    let idle = names.iter().fold(rig.worker(), |worker, row| {
        worker.queue(row.get::<_, &str>(0))
    });
    let idle = start(idle.handle_any(succeed));
    let (busy, mut starts) = start_holding(rig.worker().concurrency(1));
    idle.asleep().await;
    busy.asleep().await;
    let claims = idle.metric("claims_total");

    rig.enqueue(job()).await;
    let held = starts.next().await;
    let its_lock = format!("{ASLEEP_LOCKS} AND objid = pgrondo._bell_key('default')");
    rig.count_reaches(&its_lock, 0).await;
    for _ in 0..20 {
        rig.enqueue(job()).await;
    }
    // Notifications arrive in order, so any bell would have come before this one.
    rig.db.cancel(held.id()).await.unwrap();
    within("the cancel", held.cancelled()).await;

    assert_eq!(busy.metric("bells_total"), 1.0);
    assert_eq!(
        (idle.metric("bells_total"), idle.metric("claims_total")),
        (0.0, claims)
    );
}

#[tokio::test]
async fn a_paused_queue_holds_no_lock_and_starts_again_on_resume() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker());
    worker.asleep().await;
    rig.db.pause("default", None, None).await.unwrap();
    rig.count_reaches(ASLEEP_LOCKS, 0).await;
    let id = rig.enqueue(job()).await;
    assert!(worker.status().queues[0].paused && starts.is_empty());

    rig.db.resume("default").await.unwrap();
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn any_queue_name_works() {
    let rig = Rig::new().await;
    let names = [
        "q".repeat(100),
        "a-b".into(),
        "it's \"pgrondo.\"".into(),
        "📬".into(),
    ];
    let (worker, mut starts) = start_holding(names.iter().fold(rig.worker(), Worker::queue));
    for name in names {
        worker.asleep().await;
        rig.enqueue(job().queue(&name)).await;
        assert_eq!(starts.next().await.queue(), name);
    }
}

#[tokio::test]
async fn the_safety_poll_finds_a_job_that_nobody_rang_for() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().poll(50 * MS));
    worker.asleep().await;
    let id = rig.enqueue(job().notify(false)).await;
    assert_eq!(starts.next().await.id(), id);
    assert_eq!(worker.metric("bells_total"), 0.0);
}

#[tokio::test]
async fn a_listener_that_falls_silent_is_replaced() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let (worker, mut starts) = start_holding(worker_at(proxy.url()));
    worker.asleep().await;
    let [listener] = &proxy.links_that_sent("LISTEN")[..] else {
        panic!("a worker has one listener");
    };
    assert!(listener.has_sent("SET idle_session_timeout"));

    listener.stall();
    let id = rig.enqueue(job()).await;
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn a_cancel_arrives_by_the_heartbeat_while_the_listener_is_down() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let (worker, mut starts) =
        start_holding(rig.worker().listen_url(proxy.url()).lease(8 * SECOND));
    let id = rig.enqueue(job()).await;
    let held = starts.next().await;
    proxy.refuse();
    proxy.cut();
    worker.waits_for("to listen for jobs").await;
    assert!(worker.status().ready);

    rig.db.cancel(id).await.unwrap();
    assert_eq!(
        within("the cancel", held.cancelled()).await,
        pgrondo::worker::Stop::Cancel
    );
}

#[tokio::test]
async fn behind_a_transaction_pooler_it_polls_and_takes_no_lock_unless_it_may_listen_directly() {
    let rig = Rig::new().await;
    let pooler = Pooler::to(&rig.url).await;
    let worker = start(worker_at(pooler.url()).handle_any(succeed));
    wait_until("the worker to poll", async || worker.status().polling).await;
    rig.reaches(rig.enqueue(job()).await, Completed).await;
    assert_eq!(rig.count(ASLEEP_LOCKS).await, 0);
    worker.stop().await;

    let worker = start(
        worker_at(pooler.url())
            .listen_url(&rig.url)
            .handle_any(succeed),
    );
    worker.asleep().await;
    rig.reaches(rig.enqueue(job()).await, Completed).await;
    assert!(!worker.status().polling);
}

#[tokio::test]
async fn a_bell_that_brings_no_job_costs_one_claim() {
    let rig = Rig::new().await;
    let worker = start(rig.worker().upkeep(false).handle_any(succeed));
    worker.asleep().await;
    let claims = worker.metric("claims_total");

    rig.pg
        .execute("SELECT pgrondo.wake('default')", &[])
        .await
        .unwrap();
    wait_until("the bell", async || worker.metric("bells_total") > 0.0).await;
    worker.asleep().await;
    assert_eq!(worker.metric("claims_total"), claims + 1.0);
}

#[tokio::test]
async fn a_worker_on_many_queues_claims_only_where_there_is_work_and_misses_no_timer_or_pause() {
    let rig = Rig::new().await;
    let name = |n: usize| format!("tenant-{n}");
    let waiting = rig.enqueue(job().queue(name(1100))).await;
    rig.db.pause(&name(7), None, None).await.unwrap();
    let worker = (0..1200).map(name).fold(rig.worker(), Worker::queue);
    let (worker, mut starts) = start_holding(worker.upkeep(false));
    assert_eq!(starts.next().await.id(), waiting);
    wait_until("all but the paused queue to sleep", async || {
        let mut queues = worker.status().queues.into_iter().enumerate();
        queues.all(|(n, queue)| if n == 7 { queue.paused } else { queue.asleep })
    })
    .await;

    // Its bell wakes enough queues for a look, which must tell when the job is due.
    let crowded = "SELECT min(q) FROM generate_series(100, 1199) n, concat('tenant-', n) q \
                   GROUP BY pgrondo.doorbell(q) ORDER BY count(*) DESC LIMIT 1";
    let crowded: String = rig.pg.query_one(crowded, &[]).await.unwrap().get(0);
    for job in [
        job().queue(&crowded).delay(300 * MS),
        job().queue(name(600)),
    ] {
        let id = rig.enqueue(job).await;
        assert_eq!(starts.next().await.id(), id);
    }
    let claims = worker.metric("claims_total");
    assert!(claims < 100.0, "{claims} claims");
}

#[tokio::test]
async fn a_job_that_another_worker_locks_and_then_does_not_take_is_not_slept_through() {
    let rig = Rig::new().await;
    let (worker, mut starts) = start_holding(rig.worker().upkeep(false));
    worker.asleep().await;
    let id = rig.enqueue(job().notify(false)).await;
    let mut rival = connect(&rig.url).await;
    let tx = rival.transaction().await.unwrap();
    let claim = "SELECT FROM pgrondo.claim('default', gen_random_uuid(), 1) WHERE id IS NOT NULL";
    assert_eq!(tx.execute(claim, &[]).await.unwrap(), 1);

    let claims = worker.metric("claims_total");
    rig.pg
        .execute("SELECT pgrondo.wake('default')", &[])
        .await
        .unwrap();
    wait_until("a claim", async || worker.metric("claims_total") > claims).await;
    tx.rollback().await.unwrap();
    assert_eq!(starts.next().await.id(), id);
}
