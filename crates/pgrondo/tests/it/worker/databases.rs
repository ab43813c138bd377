//! One worker over several databases, whose ids collide.

use std::future::pending;

use pgrondo::admin::JobState;
use pgrondo::worker::{Queue, Stop};
use pgrondo::{Client, Context, Database, Schedule, Target, Worker};
use pgrondo_harness::{Proxy, Scratch, wait_until, within};
use serde_json::json;

use super::rig::{HOUR, Rig, SECOND, job, start, start_holding, succeed};

fn named(name: &str, url: &str) -> Database {
    Database::new(name, Client::builder().url(url).build().unwrap()).unwrap()
}

fn over(databases: &[(&str, &str)]) -> Worker {
    Worker::over(databases.iter().map(|(name, url)| named(name, url))).poll(None)
}

#[tokio::test]
async fn each_job_is_served_by_its_own_database() {
    let (eu, us) = tokio::join!(Rig::new(), Rig::new());
    let id = eu.enqueue(job()).await;
    assert_eq!(us.enqueue(job()).await, id);
    let worker = over(&[("eu", &eu.url), ("us", &us.url)])
        .schedule(Schedule::new("each", "@yearly", job()))
        .schedule(Schedule::new("one", "@yearly", job()).database("us"));
    let (worker, mut starts) = start_holding(worker);
    let mut held = starts.take(2).await;
    held.sort_by(|a, b| a.database().cmp(&b.database()));
    let (in_us, in_eu) = (held.pop().unwrap(), held.pop().unwrap());
    assert_eq!(
        [in_eu.database(), in_us.database()],
        [Some("eu"), Some("us")]
    );
    assert_eq!(
        worker.metric(r#"running{database="us",queue="default"}"#),
        1.0
    );

    job().queue("other").enqueue(in_us.client()).await.unwrap();
    let (others, schedules) = ("pgrondo.jobs WHERE queue = 'other'", "pgrondo.schedules");
    assert_eq!([eu.count(others).await, us.count(others).await], [0, 1]);
    assert_eq!(
        [eu.count(schedules).await, us.count(schedules).await],
        [1, 2]
    );

    (&us.db).cancel(id).await.unwrap();
    within("the cancel", in_us.cancelled()).await;
    assert_eq!(in_eu.stop_reason(), None);
    in_eu.end(Ok(json!("eu")));
    assert_eq!(eu.result(id).await, (1, json!("eu")));
    drop(in_us);

    // An idle database comes down to three connections, besides the test's own two.
    let connections =
        "pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    wait_until("spare connections to close", async || {
        eu.count(connections).await <= 5
    })
    .await;
    worker.stop().await;
    assert_eq!(us.count("pgrondo.workers").await, 0);
}

