//! The commands that read and change jobs, queues, schedules and storage.

use pgrondo_harness::wait_until;
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::program::{answer_at_terminal, finish};

fn each(records: &Value, field: &str) -> Value {
    records
        .as_array()
        .unwrap()
        .iter()
        .map(|record| record[field].clone())
        .collect()
}

async fn fill(db: &Installation, queue: &str, jobs: u32) {
    let args = format!("ARRAY(SELECT to_jsonb(n) FROM generate_series(1, {jobs}) n)");
    db.execute(&format!(
        "SELECT pgrondo.enqueue_many('send', {args}, '{queue}')"
    ))
    .await;
}

async fn states(db: &Installation) -> Vec<String> {
    db.column("SELECT concat_ws(' ', queue, state, count(*)) FROM pgrondo.jobs GROUP BY queue, state ORDER BY 1").await
}

#[tokio::test]
async fn a_list_is_filtered_and_paged_to_its_end() {
    let db = Installation::new().await;
    assert_eq!(db.json("jobs list").await, json!([]));
    fill(&db, "mail", 2_100).await;
    fill(&db, "other", 3).await;
    assert_eq!(
        each(&db.json("jobs list --queue mail -n 2").await, "args"),
        json!([2100, 2099])
    );
    let all: Value = (1..=2_100).rev().collect();
    assert_eq!(
        each(
            &db.json("jobs list --queue mail --since 1h --all").await,
            "args"
        ),
        all
    );
    assert_eq!(db.json("jobs list --until 1h").await, json!([]));

    let page = db.run("jobs list").await;
    assert!(page.stderr.contains("--before"), "{page:?}");
    let table = page.ok();
    let column = table.find("KIND").unwrap();
    assert_eq!(
        table
            .lines()
            .filter(|line| line[column..].starts_with("send"))
            .count(),
        50
    );
    db.run("jobs list --state finished")
        .await
        .fails(2, "completed");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let db = Installation::new().await;
    fill(&db, "mail", 3).await;
    std::fs::write(db.sandbox.path().join("a.jsonl"), "{}\n").unwrap();
    for call in [
        "jobs list",
        "jobs list --json",
        "completions bash",
        "enqueue a --file a.jsonl --dry-run",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let finished = finish(db.command(call).stdout(writer).spawn().unwrap()).await;
        assert_eq!(
            (finished.status, finished.stderr.as_str()),
            (Some(0), ""),
            "{call}"
        );
    }
}

#[tokio::test]
async fn a_jobs_text_cannot_steer_the_terminal() {
    let db = Installation::new().await;
    let id = db
        .ok("enqueue 'a\u{1b}[2J' '\"\u{9b}2J\"' --queue 'q\u{1b}[2J' --key '\u{202e}'")
        .await;
    let outcome = r#"'{"outcome": "failed", "fatal": true, "error": "first\n\u001b[2Jsecond"}'"#;
    db.work("q\u{1b}[2J", outcome).await;
    for call in [
        &format!("jobs show {id}"),
        "jobs list",
        "dead list",
        "queues list",
    ] {
        let shown = db.ok(call).await;
        assert!(
            shown.contains("[2J") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{shown:?}"
        );
    }
}

#[tokio::test]
async fn single_jobs_are_changed_without_a_question() {
    let db = Installation::new().await;
    let id = db.ok("enqueue remind '\"secret\"' --delay 1h").await;
    assert!(
        db.ok(&format!("explain {id}"))
            .await
            .starts_with("scheduled: ")
    );
    db.ok(&format!("jobs retry {id}")).await;
    db.ok(&format!("jobs move {id} --to slow")).await;
    assert_eq!(states(&db).await, ["slow ready 1"]);
    db.ok(&format!("jobs signal {id} go 1")).await;
    db.run(&format!("jobs erase {id}")).await.fails(2, &id);

    db.run(&format!("jobs cancel 987654 {id}"))
        .await
        .fails(1, "there is no job 987654");
    db.run(&format!("jobs cancel {id}"))
        .await
        .fails(1, "is cancelled");
    db.run(&format!("jobs signal {id} go"))
        .await
        .fails(1, "is cancelled");
    db.ok(&format!("jobs erase {id}")).await;
    assert!(!db.ok(&format!("jobs show {id}")).await.contains("secret"));
    for call in [
        "explain 987654",
        "jobs show 987654",
        "jobs signal 987654 go",
    ] {
        db.run(call).await.fails(1, "there is no job 987654");
    }
}

