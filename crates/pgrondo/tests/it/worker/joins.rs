//! Steps and waits under `join!` and `select!`.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use pgrondo::admin::JobState::*;
use pgrondo::testing::{self, Outcome};
use pgrondo::{Context, Failure, NewJob, Target, Worker};
use pgrondo_harness::wait_until;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::rig::*;

/// What the handlers did, and a gate at which a step waits for the test.
struct Scene {
    done: Mutex<Vec<&'static str>>,
    gate: Semaphore,
}

impl Scene {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            done: Mutex::default(),
            gate: Semaphore::new(0),
        })
    }

    fn done(&self) -> Vec<&'static str> {
        self.done.lock().unwrap().clone()
    }

    fn worker<F>(self: &Arc<Self>, rig: &Rig, handler: fn(Context) -> F) -> Worker
    where
        F: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        rig.worker().state(Arc::clone(self)).handle_any(handler)
    }
}

async fn note(ctx: &Context, what: &'static str) -> Result<(), Failure> {
    ctx.state::<Arc<Scene>>().done.lock().unwrap().push(what);
    Ok(())
}

async fn slow(ctx: &Context) -> Result<(), Failure> {
    note(ctx, "began").await?;
    drop(ctx.state::<Arc<Scene>>().gate.acquire().await?);
    note(ctx, "ended").await
}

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

/// After the race it waits again, so that a later run must find the same winner.
async fn sleep_or_signal(ctx: Context) -> Result<Value, Failure> {
    let winner = tokio::select! {
        _ = ctx.sleep("deadline", HOUR) => "sleep",
        _ = ctx.wait_for_signal::<()>("paid", None) => "signal",
    };
    note(&ctx, winner).await?;
    ctx.wait_for_signal::<()>("end", None).await?;
    Ok(winner.into())
}

#[tokio::test]
async fn every_run_has_the_same_winner_of_a_sleep_and_a_signal() {
    for winner in ["sleep", "signal"] {
        let (rig, scene) = (Rig::new().await, Scene::new());
        let drain = || testing::drain(scene.worker(&rig, sleep_or_signal));
        let id = rig.enqueue(job()).await;
        drain().await;
        assert_eq!((scene.done().len(), rig.job(id).await.state), (0, Blocked));

        if winner == "signal" {
            // No worker runs between the two.
            rig.db.signal(id, "paid", &()).await.unwrap();
        }
        testing::skip(&rig.db, HOUR).await;
        drain().await;
        rig.db.signal(id, "paid", &()).await.unwrap();
        rig.db.signal(id, "end", &()).await.unwrap();
        drain().await;
        assert_eq!(scene.done(), [winner; 2]);
        assert_eq!(rig.result(id).await, (1, json!(winner)));
    }
}

#[tokio::test]
async fn a_race_of_two_signals_wakes_for_either_and_leaves_the_loser_for_the_next() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let mut heard = Vec::new();
        for _ in 0..4 {
            heard.push(tokio::select! {
                a = ctx.wait_for_signal::<u8>("a", None) => a?,
                b = ctx.wait_for_signal::<u8>("b", None) => b?,
            });
        }
        Ok(json!(heard))
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    let id = rig.enqueue(job()).await;
    for (name, payload) in [("b", 1), ("a", 2), ("b", 3), ("b", 4)] {
        assert_eq!(testing::drain(scene.worker(&rig, handler)).await.other, 1);
        rig.db.signal(id, name, &payload).await.unwrap();
    }
    testing::drain(scene.worker(&rig, handler)).await;
    assert_eq!(rig.result(id).await, (1, json!([1, 2, 3, 4])));
}

async fn step_or_wait(ctx: Context) -> Result<Value, Failure> {
    let winner = tokio::select! {
        _ = ctx.step("work", slow(&ctx)) => "step",
        _ = ctx.sleep("deadline", MS * ctx.args::<u32>()?) => "sleep",
        _ = ctx.wait_for_signal::<()>("stop", None) => "signal",
    };
    ctx.sleep("afterwards", 2 * HOUR).await?;
    Ok(winner.into())
}

#[tokio::test]
async fn a_running_step_races_a_sleep_and_a_signal_and_is_not_begun_again() {
    for (winner, deadline) in [("step", 3_600_000), ("sleep", 300), ("signal", 3_600_000)] {
        let (rig, scene) = (Rig::new().await, Scene::new());
        let id = rig.enqueue(pgrondo::NewJob::new("race", &deadline)).await;
        let _worker = start(scene.worker(&rig, step_or_wait));
        wait_until("the step", async || {
            !scene.done().is_empty() || winner == "sleep"
        })
        .await;
        match winner {
            "step" => scene.gate.add_permits(1),
            "signal" => drop(rig.db.signal(id, "stop", &()).await.unwrap()),
            _ => {}
        }
        rig.reaches(id, Scheduled).await;
        let first_run = scene.done();

        rig.db.signal(id, "stop", &()).await.unwrap();
        testing::skip(&rig.db, 2 * HOUR).await;
        assert_eq!(rig.result(id).await, (1, json!(winner)));
        assert_eq!(scene.done(), first_run);
    }
}

#[tokio::test]
async fn of_two_steps_that_were_both_stored_the_same_one_wins_again() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let winner = tokio::select! {
            _ = ctx.step("a", async { Ok(()) }) => "a",
            _ = ctx.step("b", async { Ok(()) }) => "b",
        };
        note(&ctx, winner).await?;
        for round in 0..12 {
            ctx.sleep(&round.to_string(), HOUR).await?;
        }
        Ok(Value::Null)
    }
    let (rig, scene) = (Rig::new().await, Scene::new());
    rig.enqueue(job()).await;
    assert_eq!(
        testing::fast_forward(scene.worker(&rig, handler))
            .await
            .completed,
        1
    );
    assert_eq!(scene.done(), [scene.done()[0]; 13]);
}

#[tokio::test]
async fn a_deadline_that_is_pinned_outside_a_loop_ends_it_and_is_harmless_once_left_behind() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let mut deadline = std::pin::pin!(ctx.sleep("deadline", HOUR));
        let mut votes = 0;
        while votes < 2 {
            tokio::select! {
                _ = &mut deadline => break,
                _ = ctx.wait_for_signal::<()>("vote", None) => votes += 1,
            }
            tokio::time::sleep(ctx.args::<u32>()? * MS).await;
        }
        ctx.sleep("afterwards", HOUR / 60).await?;
        Ok(votes.into())
    }
    // A later run learns that the deadline has passed in the next round, or in the pause before it.
    for (votes, pause) in [(1, 5), (2, 0), (2, 150)] {
        let (rig, scene) = (Rig::new().await, Scene::new());
        let id = rig.enqueue(NewJob::new("poll", &pause)).await;
        for _ in 0..votes {
            rig.db.signal(id, "vote", &()).await.unwrap();
        }
        for _ in 0..3 {
            testing::drain(scene.worker(&rig, handler)).await;
            testing::skip(&rig.db, HOUR).await;
        }
        assert_eq!(rig.result(id).await, (1, json!(votes)));
    }
}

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
