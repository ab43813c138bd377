//! One wait or step at a time: how it reaches its handler, and what a later run makes of it.

use std::future::pending;
use std::task::Poll;

use pgrondo::admin::JobState::*;
use pgrondo::testing::{self, Outcome};
use pgrondo::{Context, Failure, Target};
use serde_json::{Value, json};

use super::rig::*;
use super::scene::{Scene, note};

#[tokio::test]
async fn a_handler_that_drops_its_suspension_fails_loudly_and_runs_no_further_step() {
    let (rig, scene) = (Rig::new().await, Scene::new());
    async fn returns(ctx: Context) -> Result<Value, Failure> {
        tokio::select! {
            _ = ctx.sleep("day", HOUR) => Ok("a day has passed".into()),
            never = pending() => never,
        }
    }
    let outcome = testing::run(scene.worker(&rig, returns), job()).await;
    assert!(
        matches!(&outcome, Outcome::Fatal(error) if error.contains("(sleep day) is not over")),
        "{outcome:?}"
    );

    async fn steps(ctx: Context) -> Result<Value, Failure> {
        let _ = ctx.sleep("day", HOUR).await;
        ctx.step("refund", note(&ctx, "refund")).await?;
        Ok(Value::Null)
    }
    let outcome = testing::run(scene.worker(&rig, steps), job()).await;
    assert!(
        matches!(&outcome, Outcome::Failed(error) if error.contains("is not over")),
        "{outcome:?}"
    );
    assert_eq!(scene.done().len(), 0);
}

#[tokio::test]
async fn a_lone_wait_returns_its_suspension_wherever_it_is_awaited() {
    type Handler = fn(Context) -> futures_util::future::BoxFuture<'static, Result<Value, Failure>>;
    let handlers: [Handler; 4] = [
        |ctx| {
            Box::pin(async move {
                ctx.step("outer", ctx.sleep("nap", HOUR))
                    .await
                    .map(Value::from)
            })
        },
        |ctx| {
            Box::pin(async move {
                tokio::spawn(async move { ctx.sleep("nap", HOUR).await })
                    .await?
                    .map(Value::from)
            })
        },
        |ctx| {
            Box::pin(async move {
                Ok(ctx
                    .sleep("nap", HOUR)
                    .await
                    .map_err(|failure| format!("napping: {failure}"))?
                    .into())
            })
        },
        |ctx| {
            Box::pin(async move {
                let slept = ctx.sleep("nap", HOUR).await;
                tokio::task::yield_now().await;
                note(&ctx, "tidied up").await?;
                Ok(slept?.into())
            })
        },
    ];
    let (rig, scene) = (Rig::new().await, Scene::new());
    for handler in handlers {
        assert_eq!(
            testing::run(scene.worker(&rig, handler), job()).await,
            Outcome::Snoozed(HOUR)
        );
    }
    assert_eq!(scene.done(), ["tidied up"]);
}

#[tokio::test]
async fn a_lone_wait_that_is_always_slow_to_be_polled_gets_its_answer() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let mut vote = Box::pin(ctx.wait_for_signal::<u8>("vote", None));
        loop {
            if let Poll::Ready(vote) = futures_util::poll!(&mut vote) {
                return Ok(vote?.into());
            }
            tokio::time::sleep(50 * MS).await;
        }
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job()).await;
    rig.db.signal(id, "vote", &7).await.unwrap();
    let _worker = start(scene.worker(&rig, handler));
    assert_eq!(rig.result(id).await, (1, json!(7)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_may_block_its_task_on_a_step() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let step = ctx.step("one", async { Ok(json!(1)) });
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(step))
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    assert_eq!(
        testing::run(scene.worker(&rig, handler), job()).await,
        Outcome::Completed(json!(1))
    );
}

#[tokio::test]
async fn a_signal_that_was_taken_inside_a_step_is_not_given_out_again() {
    async fn both(ctx: &Context) -> Result<(Option<u8>, Option<u8>), Failure> {
        let one = ctx.wait_for_signal("vote", None).await?;
        let any = ctx.wait_for_any(&["yes", "no"], None).await?;
        Ok((one, any.map(|(_, payload)| payload)))
    }
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let longest_name = "x".repeat(1000);
        let first = ctx.step("outer", async {
            let first = ctx.step(&longest_name, both(&ctx)).await?;
            ctx.sleep("inside", HOUR).await?;
            Ok(first)
        });
        let first = first.await?;
        ctx.sleep("outside", HOUR).await?;
        Ok(json!([first, both(&ctx).await?]))
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job()).await;
    for (name, payload) in [("vote", 1), ("yes", 2), ("vote", 3), ("no", 4)] {
        rig.db.signal(id, name, &payload).await.unwrap();
    }
    testing::fast_forward(scene.worker(&rig, handler)).await;
    assert_eq!(rig.result(id).await, (1, json!([[1, 2], [3, 4]])));
}

#[tokio::test]
async fn a_name_that_is_used_twice_in_a_run_is_warned_of_and_a_replay_is_not() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        ctx.step("once", note(&ctx, "once")).await?;
        ctx.sleep("nap", HOUR).await?;
        for _ in 0..3 {
            ctx.step("send", note(&ctx, "send")).await?;
        }
        Ok(Value::Null)
    }
    let log = Log::capture();
    let (rig, scene) = (Rig::new().await, Scene::new());
    rig.enqueue(job()).await;
    testing::fast_forward(scene.worker(&rig, handler)).await;
    let warnings = log.lines("is used for more than one");
    assert!(
        warnings.len() == 1 && warnings[0].contains(r#""send""#),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn the_first_of_several_signals_comes_with_its_name_and_the_rest_stay() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let first = ctx.wait_for_any::<u8>(&["approve", "reject"], None).await?;
        let second = ctx.wait_for_any::<u8>(&["reject", "approve"], None).await?;
        let third = ctx.wait_for_any::<u8>(&["approve", "reject"], HOUR).await?;
        Ok(json!([first, second, third]))
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job().unique_key("order-7")).await;
    testing::drain(scene.worker(&rig, handler)).await;
    for (name, payload) in [("reject", 1), ("approve", 2)] {
        assert!(
            rig.db
                .signal_unique("task", "order-7", name, &payload, "default")
                .await
                .unwrap()
        );
    }
    testing::fast_forward(scene.worker(&rig, handler)).await;
    assert_eq!(rig.job(id).await.state, Blocked);
    testing::skip(&rig.db, HOUR).await;
    testing::drain(scene.worker(&rig, handler)).await;
    assert_eq!(
        rig.result(id).await,
        (1, json!([["reject", 1], ["approve", 2], null]))
    );
}