#[tokio::test]
async fn cancelling_a_running_job_says_that_it_was_only_asked() {
    let db = Installation::new().await;
    let id = db.ok("enqueue slow").await;
    db.execute("SELECT pgrondo.claim('default', gen_random_uuid(), 1)")
        .await;
    db.run(&format!("jobs cancel {id}"))
        .await
        .fails(0, "was asked to stop");
}

#[tokio::test]
async fn a_bulk_change_needs_a_choice_and_a_yes() {
    let db = Installation::new().await;
    fill(&db, "mail", 2_500).await;
    fill(&db, "other", 2).await;
    db.run("jobs cancel --yes")
        .await
        .fails(2, "no jobs are chosen");
    db.run("jobs cancel --search '' --yes")
        .await
        .fails(2, "empty");
    db.run("jobs cancel --queue mail")
        .await
        .fails(2, "cancel 2,500 jobs");
    assert_eq!(
        db.json("jobs cancel --all --dry-run").await["matched"],
        2_502
    );
    assert_eq!(states(&db).await, ["mail ready 2500", "other ready 2"]);

    assert_eq!(
        db.ok("jobs move --queue mail --to post --yes").await,
        "Moved 2,500 jobs."
    );
    assert_eq!(
        db.json("jobs cancel --queue post --yes").await["changed"],
        2_500
    );
    assert_eq!(states(&db).await, ["other ready 2", "post cancelled 2500"]);
}

#[tokio::test]
async fn on_a_terminal_the_answer_decides() {
    let db = Installation::new().await;
    fill(&db, "mail", 2).await;
    for (answer, status, state) in [("\n", 1, "mail ready 2"), ("y\n", 0, "mail cancelled 2")] {
        answer_at_terminal(&mut db.command("jobs cancel --all"), answer)
            .await
            .fails(status, "This will cancel 2 jobs. Go on?");
        assert_eq!(states(&db).await, [state]);
    }
}

#[tokio::test]
async fn dead_jobs_are_grouped_replayed_and_discarded_by_cause() {
    let db = Installation::new().await;
    fill(&db, "mail", 6).await;
    let outcome = "jsonb_build_object('outcome', 'failed', 'fatal', true, 'error',
        CASE WHEN id % 3 = 0 THEN 'no mailbox ' ELSE 'timed out after ' END || id)";
    db.work("mail", outcome).await;
    let causes = db.json("dead list").await;
    assert_eq!(each(&causes, "jobs"), json!([4, 2]));

    let replay = format!(
        "dead replay --cause '{}'",
        causes[0]["cause"].as_str().unwrap()
    );
    assert_eq!(
        db.ok(&format!("{replay} --dry-run")).await,
        "This would replay 4 jobs."
    );
    db.run(&format!("{replay} --rate fast --yes"))
        .await
        .fails(2, "rate");
    assert_eq!(
        db.ok(&format!("{replay} --rate 1/h --yes")).await,
        "Replayed 4 jobs."
    );
    let hours = "SELECT round(extract(epoch FROM run_at - now()) / 3600)::int::text
        FROM pgrondo.jobs WHERE state <> 'dead' ORDER BY run_at";
    assert_eq!(db.column(hours).await, ["0", "1", "2", "3"]);

    assert_eq!(
        db.ok("dead discard --error MAILBOX --yes").await,
        "Discarded 2 jobs."
    );
    assert_eq!(db.json("dead list").await, json!([]));
    db.run("dead replay 987654")
        .await
        .fails(1, "there is no job to replay");
}

#[tokio::test]
async fn a_queue_is_paused_and_limited() {
    let db = Installation::new().await;
    let id = db.ok("enqueue send --queue mail").await;
    db.ok("queues pause mail --reason 'provider down' --by ada")
        .await;
    assert!(db.ok("queues list").await.contains("by ada: provider down"));
    assert_eq!(db.json(&format!("explain {id}")).await["reason"], "paused");
    assert_eq!(db.json("queues resume mail").await["changed"], true);
    db.run("queues pause mial")
        .await
        .fails(0, "Did you mean \"mail\"?");

    db.ok("rate-limits set smtp 5/s --burst 7").await;
    db.ok("queues set mail --rate 10/s --key-limit 2 --max-running 9 --rate-limits smtp")
        .await;
    assert_eq!(
        each(&db.json("rate-limits list").await, "queues"),
        json!([["mail"]])
    );
    db.run("rate-limits remove smtp").await.fails(2, "mail");
    let queue = db
        .json("queues set mail --max-running off --rate-limits off")
        .await;
    assert_eq!(
        json!([queue["rate"], queue["key_limit"], queue["max_running"]]),
        json!(["10/s", 2, null])
    );
    db.ok("rate-limits remove smtp").await;
    db.run("rate-limits remove smtp")
        .await
        .fails(1, "there is no rate limit");
    db.run("queues set mail --rate fast").await.fails(2, "rate");
    db.run("queues set mail").await.fails(2, "--rate");
    assert_eq!(db.json("queues list --totals").await[0]["enqueued"], 1);
}

