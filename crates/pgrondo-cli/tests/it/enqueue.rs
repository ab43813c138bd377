use std::process::Stdio;

use nix::sys::signal::Signal;
use pgrondo_harness::{Scratch, wait_until};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::installation::Installation;
use crate::program::{Sandbox, finish, signal};

const ARGS: &str = "SELECT args::text FROM pgrondo.jobs ORDER BY id";

#[tokio::test]
async fn each_flag_reaches_the_job() {
    let db = Installation::new().await;
    let parent = db.ok("enqueue first").await;
    let batch = db.ok("batches create").await;
    let id = db
        .ok(&format!(
            r#"enqueue greet '{{"n": 12345678901234567890123.10}}' --queue mail --priority 1
            --run-at 2090-01-01T09:00[Europe/Berlin] --expires-at 2091-01-01 --max-attempts 3
            --backoff 5s --timeout 1m --key acme --key-limit 2 --after {parent} --batch {batch}
            --on-parent-failure run --meta '{{"tag": "x"}}' --no-notify"#
        ))
        .await;

    let job = db.json(&format!("jobs show {id}")).await;
    let fields = [
        "kind",
        "queue",
        "priority",
        "max_attempts",
        "key",
        "meta",
        "run_at",
    ]
    .map(|name| &job[name]);
    assert_eq!(
        json!(fields),
        json!(["greet", "mail", 1, 3, "acme", {"tag": "x"}, "2090-01-01T08:00:00Z"])
    );
    let options = ["backoff", "timeout", "key_limit"].map(|name| job["options"][name].as_f64());
    assert_eq!(options, [Some(5.0), Some(60.0), Some(2.0)]);
    assert_eq!(
        [
            job["parents"][0]["id"].to_string(),
            job["batch"].to_string()
        ],
        [parent, batch]
    );
    for call in [
        format!("jobs show {id}"),
        format!("jobs show {id} --json"),
        "jobs list --json".into(),
    ] {
        assert!(
            db.ok(&call).await.contains("12345678901234567890123.10"),
            "{call}"
        );
    }
}

#[tokio::test]
async fn a_duplicate_gives_the_first_jobs_id_and_says_so() {
    let db = Installation::new().await;
    let first = db.json("enqueue sync 1 --unique-key k --delay 1h").await;
    let second = db
        .json("enqueue sync 2 --unique-key k --delay 1h --on-duplicate replace")
        .await;
    assert_eq!(second, json!({"id": first["id"], "duplicate": true}));
    assert_eq!(db.column(ARGS).await, ["2"]);
    db.ok("jobs cancel --kind sync --unique-key k").await;
    db.run("jobs cancel --kind sync --unique-key k")
        .await
        .fails(1, "no live job");
}

