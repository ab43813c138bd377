use super::{Site, exits_with, stop};
use crate::program::Sandbox;

const ONCE: &str = r#"{"max_attempts": 1}"#;

#[tokio::test]
async fn a_wrong_call_is_refused_with_its_cause_before_anything_connects() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path().join("tasks.py"), "").unwrap();
    for (args, status, cause) in [
        ("run", 2, "no pgrondo.toml"),
        (
            "run -- no-such-program",
            1,
            "cannot run no-such-program: not found in PATH",
        ),
        ("run --exec -- tasks.py", 1, "write ./tasks.py"),
        ("run -- ./tasks.py", 1, "not an executable file"),
        ("run --queue a", 2, "pool options need a command"),
        (
            "run --concurrency 0 -- sh",
            2,
            "0 is not a whole number from 1",
        ),
        ("run --poll never -- sh", 2, "never"),
        (
            "run --exec --max-jobs 2 -- sh",
            2,
            "--max-jobs is for lasting children",
        ),
        ("run --config absent.toml", 2, "cannot read absent.toml"),
        ("run --config tasks.py", 2, "has no [pools.NAME]"),
    ] {
        let args: Vec<_> = args.split(' ').collect();
        sandbox.run(&args).await.fails(status, cause);
    }
    std::fs::write(
        sandbox.path().join("pgrondo.toml"),
        "[pools.a]\n\ncomand = 'x'",
    )
    .unwrap();
    let complaint = "pgrondo.toml:3: unknown key `comand`\nhint: did you mean `command`?";
    sandbox.run(&["run"]).await.fails(2, complaint);
}

#[tokio::test]
async fn a_schedule_that_the_database_refuses_is_named_by_its_line() {
    let site = Site::new().await;
    site.write(
        "pgrondo.toml",
        "\n[schedules.s]\nspec = '@daily'\nkind = 'k'\ntimezone = 'Europe/Berln'",
    );
    let log = site.whole_log(exits_with(2, site.start("--upkeep-only", &[])).await);
    assert!(log.contains("pgrondo.toml:2: schedule s: ") && log.contains("Berln"));
}

