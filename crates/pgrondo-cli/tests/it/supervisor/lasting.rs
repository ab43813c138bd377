use serde_json::{Value, json};

use super::{Site, exits, stop};

const ONCE: &str = r#"{"max_attempts": 1}"#;

#[tokio::test]
async fn the_shell_child_on_the_protocols_page_works() {
    let site = Site::new().await;
    let page = include_str!("../../../../../docs/reference/protocol.md");
    let script = page
        .split("```sh\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let ids = site.enqueue_many("any", 40).await;
    exits(site.start("--until-empty", &["sh", "-c", script])).await;
    for id in ids {
        assert_eq!(site.ends(id, "completed", 1).await.json(), "done");
    }
}

#[tokio::test]
async fn values_cross_unchanged_up_to_the_largest_that_a_job_may_have() {
    let site = Site::new().await;
    let supervisor = site.python("");
    let odd = r#"{"n": [123456789012345678901234567890, 0.10000000000000000000001, 1.50], "s": "a\n\"\\u0000 ü 😀"}"#;
    for args in [
        odd.to_owned(),
        format!("\"{}\"", "x".repeat((32 << 20) - 2)),
    ] {
        let id = site.enqueue("echo", &args, ONCE).await;
        site.sees(
            &format!("SELECT count(*) FROM pgrondo.results('{{{id}}}')"),
            "1",
        )
        .await;
        assert!(site.ends(id, "completed", 1).await.result == args);
    }
    let options = r#"{"key": "t", "timeout": 90, "meta": {"a": 1}, "max_attempts": 7}"#;
    let id = site.enqueue("frame", "[]", options).await;
    let expected = json!({
        "type": "job", "id": id, "kind": "frame", "queue": "default", "attempt": 1,
        "max_attempts": 7, "key": "t", "timeout": 90.0, "meta": {"a": 1}, "args": [],
    });
    assert_eq!(site.ends(id, "completed", 1).await.json(), expected);
    stop(supervisor).await;
}

#[tokio::test]
async fn each_outcome_has_its_effect() {
    let site = Site::new().await;
    let mut cases = Vec::new();
    for (outcome, state, attempt) in [
        (r#"{"type": "completed"}"#, "completed", 1),
        (
            r#"{"type": "failed", "error": "boom", "delay": "1h"}"#,
            "retrying",
            1,
        ),
        (
            r#"{"type": "failed", "error": "boom", "fatal": true}"#,
            "dead",
            1,
        ),
        (r#"{"type": "snoozed", "delay": 3600}"#, "scheduled", 0),
        (r#"{"type": "waiting", "signal": "paid"}"#, "blocked", 0),
    ] {
        cases.push((site.enqueue("answer", outcome, "{}").await, state, attempt));
    }
    exits(site.python("--until-empty")).await;
    for (id, state, attempt) in cases {
        let job = site.job(id).await;
        assert_eq!((&*job.state, job.attempt), (state, attempt));
        assert_eq!(job.error == "boom", matches!(state, "retrying" | "dead"));
    }
}

#[tokio::test]
async fn requests_are_answered_with_the_supervisors_connections() {
    let site = Site::new().await;
    let parent = site.enqueue("echo", "12345678901234567890123", "{}").await;
    let after = format!(r#"{{"after": [{parent}]}}"#);
    let supervisor = site.python("--jobs-per-child 4");
    let ask = async |request: &str| {
        let id = site.enqueue("ask", request, &after).await;
        (id, site.ends(id, "completed", 1).await)
    };
    for (request, value) in [
        (
            r#"{"type": "load_step", "name": "a"}"#,
            json!({"found": false}),
        ),
        (
            r#"{"type": "save_step", "name": "a", "result": [1]}"#,
            json!([1]),
        ),
        (r#"{"type": "sleep", "name": "a", "duration": 0}"#, json!(0)),
        (
            r#"{"type": "await_signal", "name": "a"}"#,
            json!({"status": "waiting", "wait": null}),
        ),
        (r#"{"type": "load_checkpoint"}"#, Value::Null),
        (
            r#"{"type": "save_checkpoint", "checkpoint": 3}"#,
            Value::Null,
        ),
    ] {
        assert_eq!(
            ask(request).await.1.json().get("value"),
            Some(&value),
            "{request}"
        );
    }
    let parents = ask(r#"{"type": "parents"}"#).await.1.result;
    assert!(
        parents.contains(r#""result": 12345678901234567890123"#),
        "{parents}"
    );
    let reply = ask(r#"{"type": "isolate"}"#).await.1.json();
    assert!(
        reply["value"]["lease"]
            .as_str()
            .unwrap()
            .parse::<i64>()
            .is_ok()
    );
    assert_eq!(reply["value"]["schema"], "pgrondo");
    let reply = ask(r#"{"type": "enqueue", "jobs": [{"kind": "echo", "args": 5}]}"#)
        .await
        .1
        .json();
    let follower = reply["value"][0]["id"].as_i64().unwrap();
    assert_eq!(site.ends(follower, "completed", 1).await.result, "5");
    for request in [
        r#"{"type": "save_step", "name": ""}"#,
        r#"{"type": "enqueue", "jobs": 1}"#,
        r#"{"type": "x"}"#,
    ] {
        assert_eq!(ask(request).await.1.json()["code"], "invalid", "{request}");
    }

    let id = site
        .enqueue_on(
            "later",
            "ask",
            r#"{"type": "await_signal", "name": "a"}"#,
            "{}",
        )
        .await;
    site.value(&format!("SELECT pgrondo.signal({id}, 'a', '8')"))
        .await;
    stop(supervisor).await;
    exits(site.python("--queue later --until-empty")).await;
    let reply = site.ends(id, "completed", 1).await.json();
    assert_eq!(reply["value"], json!({"status": "received", "payload": 8}));
}

#[tokio::test]
async fn stored_steps_come_with_a_retry_only_to_a_child_that_asked_for_them() {
    let site = Site::new().await;
    for (hello, steps) in [
        (r#"{"steps": true}"#, json!({"a": [1]})),
        ("{}", Value::Null),
    ] {
        let id = site.enqueue("step", "{}", "{}").await;
        let supervisor = site.start("-c 1", &["python3", "child.py", hello]);
        assert_eq!(site.ends(id, "completed", 2).await.json()["steps"], steps);
        stop(supervisor).await;
    }
}

#[tokio::test]
async fn a_kind_that_the_child_does_not_know_waits_for_a_new_worker_at_no_cost() {
    let site = Site::new().await;
    let new = site.enqueue("new", "{}", ONCE).await;
    let old = site.enqueue("old", "{}", ONCE).await;
    let supervisor = site.start("", &["python3", "child.py", r#"{"kinds": ["old"]}"#]);
    site.ends(old, "completed", 1).await;
    site.logs("no child knows this kind").await;
    site.sees("SELECT kinds FROM pgrondo.workers", "{old}")
        .await;
    stop(supervisor).await;
    assert_eq!(site.job(new).await.attempt, 0);
    site.value(&format!("SELECT pgrondo.retry({new})")).await;
    exits(site.python("--until-empty")).await;
    site.ends(new, "completed", 1).await;
}

#[tokio::test]
async fn the_one_job_of_fifty_that_kills_its_process_ends_dead_and_the_rest_complete() {
    let site = Site::new().await;
    // The innocent are still running at each crash, until they have been marked twice.
    let mut innocent = Vec::new();
    for _ in 0..49 {
        innocent.push(site.enqueue("hold", "{}", ONCE).await);
    }
    let culprit = site
        .enqueue(
            "crash",
            r#"{"after": "holding"}"#,
            r#"{"max_attempts": 2, "backoff": 0.01}"#,
        )
        .await;
    let supervisor = site.python("-c 50 --jobs-per-child 50 --retry-interval 10ms");
    site.logs_times(2, "was killed by SIGKILL").await;
    let bystander = site.enqueue("pid", "{}", ONCE).await;
    site.ends(bystander, "completed", 1).await;
    site.write("go", "");
    let error = site.ends(culprit, "dead", 2).await.error;
    assert!(
        error.contains("SIGKILL") && error.contains("about to crash"),
        "{error}"
    );
    for id in innocent {
        site.ends(id, "completed", 1).await;
    }
    stop(supervisor).await;
}

#[tokio::test]
async fn quick_jobs_around_a_crash_and_behind_a_slow_job_each_run_at_no_cost() {
    let site = Site::new().await;
    site.enqueue_many("pid", 100).await;
    let culprit = site.enqueue("crash", "{}", ONCE).await;
    site.enqueue_many("pid", 100).await;
    let slow = site.enqueue("hold", "{}", ONCE).await;
    site.enqueue_many("pid", 100).await;
    let supervisor = site.python("-c 2 --retry-interval 10ms");
    site.sees(
        "SELECT count(*) FROM pgrondo.jobs WHERE state = 'completed' AND attempt = 1",
        "300",
    )
    .await;
    site.ends(culprit, "dead", 1).await;
    site.write("go", "");
    site.ends(slow, "completed", 1).await;
    let log = site.whole_log(stop(supervisor).await);
    assert_eq!(log.matches("SIGKILL").count(), 1);
}

#[tokio::test]
async fn output_is_logged_with_its_pool_and_job() {
    let site = Site::new().await;
    let ids = site.enqueue_many("talk", 10).await;
    // Output names no job while the child holds a second one that was sent ahead.
    let command = ["python3", "child.py", r#"{"ahead": false}"#];
    let exited = exits(site.start("-c 1 --until-empty --log-format json", &command)).await;
    let lines: Vec<Value> = site
        .whole_log(exited)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for id in ids {
        let said = lines
            .iter()
            .filter(|line| line["job"] == id && line["pool"] == "default");
        let mut said: Vec<_> = said
            .map(|line| json!([line["message"], line["level"], line["stream"]]))
            .collect();
        said.sort_by_key(Value::to_string);
        let expected = json!([
            [format!("err {id} \u{fffd}[2J"), "INFO", "stderr"],
            [format!("frame {id}"), "WARN", null],
            [format!("out {id}"), "INFO", "stdout"],
        ]);
        assert_eq!(Value::from(said), expected);
    }
}

/// `PGRONDO_FLOOD_MB` sets the size.
#[tokio::test]
async fn a_flood_on_stdout_reaches_the_log_and_harms_neither_the_protocol_nor_memory() {
    let megabytes: u64 = std::env::var("PGRONDO_FLOOD_MB").map_or(16, |n| n.parse().unwrap());
    let site = Site::new().await;
    let supervisor = site.python("-c 1");
    let flood = async |megabytes: u64| {
        let id = site
            .enqueue("flood", &format!(r#"{{"megabytes": {megabytes}}}"#), ONCE)
            .await;
        let pid = site.ends(id, "completed", 1).await.pid();
        let status = std::fs::read_to_string(format!("/proc/{}/status", supervisor.id().unwrap()));
        let status = status.unwrap();
        let peak = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next();
        (pid, peak.unwrap().parse::<u64>().unwrap())
    };
    let ((first, before), (second, after)) = (flood(1).await, flood(megabytes).await);
    assert_eq!(first, second);
    assert!(after < before + 2_500, "from {before} kB to {after} kB");
    stop(supervisor).await;
    assert!(site.path().join("log").metadata().unwrap().len() > megabytes * 1_000_000);
}
