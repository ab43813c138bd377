//! The worker while the database is away, not ready, or set up oddly.

use pgrondo::admin::JobState::*;
use pgrondo::{Client, Worker};
use pgrondo_harness::{OwnServer, Proxy, Scratch, wait_until};

use super::rig::*;

#[tokio::test]
async fn it_waits_for_the_server_then_for_the_schema_and_says_so() {
    let scratch = Scratch::new().await;
    let proxy = scratch.proxy();
    proxy.refuse();
    let worker = start(worker_at(proxy.url()).handle_any(succeed));
    worker.waits_for("waiting for the database").await;
    proxy.resume();
    worker.waits_for("pgrondo migrate").await;
    assert!(!worker.status().ready);

    let rig = Rig::at(scratch.url()).await;
    rig.reaches(rig.enqueue(job()).await, Completed).await;
    worker.asleep().await;
    assert_eq!(
        (worker.status().ready, worker.status().waiting_for),
        (true, None)
    );
}

#[tokio::test]
async fn it_waits_while_the_schema_is_older_or_newer_than_it_can_use() {
    let rig = Rig::new().await;
    let set = async |change: &str| {
        rig.pg
            .batch_execute(&format!("UPDATE pgrondo.version SET {change}"))
            .await
            .unwrap();
    };
    let keep_newest = "DELETE FROM pgrondo.version \
                       WHERE version < (SELECT max(version) FROM pgrondo.version)";
    rig.pg.batch_execute(keep_newest).await.unwrap();
    set("version = version - 1, oldest_client = version").await;
    let worker = start(rig.worker().handle_any(succeed));
    worker.waits_for("waiting for a migration").await;
    set("version = version + 100, oldest_client = oldest_client + 99").await;
    worker
        .waits_for("waiting for an upgrade of this program")
        .await;
    set("oldest_client = oldest_client - 99").await;
    worker.asleep().await;
}

#[tokio::test]
async fn it_can_be_stopped_while_it_waits() {
    let scratch = Scratch::new().await;
    let worker = start(worker_at(scratch.url()).handle_any(succeed));
    worker.waits_for("waiting for a migration").await;
    worker.stop().await;
}

#[tokio::test]
async fn after_a_crash_of_the_server_outcomes_land_and_the_doorbell_works() {
    let server = OwnServer::new().await;
    let rig = Rig::at(server.url()).await;
    let (worker, mut starts) = start_holding(rig.worker());
    let before = rig.enqueue(job()).await;
    let held = starts.next().await;

    server.crash().await;
    drop(held);
    worker.waits_for("waiting for the database").await;
    server.restart().await;

    let rig = Rig::at(server.url()).await;
    assert_eq!(rig.reaches(before, Completed).await.attempt, 1);
    worker.asleep().await;
    let after = rig.enqueue(job()).await;
    assert_eq!(starts.next().await.id(), after);
}

#[tokio::test]
async fn it_waits_on_a_standby_and_works_once_that_is_promoted() {
    let primary = OwnServer::new().await;
    drop(Rig::at(primary.url()).await);
    let standby = primary.standby().await;
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", primary.port(), standby.port());
    let url = primary
        .url()
        .replace(&format!("127.0.0.1:{}", primary.port()), &hosts);
    assert!(url.contains(&hosts));
    let (worker, mut starts) = start_holding(worker_at(&url));
    worker.asleep().await;

    primary.crash().await;
    worker.waits_for("waiting for a writable server").await;
    standby.promote().await;

    let rig = Rig::at(standby.url()).await;
    rig.count_reaches(ASLEEP_LOCKS, 1).await;
    let id = rig.enqueue(job()).await;
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn when_its_server_turns_read_only_the_listener_follows_to_the_next_host() {
    let (old, new) = tokio::join!(OwnServer::new(), OwnServer::new());
    let (old_rig, new_rig) = tokio::join!(Rig::at(old.url()), Rig::at(new.url()));
    let url = old.url().replace(
        &old.port().to_string(),
        &format!("{},127.0.0.1:{}", old.port(), new.port()),
    );
    let (worker, mut starts) = start_holding(worker_at(&url).lease(8 * SECOND));
    worker.asleep().await;

    for sql in [
        "ALTER SYSTEM SET default_transaction_read_only = on",
        "SELECT pg_reload_conf()",
    ] {
        old_rig.pg.batch_execute(sql).await.unwrap();
    }

    new_rig.count_reaches(ASLEEP_LOCKS, 1).await;
    let id = new_rig.enqueue(job()).await;
    assert_eq!(starts.next().await.id(), id);
}

#[tokio::test]
async fn a_finish_is_repeated_until_it_lands() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    let (worker, mut starts) = start_holding(worker_at(proxy.url()));
    let id = rig.enqueue(job().backoff(HOUR)).await;
    let held = starts.next().await;

    proxy.refuse();
    proxy.cut();
    held.end(Err("once".into()));
    worker.waits_for("waiting for the database").await;
    let trap = proxy.drop_answer_to("finish(");
    proxy.resume();
    trap.sprung().await;
    worker.stop().await;

    assert_eq!(
        (
            rig.job(id).await.state,
            rig.db.attempts(id).await.unwrap().len()
        ),
        (Retrying, 1)
    );
}

