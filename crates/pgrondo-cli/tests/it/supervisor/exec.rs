use nix::sys::signal::Signal;
use pgrondo_harness::wait_until;

use super::{Site, all_die, exits, is_alive, stop};
use crate::program::signal;

#[tokio::test]
async fn a_command_gets_the_args_on_stdin_and_its_stdout_is_the_result() {
    let site = Site::new().await;
    let args = r#"{"n": 123456789012345678901234567890.10, "s": "$(ü) 'x'"}"#;
    let id = site
        .enqueue_on("a b", "k;$x", args, r#"{"meta": {"traceparent": "00-ab"}}"#)
        .await;
    let script = r#"echo "$PGRONDO_JOB_ID|$PGRONDO_KIND|$PGRONDO_QUEUE|$PGRONDO_ATTEMPT|$PGRONDO_SCHEMA|$TRACEPARENT"; cat"#;
    let mut run = site.supervisor("--exec --until-empty", &[]);
    exits(
        run.args(["--queue", "a b", "--", "sh", "-c", script])
            .spawn()
            .unwrap(),
    )
    .await;
    let job = site.ends(id, "completed", 1).await;
    assert_eq!(
        job.json(),
        format!("{id}|k;$x|a b|1|pgrondo|00-ab\n{args}\n")
    );
}

#[tokio::test]
async fn a_failure_keeps_the_tail_of_stderr_and_a_result_is_cut_and_cleaned() {
    let site = Site::new().await;
    let twice = r#"{"max_attempts": 2, "backoff": 0.01}"#;
    let (fails, long) = (
        site.enqueue("fail", "{}", twice).await,
        site.enqueue("long", "{}", twice).await,
    );
    let unread = format!("\"{}\"", "x".repeat(1 << 20));
    let quiet = site.enqueue("quiet", &unread, twice).await;
    let supervisor = site.exec(
        "",
        r#"case $PGRONDO_KIND in
             fail) seq 5000 >&2; echo "the cause" >&2; exit 3 ;;
             long) printf 'a\0\377'; head -c 2000000 /dev/zero | tr '\0' x ;;
           esac"#,
    );
    let error = site.ends(fails, "dead", 2).await.error;
    assert!(
        error.starts_with("the command exited with status 3\n"),
        "{error}"
    );
    assert!(
        error.ends_with("5000\nthe cause") && error.len() < 9000,
        "{error}"
    );
    let result = site.ends(long, "completed", 1).await.json();
    assert!(result == format!("a\u{fffd}\u{fffd}{}", "x".repeat((1 << 20) - 3)));
    assert_eq!(site.ends(quiet, "completed", 1).await.result, "");
    stop(supervisor).await;
}

#[tokio::test]
async fn as_many_commands_run_at_once_as_the_concurrency_says() {
    let site = Site::new().await;
    site.enqueue_many("k", 12).await;
    let script =
        "touch in.$$; ls in.* | wc -l >> counts; until [ -e go ]; do sleep 0.01; done; rm in.$$";
    let supervisor = site.exec("--concurrency 4 --until-empty", script);
    site.lines("counts", 4).await;
    site.write("go", "");
    exits(supervisor).await;
    let counts = site.lines("counts", 12).await;
    assert_eq!(
        counts.iter().map(|n| n.trim().parse().unwrap()).max(),
        Some(4)
    );
}

#[tokio::test]
async fn a_timeout_sends_sigterm_and_then_kills_what_ignores_it_before_the_retry() {
    let site = Site::new().await;
    let id = site
        .enqueue("k", "{}", r#"{"max_attempts": 2, "backoff": 0.001}"#)
        .await;
    let script = r#"
        for pid in $(cat pids); do kill -0 $pid && echo $pid >> survivors; done 2>/dev/null
        (trap '' TERM; while :; do sleep 0.05; done) & echo $! >> pids
        trap 'echo asked >&2; exit 1' TERM; wait"#;
    let supervisor = site.exec("--timeout 1s --kill-after 200ms", script);
    let error = site.ends(id, "dead", 2).await.error;
    assert!(error.starts_with("timed out after 1s"), "{error}");
    assert!(!site.lines("pids", 1).await.iter().any(|pid| is_alive(pid)));
    assert_eq!(site.read("survivors"), "");
    site.logs("asked").await;
    stop(supervisor).await;
}

#[tokio::test]
async fn a_command_can_complete_its_job_in_a_transaction_with_the_lease_that_it_is_given() {
    let site = Site::new().await;
    let id = site.enqueue("k", "{}", "{}").await;
    let script = "echo $PGRONDO_LEASE > lease; until [ -e go ]; do sleep 0.01; done; exit 1";
    let supervisor = site.exec("", script);
    let lease = &site.lines("lease", 1).await[0];
    assert_eq!(
        site.value(&format!("SELECT pgrondo.isolate({lease}, {id})"))
            .await,
        "true"
    );
    site.value(&format!("SELECT pgrondo.complete({lease}, {id}, '7')"))
        .await;
    site.write("go", "");
    stop(supervisor).await;
    assert_eq!(site.ends(id, "completed", 1).await.result, "7");
}

#[tokio::test]
async fn a_command_that_vanishes_costs_its_jobs_nothing_and_serves_again_once_it_is_back() {
    let site = Site::new().await;
    let link = site.path().join("program");
    std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
    let supervisor = site.start(
        "--exec --retry-interval 50ms -c 1",
        &["./program", "-c", ":"],
    );
    site.logs("serving default").await;
    std::fs::remove_file(&link).unwrap();
    let id = site.enqueue("k", "{}", r#"{"max_attempts": 1}"#).await;
    site.logs("could not be started: ./program: No such file")
        .await;
    std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
    site.ends(id, "completed", 1).await;
    stop(supervisor).await;
}

/// The supervisor makes itself a subreaper, so orphans come to it just as they do to PID 1.
#[tokio::test]
async fn an_orphan_is_reaped_and_its_exit_is_not_taken_for_a_jobs() {
    let site = Site::new().await;
    let leaves = site.enqueue("leave", "{}", "{}").await;
    let stays = site.enqueue("stay", "{}", r#"{"max_attempts": 1}"#).await;
    let supervisor = site.exec(
        "-c 1",
        r#"wait_for() { until [ -e $1 ]; do sleep 0.01; done; }
           case $PGRONDO_KIND in
             leave) (wait_for die; echo last words; exit 9) & echo $! > orphan ;;
             stay) echo > staying; wait_for go ;;
           esac"#,
    );
    site.ends(leaves, "completed", 1).await;
    site.lines("staying", 1).await;
    let status = format!("/proc/{}/status", site.lines("orphan", 1).await[0]);
    let parent = format!("PPid:\t{}\n", supervisor.id().unwrap());
    assert!(std::fs::read_to_string(&status).unwrap().contains(&parent));
    site.write("die", "");
    wait_until("no zombie", async || std::fs::metadata(&status).is_err()).await;
    site.logs("last words").await;
    site.write("go", "");
    site.ends(stays, "completed", 1).await;
    stop(supervisor).await;
}

#[tokio::test]
async fn commands_and_their_subprocesses_die_with_a_supervisor_that_is_killed() {
    let site = Site::new().await;
    site.enqueue_many("k", 2).await;
    let supervisor = site.exec(
        "-c 2",
        "trap '' TERM HUP IO; sleep 600 & echo $! >> pids; echo $$ >> pids; wait",
    );
    let pids = site.lines("pids", 4).await;
    assert!(pids.iter().all(|pid| is_alive(pid)));
    signal(&supervisor, Signal::SIGKILL);
    all_die(&pids).await;
}