#[tokio::test]
async fn a_run_until_empty_waits_to_hear_of_a_bad_schedule() {
    let site = Site::new().await;
    let pool = "app = 'shop'\n[pools.a]\ncommand = 'true'\nexec = true";
    let schedule = "[schedules.s]\nspec = '@daily'\nkind = 'k'\ntimezone = 'Europe/Berln'";
    site.write("pgrondo.toml", &format!("{pool}\n{schedule}"));
    let lock = "('pgrondo.declared_name'::regclass::int, 0)";
    site.value(&format!("pg_advisory_lock{lock}")).await;
    let id = site.enqueue("k", "{}", ONCE).await;
    let supervisor = site.start("--until-empty", &[]);
    site.ends(id, "completed", 1).await;
    // This takes a worker longer than it does to find its queue empty and to leave.
    let second = site.enqueue("k", "{}", r#"{"delay": 0.5}"#).await;
    site.ends(second, "completed", 1).await;
    site.value(&format!("pg_advisory_unlock{lock}")).await;
    assert!(
        site.whole_log(exits_with(2, supervisor).await)
            .contains("Berln")
    );
}

#[tokio::test]
async fn a_command_of_several_lines_runs_from_a_file_with_windows_line_ends() {
    let site = Site::new().await;
    let file = "[pools.a]\r\nexec = true\r\ncommand = '''\r\necho one\r\necho two\r\n'''\r\n";
    site.write("pgrondo.toml", file);
    let id = site.enqueue("k", "{}", ONCE).await;
    let supervisor = site.start("", &[]);
    assert_eq!(site.ends(id, "completed", 1).await.json(), "one\ntwo\n");
    stop(supervisor).await;
}

#[tokio::test]
async fn a_child_that_cannot_start_says_why_and_costs_no_job_anything() {
    let site = Site::new().await;
    let id = site.enqueue("k", "{}", ONCE).await;
    for (flags, script, cause) in [
        (
            "",
            "echo no module >&2; exit 4",
            "exited with status 4 before it said hello\nno module",
        ),
        (
            "",
            "echo junk >&3; sleep 600",
            "killed for writing a bad frame (it is not a JSON object): junk",
        ),
        (
            "",
            r#"echo '{"type":"hello","protocol":9}' >&3; sleep 600"#,
            "it speaks protocol 9",
        ),
        (
            "",
            r#"echo '{"type":"completed","id":1}' >&3; sleep 600"#,
            "which it did not hold",
        ),
        (
            "--start-timeout 20ms",
            "sleep 600",
            "did not say hello within 20ms",
        ),
    ] {
        let supervisor = site.start(
            &format!("--until-empty --retry-interval 5ms {flags}"),
            &["sh", "-c", script],
        );
        let log = site.whole_log(exits_with(1, supervisor).await);
        assert!(
            log.split("error: pool default cannot start")
                .nth(1)
                .unwrap()
                .contains(cause)
        );
        site.is_untouched(id).await;
    }
}

#[tokio::test]
async fn a_failing_child_is_tried_again_no_sooner_than_its_interval_and_then_serves() {
    let site = Site::new().await;
    let id = site.enqueue("pid", "{}", ONCE).await;
    let script = "echo >> tries; [ $(wc -l < tries) -gt 2 ] && exec python3 child.py";
    let began = std::time::Instant::now();
    let supervisor = site.start("--retry-interval 200ms", &["sh", "-c", script]);
    site.ends(id, "completed", 1).await;
    assert!(
        began.elapsed().as_millis() >= 600,
        "load can only make it longer"
    );
    stop(supervisor).await;
}

#[tokio::test]
async fn a_child_that_answers_every_job_with_garbage_costs_them_nothing() {
    let site = Site::new().await;
    let id = site.enqueue("garble", "{}", ONCE).await;
    let supervisor = site.python("-c 1 --retry-interval 1ms");
    site.lines("children", 6).await;
    let log = site.whole_log(stop(supervisor).await);
    assert!(log.contains("this is no frame"));
    site.is_untouched(id).await;
}

#[tokio::test]
async fn a_job_that_causes_garbage_again_and_again_while_others_succeed_is_charged() {
    let site = Site::new().await;
    let culprit = site.enqueue("garble", "{}", ONCE).await;
    let supervisor = site.python("-c 1 --retry-interval 1ms");
    while site.job(culprit).await.state != "dead" {
        let id = site
            .enqueue("pid", "{}", r#"{"max_attempts": 1, "priority": 1}"#)
            .await;
        site.ends(id, "completed", 1).await;
        assert!(id < 2000, "the culprit is never charged");
    }
    assert!(site.job(culprit).await.error.contains("this is no frame"));
    stop(supervisor).await;
}

#[tokio::test]
async fn an_oversized_or_malformed_outcome_fails_its_own_job_and_the_child_goes_on() {
    let site = Site::new().await;
    let neighbour = site.enqueue("hold", "{}", ONCE).await;
    let supervisor = site.python("-c 2 --jobs-per-child 2");
    let pid = site.lines("holding", 1).await.remove(0);
    for (kind, args, cause) in [
        ("oversize", "{}", "it is larger than 64 MiB"),
        ("answer", r#"{"type": "snoozed", "delay": "soon"}"#, "soon"),
    ] {
        let id = site.enqueue(kind, args, ONCE).await;
        assert!(site.ends(id, "dead", 1).await.error.contains(cause));
    }
    site.write("go", "");
    assert_eq!(site.ends(neighbour, "completed", 1).await.pid(), pid);
    stop(supervisor).await;
}

#[tokio::test]
async fn a_job_that_a_dying_child_never_read_is_not_charged() {
    let site = Site::new().await;
    let id = site.enqueue("pid", "{}", ONCE).await;
    let script = r#"[ -e died ] && exec python3 child.py
        echo '{"type":"hello","protocol":1}' >&3
        python3 -c 'import select; select.select([3], [], [])'; touch died"#;
    let supervisor = site.start("-c 1 --retry-interval 1ms", &["sh", "-c", script]);
    site.ends(id, "completed", 1).await;
    stop(supervisor).await;
}
