//! Steps and waits that are under way together, and are all awaited.

use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use pgrondo::admin::JobState::*;
use pgrondo::{Context, Failure, NewJob, Target, testing};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::rig::*;
use super::scene::{Scene, slow};

#[tokio::test]
async fn a_step_that_is_joined_with_a_sleep_and_a_signal_runs_once() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let (_, _, vote) = tokio::try_join!(
            ctx.step("charge", slow(&ctx)),
            ctx.sleep("cool-off", HOUR),
            ctx.wait_for_signal::<Value>("vote", None),
        )?;
        Ok(vote.into())
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job()).await;
    let _worker = start(scene.worker(&rig, handler));
    // Both waits have been found not to be over.
    rig.count_reaches("pgrondo.step", 2).await;
    scene.gate.add_permits(1);
    rig.reaches(id, Blocked).await;

    rig.db.signal(id, "vote", "yes").await.unwrap();
    rig.reaches(id, Scheduled).await;
    testing::skip(&rig.db, HOUR).await;
    assert_eq!(rig.result(id).await, (1, json!("yes")));
    assert_eq!(scene.done(), ["began", "ended"]);
}

#[tokio::test]
async fn joined_steps_share_a_commit_and_store_no_order() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let names: Vec<_> = (0..500).map(|n| n.to_string()).collect();
        try_join_all(names.iter().map(|name| ctx.step(name, async { Ok(()) }))).await?;
        Ok(Value::Null)
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    rig.enqueue(job()).await;
    assert_eq!(
        testing::drain(scene.worker(&rig, handler)).await.completed,
        1
    );
    assert_eq!(rig.count("pgrondo.step").await, 500);
    assert!(
        rig.count("(SELECT DISTINCT xmin::text FROM pgrondo.step) commits")
            .await
            < 25
    );
}

#[tokio::test]
async fn steps_that_are_taken_as_they_end_come_in_the_same_order_after_a_wait_or_a_failure() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let (ctx, gate) = (&ctx, &Semaphore::new(0));
        // The first ends last.
        let step = |n: u8| async move {
            let work = async {
                if n == 0 {
                    drop(gate.acquire_many(3).await?);
                }
                Ok(n)
            };
            ctx.step(&n.to_string(), work).await
        };
        let ended = stream::iter(0..4).map(step).buffer_unordered(2);
        let order: Vec<u8> = (ended.inspect(|_| gate.add_permits(1)).try_collect()).await?;
        match ctx.kind() {
            "sleeps" => ctx.sleep("nap", HOUR).await?,
            _ if ctx.attempt() == 1 => return Err("once".into()),
            _ => {}
        }
        Ok(order.into())
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let sleeps = rig.enqueue(NewJob::raw("sleeps", "{}")).await;
    let fails = rig.enqueue(NewJob::raw("fails", "{}")).await;
    testing::fast_forward(scene.worker(&rig, handler)).await;
    assert_eq!(rig.result(sleeps).await, (1, json!([1, 2, 3, 0])));
    assert_eq!(rig.result(fails).await, (2, json!([1, 2, 3, 0])));
}

#[tokio::test]
async fn waits_that_are_taken_as_they_end_keep_their_order_with_a_step_after_each() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let mut waits = FuturesUnordered::new();
        for name in ["a", "b", "c", "d"] {
            waits.push(ctx.wait_for_signal::<String>(name, None));
        }
        let mut order = Vec::new();
        while let Some(name) = waits.try_next().await? {
            let nth = order.len().to_string();
            let work = async {
                // The other answers come meanwhile, and lie unread.
                tokio::time::sleep(30 * MS).await;
                Ok(name.clone())
            };
            assert_eq!(ctx.step(&nth, work).await?, name);
            order.push(name);
        }
        ctx.sleep("nap", HOUR).await?;
        Ok(order.into())
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job().max_attempts(1)).await;
    for names in [&["b", "c", "d"][..], &["a"]] {
        for name in names {
            rig.db.signal(id, name, name).await.unwrap();
        }
        let drained = testing::fast_forward(scene.worker(&rig, handler)).await;
        assert_eq!(drained.errors, [""; 0]);
    }
    assert_eq!(rig.result(id).await.1[3], "a");
}
