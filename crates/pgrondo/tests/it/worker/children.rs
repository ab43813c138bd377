//! Children, typed results, topics, declarations and `on_dead`.

use pgrondo::admin::JobState::*;
use pgrondo::{
    Child, ChildFailed, Context, Death, Failure, Job, NewJob, OnDead, Options, Returns, Schedule,
    Subscription, Target, testing,
};
use pgrondo_harness::{PATIENCE, wait_until};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rig::*;

#[derive(Serialize, Deserialize)]
struct Square(i64);

impl Job for Square {
    const KIND: &str = "square";
}

impl Returns for Square {
    type Output = i64;
}

async fn square(Square(n): Square, _: Context) -> Result<i64, Failure> {
    match n {
        ..0 => Err(Failure::fatal("below zero")),
        _ => Ok(n * n),
    }
}

#[tokio::test]
async fn a_parent_on_one_slot_gets_typed_results_and_starts_no_child_twice() {
    let rig = Rig::new().await;
    let worker = rig.worker().concurrency(1).handle_typed(square);
    let _worker = start(worker.handle_any(|ctx| async move {
        let (one, many) = tokio::try_join!(
            ctx.call("one", Square(9)),
            ctx.gather("many", (1..=3).map(Square))
        )?;
        let untyped: i64 = ctx.call("untyped", NewJob::raw("square", "5")).await?;
        let none = ctx.gather("none", Vec::<Square>::new()).await?;
        Ok((one + untyped, many, none))
    }));
    let id = rig.enqueue(job()).await;
    assert_eq!(rig.result(id).await, (1, json!([106, [1, 4, 9], []])));
    assert_eq!(rig.count("pgrondo.jobs WHERE kind = 'square'").await, 5);

    let typed = Square(4).enqueue_typed(&rig.db).priority(1).await.unwrap();
    assert_eq!(typed.result(&rig.db, PATIENCE).await.unwrap(), 16);
}

#[tokio::test]
async fn a_childs_failure_is_raised_or_returned_on_request() {
    let rig = Rig::new().await;
    let _worker = start(
        rig.worker()
            .handle_typed(square)
            .handle_any(|ctx| async move {
                let each = ctx.try_gather("each", [Square(2), Square(-1)]).await?;
                let each: Vec<_> = each
                    .into_iter()
                    .map(|one| one.map_err(|failed| failed.error))
                    .collect();
                let raised = ctx.call("raised", Square(-1)).await.err();
                match raised
                    .as_ref()
                    .and_then(Failure::downcast_ref::<ChildFailed>)
                {
                    Some(failed) => Ok(json!([each, failed.state])),
                    None => Err(raised.unwrap()),
                }
            }),
    );
    let id = rig.enqueue(job()).await;
    assert_eq!(
        rig.result(id).await,
        (1, json!([[{"Ok": 4}, {"Err": "below zero"}], "dead"]))
    );
}

#[tokio::test]
async fn cancelling_a_parent_cancels_its_children_unless_they_are_detached() {
    let rig = Rig::new().await;
    let _worker = start(rig.worker().handle_any(|ctx| async move {
        let child = |queue| Child::new(Square(1)).queue(queue);
        tokio::try_join!(
            ctx.call("a", child("attached")),
            ctx.call("b", child("detached").detach())
        )
    }));
    let id = rig.enqueue(job()).await;
    rig.reaches(id, Blocked).await;
    rig.db.cancel(id).await.unwrap();
    rig.count_reaches(
        "pgrondo.jobs WHERE queue = 'attached' AND state = 'cancelled'",
        1,
    )
    .await;
    assert_eq!(
        rig.count("pgrondo.jobs WHERE queue = 'detached' AND state = 'ready'")
            .await,
        1
    );
}

#[tokio::test]
async fn a_death_enqueues_its_job() {
    #[derive(Serialize, Deserialize)]
    struct Page(Death);
    impl Job for Page {
        const KIND: &str = "page";
        const QUEUE: &str = "alerts";
    }
    let rig = Rig::new().await;
    let dying = Square(-1)
        .enqueue(&rig.db)
        .on_dead(OnDead::of::<Page>().priority(1));
    let id = dying.await.unwrap().id;
    testing::drain(rig.worker().handle(square)).await;
    let [Page(death)] = &testing::enqueued(&rig.db).await[..] else {
        panic!("not one page")
    };
    assert_eq!(
        (death.job, death.error.as_deref()),
        (id, Some("below zero"))
    );
    assert_eq!(
        rig.count("pgrondo.jobs WHERE queue = 'alerts' AND priority = 1")
            .await,
        1
    );
}

#[tokio::test]
async fn a_workers_subscribers_get_what_a_transaction_publishes() {
    let mut rig = Rig::new().await;
    let worker = rig
        .worker()
        .handle(square)
        .subscribe(Subscription::of::<Square>("squares", "numbers.*"));
    let worker = start(worker.subscribe(Subscription::new("audit", "#", "audit").queue("audit")));
    assert!(worker.ready().await);

    let tx = rig.pg.transaction().await.unwrap();
    assert_eq!(tx.publish("numbers.odd", &5).await.unwrap().len(), 2);
    tx.rollback().await.unwrap();
    let urgent = Options::new().priority(1);
    rig.db
        .publish_with("numbers.odd", &3, urgent)
        .await
        .unwrap();
    rig.count_reaches("pgrondo.jobs WHERE result = '9' AND priority = 1", 1)
        .await;
    assert_eq!(rig.count("pgrondo.jobs").await, 2);
    let elsewhere = rig
        .db
        .publish_with("numbers.odd", &3, Options::new().queue("q"))
        .await;
    assert!(
        elsewhere
            .unwrap_err()
            .to_string()
            .contains("chosen by its subscription")
    );
}

#[tokio::test]
async fn an_app_drops_what_its_new_version_lacks_once_the_old_one_has_gone() {
    let rig = Rig::new().await;
    let version = |name: &str| {
        let schedule = Schedule::new(name, "@yearly", job()).jitter(HOUR);
        let subscription = Subscription::new(name, "orders.paid", "task");
        start(
            rig.worker()
                .app("shop")
                .schedule(schedule)
                .subscribe(subscription)
                .handle_any(succeed),
        )
    };
    let names = async || {
        let sql = "SELECT jsonb_agg(name ORDER BY name) FROM (SELECT name FROM pgrondo.schedules WHERE jitter = 3600 \
                   UNION ALL SELECT name FROM pgrondo.topic_subscriptions) AS declared";
        rig.pg.query_one(sql, &[]).await.unwrap().get::<_, Value>(0)
    };
    let old = version("old");
    assert!(old.ready().await);
    let new = version("new");
    assert!(new.ready().await);
    assert_eq!(names().await, json!(["new", "new", "old", "old"]));
    old.stop().await;
    wait_until("the old names to go", async || {
        rig.db.maintain().await.unwrap();
        names().await == json!(["new", "new"])
    })
    .await;
}