#[tokio::test]
async fn a_schedule_is_saved_previewed_run_paused_and_removed() {
    let db = Installation::new().await;
    db.ok("cron add nightly '30 2 * * *' report 7 --timezone Europe/Berlin -q reports --priority 1 --overlap skip").await;
    let next = db.json("cron next nightly -n 2 --after 2027-01-10").await;
    assert_eq!(
        next,
        json!(["2027-01-10T01:30:00Z", "2027-01-11T01:30:00Z"])
    );
    assert!(
        db.ok("cron next @daily --after 2027-01-10")
            .await
            .starts_with("Mon 2027-01-11 00:00:00 UTC")
    );

    let job = db
        .json(&format!("jobs show {}", db.ok("cron run nightly").await))
        .await;
    assert_eq!(
        json!([job["kind"], job["args"], job["queue"], job["priority"]]),
        json!(["report", 7, "reports", 1])
    );
    db.ok("cron pause nightly").await;
    assert!(db.ok("cron list").await.contains("paused"));
    db.ok("cron resume nightly").await;
    let saved = &db.json("cron list").await[0];
    assert_eq!(
        json!([saved["paused"], saved["overlap"]]),
        json!([false, "skip"])
    );

    db.run("cron add bad '61 * * * *' report")
        .await
        .fails(2, "61");
    db.run("cron add bad @daily report --timezone Europe/Berln")
        .await
        .fails(2, "Europe/Berln");
    db.run("cron remove nightyl")
        .await
        .fails(1, "did you mean \"nightly\"?");
    db.ok("cron remove nightly").await;
    assert_eq!(db.json("cron list").await, json!([]));
}

#[tokio::test]
async fn a_batch_is_filled_closed_and_cancelled() {
    let db = Installation::new().await;
    let batch = db
        .ok("batches create --name import --on-success publish")
        .await;
    db.feed(&format!("enqueue row --file - --batch {batch}"), "[1,2,3]")
        .await
        .ok();
    let closed = db.json(&format!("batches close {batch}")).await;
    assert_eq!(
        json!([closed["state"], closed["pending"]]),
        json!(["running", 3])
    );
    db.run(&format!("batches cancel {batch}"))
        .await
        .fails(2, "3 jobs pending");
    db.ok(&format!("batches cancel {batch} --yes")).await;
    assert_eq!(
        each(&db.json("batches list").await, "cancelled"),
        json!([3])
    );
    assert!(
        db.ok(&format!("batches show {batch}"))
            .await
            .contains("import")
    );
    db.run("batches show 987654")
        .await
        .fails(1, "there is no batch");
}

#[tokio::test]
async fn workers_are_listed_with_what_they_report() {
    let db = Installation::new().await;
    let info = r#"{"queues": ["mail"], "host": "box-7", "pid": 4711, "lease": "1h"}"#;
    db.execute(&format!(
        "SELECT pgrondo.heartbeat(gen_random_uuid(), '{{}}', '{info}')"
    ))
    .await;
    let table = db.ok("workers list").await;
    assert!(
        ["alive", "box-7", "4711", "mail"]
            .iter()
            .all(|part| table.contains(part)),
        "{table}"
    );
}

#[tokio::test]
async fn upkeep_is_held_and_released_and_then_removes_history() {
    let db = Installation::new().await;
    assert_eq!(db.ok("config get retention").await, "24h");
    db.run("config set retension 1h")
        .await
        .fails(2, "retention");
    db.run("config set retention soon").await.fails(2, "soon");
    db.run("config get retension").await.fails(2, "retention");
    db.ok("config set retention 1s").await;
    db.ok("config set snapshot_grace 0s").await;
    assert_eq!(db.json("config get").await["retention"], "1s");

    assert!(db.ok("upkeep hold --for 2h").await.contains("(in 1h5"));
    assert!(db.ok("upkeep hold").await.contains("until it is released"));
    assert!(db.ok("upkeep status").await.contains("held"));
    assert_eq!(db.json("upkeep release").await, json!({"held_until": null}));

    fill(&db, "mail", 3).await;
    db.work("mail", "NULL").await;
    wait_until("a prune", async || {
        db.ok("upkeep run").await;
        let segments = &db.json("upkeep status").await["segments"];
        each(segments, "pruned")
            .as_array()
            .unwrap()
            .contains(&json!(1))
    })
    .await;
    assert_eq!(db.json("jobs list").await, json!([]));
}
