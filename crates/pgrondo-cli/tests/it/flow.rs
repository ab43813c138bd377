//! The commands for topics, back-offs, feeds, calls and unique keys.

use pgrondo_harness::within;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::installation::Installation;
use crate::program::finish;

#[tokio::test]
async fn a_publish_reaches_the_subscriptions_that_are_there() {
    let db = Installation::new().await;
    let unheard = db.run("publish order.paid").await;
    assert!(unheard.stderr.contains("No subscription") && unheard.ok().is_empty());
    let saved = db
        .json("subscriptions add receipt order.* send --queue mail --max-attempts 3")
        .await;
    assert_eq!(saved["options"], json!({"max_attempts": 3}));
    db.ok("subscriptions add audit # record").await;
    assert!(db.ok("subscriptions list").await.contains("order.*"));

    let ids = db.ok(r#"publish order.paid '{"n": 1}' --key acme"#).await;
    assert_eq!(ids, "1\n2");
    let job = db.json("jobs show 2").await;
    assert_eq!(
        json!([job["queue"], job["args"], job["key"], job["max_attempts"]]),
        json!(["mail", {"n": 1}, "acme", 3])
    );
    assert!(
        db.ok("jobs show 2")
            .await
            .contains(r#"{"topic":"order.paid"}"#)
    );

    db.ok("subscriptions remove receipt").await;
    assert_eq!(db.json("publish order.paid").await, json!({"ids": [3]}));
    for (call, status, cause) in [
        ("subscriptions remove audti", 1, r#"did you mean "audit""#),
        ("subscriptions add a order* k", 2, "not a whole word"),
        ("publish a..b", 2, "an empty word"),
        ("publish a --queue mail", 2, "chosen by its subscription"),
    ] {
        db.run(call).await.fails(status, cause);
    }
}

#[tokio::test]
async fn the_flags_reach_jobs_queues_and_schedules() {
    let db = Installation::new().await;
    let shared = "--key-rate 5/s --key-burst 3 --step-attempts 4";
    db.ok(&format!(
        "enqueue k --key a --cost 2 --on-dead page {shared}"
    ))
    .await;
    assert_eq!(
        db.json("jobs show 1").await["options"],
        json!({"key": "a", "key_rate": "5/s", "key_burst": 3, "step_attempts": 4, "cost": 2,
               "on_dead": {"kind": "page"}})
    );
    let on_dead = r#"--on-dead '{"kind": "page", "queue": "ops"}'"#;
    let said = db
        .ok(&format!("queues set default {shared} {on_dead}"))
        .await;
    assert!(said.ends_with("key-rate 5/s, key-burst 3, step-attempts 4, on-dead page."));
    assert_eq!(db.json("queues list").await[0]["on_dead"]["queue"], "ops");
    let off = "queues set default --key-rate off --step-attempts off --on-dead off";
    assert!(db.ok(off).await.ends_with("no limits."));
    assert_eq!(
        db.json("cron add a @daily k --jitter 5m").await["jitter"],
        300.0
    );
    db.run("enqueue k --on-dead {").await.fails(2, "not JSON");
    db.run("enqueue k --cost 0").await.fails(2, "cost must be");
}

#[tokio::test]
async fn a_back_off_holds_a_key_or_a_queue_until_a_resume() {
    let db = Installation::new().await;
    db.ok("enqueue k --key acme").await;
    for (call, who) in [("1h --key acme", "key"), ("2h", "queue")] {
        db.ok(&format!("queues back-off default {call}")).await;
        let why = db.ok("explain 1").await;
        assert!(why.starts_with(&format!("back_off: The {who}")), "{why}");
    }
    assert!(db.ok("queues list").await.contains("backs off"));
    assert_eq!(db.json("queues resume default").await["changed"], true);
    assert_eq!(db.json("explain 1").await["reason"], "no_worker");
}

#[tokio::test]
async fn a_unique_key_finds_signals_and_cancels_jobs() {
    let db = Installation::new().await;
    for call in [
        "a --unique-key o1",
        "b --unique-key o1 -q shop",
        "a --unique-key o2",
    ] {
        db.ok(&format!("enqueue {call}")).await;
    }
    let found = db.json("jobs list --unique-key o1").await;
    assert_eq!(
        json!([found[0]["id"], found[1]["id"], found[2]]),
        json!([2, 1, null])
    );
    db.ok("jobs signal-unique b o1 paid 12 --queue shop").await;
    let sent = "SELECT concat_ws(' ', id, name, payload) FROM pgrondo.sent_signal";
    assert_eq!(db.column(sent).await, ["2 paid 12"]);
    let missed = db.run("jobs signal-unique b o1 paid").await;
    missed.fails(1, "no live job");
    let unsure = db
        .run("jobs cancel --kind a --unique-key o1 --dry-run")
        .await;
    unsure.fails(2, "--dry-run");
    assert_eq!(
        db.json("jobs cancel --unique-key o1 --yes").await["changed"],
        2
    );
}

async fn start_a_job(db: &Installation) {
    db.ok("enqueue k").await;
    db.execute("SELECT pgrondo.claim('default', gen_random_uuid(), 7)")
        .await;
}

async fn append(db: &Installation, kind: &str, value: Value) {
    let sql = "SELECT pgrondo.append_feed('{7}', '{1}', ARRAY[$1::text], ARRAY[$2::jsonb])";
    db.sql.execute(sql, &[&kind, &value]).await.unwrap();
}

#[tokio::test]
async fn a_feed_is_followed_live_to_the_jobs_end_and_read_again_from_any_entry() {
    let db = Installation::new().await;
    start_a_job(&db).await;
    append(&db, "emit", json!({"n": 1})).await;
    assert_eq!(
        db.json("jobs follow 1 --no-wait").await["value"],
        json!({"n": 1})
    );
    let mut child = db.command("jobs follow 1").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next = async || {
        let line = within("a line", lines.next_line()).await.unwrap().unwrap();
        // Without its time.
        format!("{}{}", &line[..1], &line[10..])
    };
    assert_eq!(next().await, r#"1 emit   {"n":1}"#);
    let log = json!({"level": "warn", "message": "a\n\u{1b}[2J", "fields": {"x": 1}});
    append(&db, "log", log).await;
    assert_eq!(next().await, "2 warn   a");
    assert_eq!(next().await, r#"2 warn   \u{1b}[2J {"x":1}"#);
    append(&db, "output", json!("last words\n")).await;
    db.execute("SELECT pgrondo.finish('{7}', '{1}')").await;
    assert_eq!(next().await, "3 output last words");
    finish(child).await.fails(0, "Job 1 is completed.");

    let last = db.json("jobs follow 1 --after 2").await;
    assert_eq!(json!([last["seq"], last["type"]]), json!([3, "output"]));
    db.run("jobs follow 9").await.fails(1, "there is no job 9");
}

#[tokio::test]
async fn a_job_is_shown_with_the_jobs_that_it_called() {
    let db = Installation::new().await;
    start_a_job(&db).await;
    db.execute(r#"SELECT pgrondo.call_jobs(7, 1, 'pages', '[{"kind": "render"}]')"#)
        .await;
    let called = &db.json("jobs show 1").await["called_jobs"][0];
    assert_eq!(json!([called["id"], called["name"]]), json!([2, "pages"]));
    let shown = db.ok("jobs show 1").await;
    let row: Vec<_> = shown.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row, ["2", "pages", "render", "ready"]);
}
