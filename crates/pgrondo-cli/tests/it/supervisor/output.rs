//! What a job says, in the log and in its feed.

use serde_json::{Value, json};

use super::{Site, stop};

const TRACEBACK: &str = "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 1";

async fn feed(site: &Site, id: i64) -> Value {
    let sql = format!(
        "SELECT json_agg(json_build_array(type, value) ORDER BY seq) FROM pgrondo.feed({id})"
    );
    serde_json::from_str(&site.value(&sql).await).unwrap()
}

#[tokio::test]
async fn records_keep_their_level_job_and_fields_and_a_feed_keeps_its_order() {
    let site = Site::new().await;
    let steps = json!({ "steps": [
        { "type": "emit", "value": { "n": 1 } },
        { "type": "log", "level": "warn", "message": "one\ntwo" },
        { "type": "log", "message": "library", "feed": false, "logger": "shop", "fields": { "a": [1], "pid": 0 } },
        { "type": "emit" },
        r#"{"level":50,"msg":"pino","job":77,"big":9007199254740993}"#,
        TRACEBACK,
        "Error: no\n    at f (a.js:1)",
        { "type": "failed", "error": "no", "fatal": true },
    ]});
    let id = site.enqueue("script", &steps.to_string(), "{}").await;
    let supervisor = site.python("--log-format json");
    site.ends(id, "dead", 1).await;

    let log = site.whole_log(stop(supervisor).await);
    let records: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let record = |message: &str| {
        records
            .iter()
            .find(|it| it["message"] == message)
            .expect(message)
    };
    assert_eq!(record("one\ntwo")["level"], "WARN");
    let library = record("library");
    assert_eq!(
        [&library["logger"], &library["a"], &library["job"]],
        [&json!("shop"), &json!([1]), &json!(id)]
    );
    assert_ne!(library["pid"], 0);
    let pino = record("pino");
    assert_eq!(
        [&pino["level"], &pino["job"]],
        [&json!("ERROR"), &json!(77)]
    );
    assert_eq!(pino["big"], 9_007_199_254_740_993_u64);
    assert_eq!(record(TRACEBACK)["job"], id);
    assert_eq!(record("Error: no\n    at f (a.js:1)")["stream"], "stderr");

    let printed = [4, 5, 6]
        .map(|at| steps["steps"][at].as_str().unwrap())
        .join("\n");
    let log = json!(["log", { "level": "warn", "message": "one\ntwo" }]);
    let expected = json!([["emit", { "n": 1 }], log, ["emit", null], ["output", printed]]);
    assert_eq!(feed(&site, id).await, expected);

    let id = site.enqueue("k", "{}", r#"{"max_attempts": 1}"#).await;
    let supervisor = site.exec("", "seq 5000; exit 1");
    site.ends(id, "dead", 1).await;
    stop(supervisor).await;
    let entries = feed(&site, id).await;
    let lines: Vec<_> = entries[0][1].as_str().unwrap().lines().collect();
    assert_eq!((lines[0], lines[lines.len() - 1]), ("4182", "5000"));
}

#[tokio::test]
async fn a_secret_that_a_child_prints_is_neither_logged_nor_stored() {
    let site = Site::new().await;
    let id = site.enqueue("k", "{}", r#"{"max_attempts": 1}"#).await;
    let script = r#"echo '{"msg":"up","at":"http://db:1","to":"a@b","url":"x://a:hunter2@db"}'
                    echo 'no postgres://app:hunter2@db/shop' >&2; exit 1"#;
    let supervisor = site.exec("--log-format json", script);
    let error = site.ends(id, "dead", 1).await.error;
    assert!(error.ends_with("postgres://app:***@db/shop"), "{error}");
    let log = site.whole_log(stop(supervisor).await);
    assert!(log.contains(r#""to":"a@b""#), "{log}");
    for text in [log, feed(&site, id).await.to_string()] {
        assert!(
            text.contains(":***@") && !text.contains("hunter2"),
            "{text}"
        );
    }
}