#[tokio::test]
async fn the_jobs_of_a_claim_whose_answer_is_lost_or_never_comes_are_released_at_no_cost() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(&rig.url);
    // Rescue would take a lease period, which is longer than a test waits.
    let (worker, mut starts) = start_holding(worker_at(proxy.url()).lease(HOUR).upkeep(false));
    worker.asleep().await;
    let trap = proxy.drop_answer_to("claim(");
    let id = rig.enqueue(job().max_attempts(1)).await;
    trap.sprung().await;
    let held = starts.next().await;
    assert_eq!((held.id(), held.attempt()), (id, 1));
    drop(held);
    worker.stop().await;

    let (worker, mut starts) =
        start_holding(worker_at(proxy.url()).lease(10 * SECOND).upkeep(false));
    worker.asleep().await;
    let trap = proxy.withhold_answer_to("claim(");
    let id = rig.enqueue(job().max_attempts(1)).await;
    trap.sprung().await;
    let held = starts.next().await;
    assert_eq!((held.id(), held.attempt()), (id, 1));
}

#[tokio::test]
async fn a_stricter_default_isolation_changes_nothing() {
    let scratch = Scratch::new().await;
    let strict = format!(
        "ALTER DATABASE {} SET default_transaction_isolation = serializable",
        scratch.name()
    );
    scratch
        .connect()
        .await
        .batch_execute(&strict)
        .await
        .unwrap();
    let rig = Rig::at(scratch.url()).await;
    rig.enqueue_many(500, job()).await;

    let workers = [(); 2].map(|()| start(rig.worker().handle_any(succeed)));
    rig.count_reaches(
        "pgrondo.jobs WHERE state = 'completed' AND attempt = 1",
        500,
    )
    .await;
    for worker in workers {
        worker.asleep().await;
        assert_eq!(worker.status().waiting_for, None);
    }
}

#[tokio::test]
async fn five_queues_run_on_the_smallest_pool_and_a_worker_has_two_connections_more() {
    let rig = Rig::new().await;
    let queues = ["a", "b", "c", "d", "e"];
    for (round, size) in [(1, 1), (2, 4)] {
        let proxy = Proxy::to(&rig.url);
        let client = Client::builder()
            .url(proxy.url())
            .pool_size(size)
            .build()
            .unwrap();
        for queue in queues {
            rig.enqueue_many(20, job().queue(queue)).await;
        }
        let worker = queues
            .into_iter()
            .fold(Worker::new(client).poll(None), Worker::queue);
        let worker =
            start(worker.handle_any(|ctx| async move { ctx.step("one", async { Ok(1) }).await }));
        wait_until("the jobs to complete", async || {
            let open = proxy.links().len();
            assert!(open <= size + 2, "{open} connections");
            rig.count("pgrondo.jobs WHERE state = 'completed'").await == round * 100
        })
        .await;
        worker.stop().await;
    }
}
