//! Steps and waits under `select!`: every run of a job has the same winner.

use pgrondo::admin::JobState::*;
use pgrondo::{Context, Failure, NewJob, Target, testing};
use pgrondo_harness::wait_until;
use serde_json::{Value, json};

use super::rig::*;
use super::scene::{Scene, note, slow};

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
        let id = rig.enqueue(NewJob::new("race", &deadline)).await;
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