#[tokio::test]
async fn a_database_that_is_away_stalled_or_not_migrated_holds_up_no_other() {
    let (good, stalled, empty) = tokio::join!(Rig::new(), Rig::new(), Scratch::new());
    let (slow, away) = (Proxy::to(&stalled.url), empty.proxy());
    away.stall();
    let all = [
        ("away", away.url()),
        ("empty", empty.url()),
        ("slow", slow.url()),
        ("good", &*good.url),
    ];
    let (worker, mut starts) = start_holding(over(&all).concurrency(1).lease(HOUR));
    worker.waits_for("empty: waiting for a migration").await;
    wait_until("two databases to sleep", async || {
        (worker.status().queues.iter().filter(|queue| queue.asleep)).count() == 2
    })
    .await;

    // Its claim is for the only slot, and is never answered.
    let trap = slow.withhold_answer_to("claim(");
    stalled.enqueue(job()).await;
    stalled.count_reaches("pgrondo.running", 1).await;
    good.enqueue(job()).await;
    assert_eq!(starts.next().await.database(), Some("good"));
    let status = worker.status();
    let ready = status.databases.iter().map(|database| database.ready);
    assert_eq!(
        Vec::from_iter(ready),
        [false, false, true, true],
        "{status:?}"
    );
    assert!(status.ready);
    assert_eq!(worker.metric(r#"ready{database="empty"}"#), 0.0);
    drop(trap);
}

#[tokio::test]
async fn databases_are_added_and_drained_while_the_worker_runs() {
    let (eu, us) = tokio::join!(Rig::new(), Rig::new());
    let worker = over(&[]).queue(Queue::new("default")).shutdown_grace(HOUR);
    let (worker, mut starts) = start_holding(worker);
    worker.waits_for("no database").await;
    let id = eu.enqueue(job()).await;
    worker.set_databases([named("eu", &eu.url)]).unwrap();
    let first = starts.next().await;

    // A new URL leads to the installation that is still being drained.
    let moved = Proxy::to(&eu.url);
    worker.set_databases([named("eu", moved.url())]).unwrap();
    eu.enqueue(job()).await;
    let second = starts.next().await;
    let id_there = worker.status().databases[1].worker.clone();
    assert_eq!(first.stop_reason(), None);
    first.end(Ok(json!(1)));
    assert_eq!(eu.result(id).await, (1, json!(1)));
    wait_until("the old one to go", async || {
        worker.status().databases.len() == 1
    })
    .await;

    let twice = worker.set_databases([named("us", &us.url), named("us", &eu.url)]);
    assert!(
        twice
            .unwrap_err()
            .to_string()
            .contains("two databases are named us")
    );
    let all = [("eu", moved.url()), ("europe", &eu.url), ("us", &us.url)];
    worker
        .set_databases(all.map(|(name, url)| named(name, url)))
        .unwrap();
    worker
        .waits_for("europe: not served: the databases eu and europe are one")
        .await;
    assert_eq!(worker.status().databases[0].worker, id_there);

    worker.set_databases([named("us", &us.url)]).unwrap();
    let late = eu.enqueue(job()).await;
    us.enqueue(job()).await;
    assert_eq!(starts.next().await.database(), Some("us"));
    assert_eq!(second.stop_reason(), None);
    drop(second);
    eu.count_reaches("pgrondo.workers", 0).await;
    assert_eq!(eu.job(late).await.state, JobState::Ready);
    worker.stop().await;

    let worker = over(&[("eu", &eu.url), ("europe", moved.url())])
        .queue("none")
        .handle_any(succeed);
    let refusal = within("the refusal", worker.run_until(pending::<()>())).await;
    assert!(
        refusal
            .unwrap_err()
            .to_string()
            .contains("eu and europe are one")
    );
}

#[tokio::test]
async fn a_second_name_is_refused_though_the_only_database_was_replaced_since_the_start() {
    let eu = Rig::new().await;
    let worker = start(over(&[("eu", &eu.url)]).queue("none").handle_any(succeed));
    worker.asleep().await;
    // Like a restart of the server, this changes what tells the installation from others.
    let install = pgrondo::Schema::default().migration_sql();
    let replace = format!("ALTER SCHEMA pgrondo RENAME TO old; {install}");
    eu.pg.batch_execute(&replace).await.unwrap();
    let twin = Proxy::to(&eu.url);
    let both = [named("eu", &eu.url), named("europe", twin.url())];
    worker.set_databases(both).unwrap();
    worker.waits_for("europe: not served").await;
}

#[tokio::test]
async fn a_crash_is_not_blamed_on_a_job_that_had_company_from_another_database() {
    let (eu, us) = tokio::join!(Rig::new(), Rig::new());
    let id = eu.enqueue(job().max_attempts(1)).await;
    us.enqueue(job().max_attempts(1)).await;
    let both = [("eu", &*eu.url), ("us", &*us.url)];
    let (worker, mut starts) = start_holding(over(&both).lease(2 * SECOND));
    let held = starts.take(2).await;
    drop(worker);
    within("the stop", held[0].cancelled()).await;
    assert_eq!(held[0].stop_reason(), Some(Stop::Shutdown));
    let name = |context: Context| async move { Ok(context.database().map(str::to_owned)) };
    let _rescuer = start(over(&both).lease(2 * SECOND).handle_any(name));
    assert_eq!(eu.result(id).await, (1, json!("eu")));
    assert_eq!(us.result(id).await, (1, json!("us")));
}

#[tokio::test]
async fn a_test_skips_the_same_time_in_each_database() {
    let (eu, us) = tokio::join!(Rig::new(), Rig::new());
    eu.enqueue(job().delay(HOUR)).await;
    eu.enqueue(job().delay(2 * HOUR)).await;
    us.enqueue(job().delay(24 * HOUR)).await;
    let (sender, order) = std::sync::mpsc::channel();
    let worker = over(&[("eu", &eu.url), ("us", &us.url)]).handle_any(move |ctx| {
        sender.send(ctx.database().unwrap().to_owned()).unwrap();
        async { Ok(()) }
    });
    pgrondo::testing::fast_forward(worker).await;
    assert_eq!(order.try_iter().collect::<Vec<_>>(), ["eu", "eu", "us"]);
}