#[tokio::test]
async fn a_wrong_call_names_its_cause_and_enqueues_nothing() {
    let db = Installation::new().await;
    for (call, cause) in [
        ("enqueue a --priorty 1", "--priority"),
        (
            r#"enqueue a --options '{"max_atempts": 1}'"#,
            "max_attempts",
        ),
        ("enqueue a --delay soon", "is not a duration"),
        ("enqueue a --run-at tomorrow", "write a time such as"),
        (
            "enqueue a --run-at 2090-01-01T09:00Z[Europe/Berln]",
            "write a time such as",
        ),
        ("enqueue a --max-attempts 0", "max_attempts"),
        ("enqueue ''", "kind"),
        ("enqueue a {name:1}", "not JSON"),
        (r#"enqueue a '"\u0000"'"#, "NUL"),
        ("enqueue a --file - --unique-key k", "cannot be used with"),
    ] {
        db.run(call).await.fails(2, cause);
    }
    db.feed("enqueue '' --file -", "{}").await.fails(2, "kind");
    db.run("enqueue a --file missing.csv")
        .await
        .fails(1, "could not read missing.csv");
    let huge = format!("{{}}\n\"{}\"", "x".repeat(32 << 20));
    db.feed("enqueue a --file -", huge)
        .await
        .fails(1, "line 2: one job's args may take at most 32 MiB");
    assert!(db.column(ARGS).await.is_empty());
}

#[tokio::test]
async fn a_database_that_cannot_take_the_job_says_what_to_do() {
    let empty = Scratch::new().await;
    let sandbox = Sandbox::new();
    let enqueue = async |url| sandbox.run(&["enqueue", "a", "--database-url", url]).await;
    enqueue(empty.url()).await.fails(1, "pgrondo migrate");
    let closed = empty.proxy();
    closed.refuse();
    enqueue(closed.url()).await.fails(1, "could not connect");

    let db = Installation::new().await;
    db.execute("INSERT INTO pgrondo.version (version, oldest_client) VALUES (1000, 1000)")
        .await;
    db.run("enqueue a").await.fails(1, "upgrade pgrondo");
}

#[tokio::test]
async fn waiting_ends_with_the_result_or_the_error() {
    let db = Installation::new().await;
    let wait_for_outcome = async |outcome| {
        let waiter = db.command("enqueue add --wait").spawn().unwrap();
        let ready = "SELECT id::text FROM pgrondo.jobs WHERE state = 'ready'";
        wait_until("the job", async || !db.column(ready).await.is_empty()).await;
        db.work("default", outcome).await;
        finish(waiter).await
    };
    let completed =
        wait_for_outcome(r#"'{"outcome": "completed", "result": {"sum": 0.10}}'"#).await;
    assert_eq!(completed.ok(), "{\"sum\":0.10}\n");
    let dead =
        wait_for_outcome(r#"'{"outcome": "failed", "error": "no luck", "fatal": true}'"#).await;
    dead.fails(1, "is dead: no luck");
    db.run("enqueue add --wait --wait-timeout 10ms")
        .await
        .fails(1, "has not ended yet");
}

#[tokio::test]
async fn a_file_gives_its_jobs_in_order_with_their_numbers_unchanged() {
    let db = Installation::new().await;
    let clean: Vec<_> = (0..4_500)
        .map(|n| format!(r#"{{"n": {n}0000000000000000000001.50}}"#))
        .skip(1)
        .collect();
    std::fs::write(
        db.sandbox.path().join("jobs.json"),
        format!("[{}]", clean.join(",\r\n")),
    )
    .unwrap();
    assert_eq!(db.ok("enqueue count --file jobs.json").await, "4499");
    assert_eq!(db.column(ARGS).await, clean);
}

#[tokio::test]
async fn a_spreadsheet_on_stdin_gives_keys_and_keeps_its_cells_as_text() {
    let db = Installation::new().await;
    let saved =
        "\u{feff}Orders;;\r\n\r\nshop;order;zip\r\nacme;1;01234\r\nzeta;2;\r\nacme;1;99\r\n";
    let bytes: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let call = "enqueue ship --file - --type order=integer --key-from shop --unique-key-from order";

    let preview = db.feed(&format!("{call} --dry-run"), &bytes).await.ok();
    assert_eq!(
        preview.lines().next(),
        Some(r#"{"shop":"acme","order":1,"zip":"01234"}"#)
    );
    assert!(db.column(ARGS).await.is_empty());

    assert_eq!(
        db.feed(&format!("{call} --json"), &bytes).await.ok(),
        "{\"count\":2,\"duplicates\":1}\n"
    );
    let stored = db
        .column("SELECT key || ' ' || (args -> 'zip')::text FROM pgrondo.jobs ORDER BY id")
        .await;
    assert_eq!(stored, [r#"acme "01234""#, r#"zeta """#]);
}

#[tokio::test]
async fn one_bad_line_after_many_good_ones_enqueues_nothing() {
    let db = Installation::new().await;
    let good = "{\"k\":1}\n".repeat(2_345);
    for (bad, cause) in [
        ("{", "invalid JSON"),
        (r#""\u0000""#, "NUL"),
        ("1e999999", "numeric"),
        (r#""\ud800""#, "json"),
    ] {
        let refused = db
            .feed("enqueue a --file -", format!("{good}{bad}\n{good}"))
            .await;
        refused.fails(1, "stdin: line 2346: ");
        refused.fails(1, cause);
    }
    let refused = db
        .feed("enqueue a --file - --key-from k", format!("{good}{{}}\n"))
        .await;
    refused.fails(1, "line 2346: there is no field \"k\"");
    assert!(db.column(ARGS).await.is_empty());
}

#[tokio::test]
async fn jobs_are_sent_while_the_input_is_open_and_vanish_on_an_interrupt() {
    let db = Installation::new().await;
    let mut child = db
        .command("enqueue a --file -")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let line = format!("{}\n", json!({"text": "x".repeat(100)}));
    input
        .write_all(line.repeat(5_000).as_bytes())
        .await
        .unwrap();
    let writers = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND backend_xid IS NOT NULL";
    wait_until("the first chunk", async || {
        !db.column(writers).await.is_empty()
    })
    .await;

    signal(&child, Signal::SIGINT);
    finish(child).await;
    wait_until("the rollback", async || db.column(writers).await.is_empty()).await;
    assert!(db.column(ARGS).await.is_empty());
}
