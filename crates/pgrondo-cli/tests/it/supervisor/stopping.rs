use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Site, all_die, exits, is_alive, stop};
use crate::program::signal;

const ONCE: &str = r#"{"max_attempts": 1}"#;

#[tokio::test]
async fn a_spinning_job_and_its_subprocesses_are_dead_before_its_retry_starts() {
    let site = Site::new().await;
    let id = site
        .enqueue(
            "spin",
            "{}",
            r#"{"timeout": 1, "max_attempts": 2, "backoff": 0.001}"#,
        )
        .await;
    let supervisor = site.python("--kill-after 100ms --min-children 2");
    let error = site.ends(id, "dead", 2).await.error;
    assert!(error.starts_with("timed out after 1s"), "{error}");
    assert!(!site.lines("pids", 3).await.iter().any(|pid| is_alive(pid)));
    assert_eq!(site.read("survivors"), "");
    stop(supervisor).await;
}

#[tokio::test]
async fn a_job_that_stops_when_asked_leaves_its_words_and_no_subprocess() {
    let site = Site::new().await;
    let id = site.enqueue("yield", "{}", "{}").await;
    let supervisor = site.python("--kill-after 1h");
    let pids = site.lines("pids", 3).await;
    site.value(&format!("SELECT pgrondo.cancel({id})")).await;
    assert!(
        site.ends(id, "cancelled", 1)
            .await
            .error
            .contains("heard cancel")
    );
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    stop(supervisor).await;
}

#[tokio::test]
async fn the_neighbours_of_a_killed_job_pay_nothing() {
    let site = Site::new().await;
    let neighbour = site.enqueue("hold", "{}", ONCE).await;
    let victim = site.enqueue("hold", "{}", ONCE).await;
    let supervisor = site.python("-c 2 --jobs-per-child 2 --kill-after 50ms");
    let first = site.lines("holding", 2).await.remove(0);
    site.value(&format!("SELECT pgrondo.cancel({victim})"))
        .await;
    site.ends(victim, "cancelled", 1).await;
    site.write("go", "");
    assert_ne!(site.ends(neighbour, "completed", 1).await.pid(), first);
    let history = format!("SELECT string_agg(outcome, ' ') FROM pgrondo.attempts({neighbour})");
    assert_eq!(site.value(&history).await, "completed");
    stop(supervisor).await;
}

#[tokio::test]
async fn a_shutdown_lets_running_jobs_finish_and_starts_no_others() {
    let site = Site::new().await;
    let ids = site.enqueue_many("hold", 2).await;
    let supervisor = site.python("-c 1 --grace 1h");
    site.lines("holding", 1).await;
    signal(&supervisor, Signal::SIGTERM);
    site.logs("stopping once").await;
    site.write("go", "");
    exits(supervisor).await;
    assert!(!is_alive(&site.ends(ids[0], "completed", 1).await.pid()));
    site.is_untouched(ids[1]).await;
}

#[tokio::test]
async fn a_job_on_its_last_attempt_that_a_shutdown_interrupts_is_ready_again_at_no_cost() {
    let site = Site::new().await;
    let id = site.enqueue("hold", "{}", ONCE).await;
    let lasting = site.python("--grace 10ms --kill-after 10ms");
    site.lines("holding", 1).await;
    stop(lasting).await;
    site.is_untouched(id).await;

    let exec = site.exec("--grace 10ms", "echo $$ >> holding; sleep 600");
    site.lines("holding", 2).await;
    stop(exec).await;
    site.is_untouched(id).await;

    let hurried = site.python("--grace 1h --kill-after 1h");
    let pids = site.lines("holding", 3).await;
    signal(&hurried, Signal::SIGINT);
    site.logs("a second signal stops at once").await;
    stop(hurried).await;
    site.is_untouched(id).await;
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}

#[tokio::test]
async fn a_child_that_never_reads_its_socket_dies_with_a_supervisor_that_is_killed() {
    let site = Site::new().await;
    let supervisor = site.start(
        "",
        &[
            "sh",
            "-c",
            "sleep 600 & echo $! > pids; echo $$ >> pids; wait",
        ],
    );
    let pids = site.lines("pids", 2).await;
    assert!(pids.iter().all(|pid| is_alive(pid)));
    signal(&supervisor, Signal::SIGKILL);
    all_die(&pids).await;
}

#[tokio::test]
async fn a_failed_claim_does_not_keep_the_child_from_starting_that_the_next_claim_needs() {
    let site = Site::new().await;
    let supervisor = site.python("--lease 3s --max-children 1");
    site.write("go", "");
    let first = site.enqueue("hold", "{}", "{}").await;
    site.ends(first, "completed", 1).await;
    let refuse = "ALTER TABLE pgrondo.running ADD CONSTRAINT refuse CHECK (false)";
    site.db.batch_execute(refuse).await.unwrap();
    let second = site.enqueue("echo", "{}", "{}").await;
    site.logs("to claim jobs").await;

    let child = site.lines("holding", 1).await[0].parse().unwrap();
    kill(Pid::from_raw(child), Signal::SIGKILL).unwrap();
    site.logs("starting another").await;
    let allow = "ALTER TABLE pgrondo.running DROP CONSTRAINT refuse";
    site.db.batch_execute(allow).await.unwrap();

    site.ends(second, "completed", 1).await;
    stop(supervisor).await;
}

#[tokio::test]
async fn children_are_stopped_when_the_database_is_out_of_reach_and_serve_again_after() {
    let site = Site::new().await;
    let proxy = site.scratch.proxy();
    let id = site.enqueue("hold", "{}", "{}").await;
    let mut run = site.supervisor("--lease 3s --kill-after 1h", &["python3", "child.py"]);
    let supervisor = run.env("DATABASE_URL", proxy.url()).spawn().unwrap();
    let pids = site.lines("holding", 1).await;
    proxy.refuse();
    proxy.cut();
    all_die(&pids).await;
    site.write("go", "");
    proxy.resume();
    site.sees(&format!("SELECT state FROM pgrondo.job({id})"), "completed")
        .await;
    stop(supervisor).await;
}
