//! Ways in which a supervisor could lose its hold on its children.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgrondo_harness::{wait_for, wait_until};

use super::{Site, all_die, stop};
use crate::program::signal;

const ONCE: &str = r#"{"max_attempts": 1}"#;
/// It first reads its args, which come only once the watchdog knows of it.
const HOLD: &str = "read -r args; [ -e go ] || { echo $$ >> holding; exec sleep 600; }";

#[tokio::test]
async fn timeouts_jobs_and_signals_go_on_while_nobody_reads_the_log() {
    let site = Site::new().await;
    let script =
        format!("[ $PGRONDO_KIND = hang ] && {{ {HOLD}; }}; printf '%015000d\\n' $(seq 700) >&2");
    let mut run = site.supervisor("--exec -c 1", &["sh", "-c", &script]);
    let supervisor = run.stderr(Stdio::piped()).spawn().unwrap();
    let loud = site.enqueue("loud", "{}", ONCE).await;
    let hung = site
        .enqueue("hang", "{}", r#"{"max_attempts": 1, "timeout": 0.2}"#)
        .await;
    site.ends(loud, "completed", 1).await;
    assert!(
        site.ends(hung, "dead", 1)
            .await
            .error
            .starts_with("timed out")
    );
    stop(supervisor).await;
}

#[tokio::test]
async fn a_sigterm_that_reaches_the_child_first_costs_its_job_nothing() {
    const SIGNALS_APART: Duration = Duration::from_secs(1);
    for is_exec in [true, false] {
        let job = wait_for("two signals within a second", async || {
            let site = Site::new().await;
            let id = site.enqueue("hold", "{}", ONCE).await;
            let supervisor = if is_exec {
                site.exec("", HOLD)
            } else {
                site.python("")
            };
            let pid = site.lines("holding", 1).await.remove(0);
            let first_signal = Instant::now();
            kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGTERM).unwrap();
            let is_reaped = async || !fs::exists(format!("/proc/{pid}")).unwrap();
            wait_until("the child to be reaped", is_reaped).await;
            stop(supervisor).await;
            // If a stall has parted the signals, the job is rightly charged.
            let was_slow = first_signal.elapsed() >= SIGNALS_APART;
            Some(site.job(id).await).filter(|job| !(was_slow && job.state == "dead"))
        })
        .await;
        assert_eq!((&*job.state, job.attempt), ("ready", 0), "{job:?}");
    }
}

#[tokio::test]
async fn the_jobs_of_a_frozen_supervisor_die_within_its_lease_and_pay_nothing() {
    let site = Site::new().await;
    let id = site.enqueue("k", "{}", ONCE).await;
    let supervisor = site.exec("--lease 3s --no-upkeep", HOLD);
    let pids = site.lines("holding", 1).await;
    signal(&supervisor, Signal::SIGSTOP);
    all_die(&pids).await;
    site.write("go", "");
    signal(&supervisor, Signal::SIGCONT);
    site.ends(id, "completed", 1).await;
    stop(supervisor).await;
}

/// Stops one thread and no other, as a debugger does, until the returned function is called.
#[cfg(target_os = "linux")]
fn freeze_thread(supervisor: &tokio::process::Child, name: &str) -> impl FnOnce() + use<> {
    use nix::libc::{PTRACE_ATTACH, PTRACE_DETACH, ptrace};

    let threads = fs::read_dir(format!("/proc/{}/task", supervisor.id().unwrap())).unwrap();
    let has_name = |it: &fs::DirEntry| {
        fs::read_to_string(it.path().join("comm")).is_ok_and(|found| found.trim_end() == name)
    };
    let thread = threads.flatten().find(has_name).unwrap().file_name();
    let thread: i32 = thread.to_str().unwrap().parse().unwrap();
    // SAFETY: neither request reads or writes memory.
    let ask = move |request| unsafe { ptrace(request, thread, 0_usize, 0_usize) };
    assert_eq!(ask(PTRACE_ATTACH), 0);
    move || assert_eq!(ask(PTRACE_DETACH), 0, "the supervisor has exited")
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_end_of_the_log_is_not_lost_when_its_thread_is_late() {
    let site = Site::new().await;
    let supervisor = site.start("--upkeep-only", &[]);
    site.logs("the worker has started").await;
    let thaw = freeze_thread(&supervisor, "log");
    signal(&supervisor, Signal::SIGTERM);
    // Longer than a reader that has stalled is waited for.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    thaw();
    let log = site.whole_log(super::exits(supervisor).await);
    assert!(log.contains("the worker has stopped"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_supervisor_whose_loop_has_stopped_stops_beating() {
    let site = Site::new().await;
    site.enqueue("k", "{}", "{}").await;
    let supervisor = site.exec("--lease 2s", HOLD);
    let pids = site.lines("holding", 1).await;
    let thaw = freeze_thread(&supervisor, "supervisor");
    all_die(&pids).await;
    let beating = "SELECT count(*) FROM pgrondo.worker WHERE beat_at + lease > clock_timestamp()";
    site.sees(beating, "0").await;
    site.write("go", "");
    thaw();
    site.sees(beating, "1").await;
    stop(supervisor).await;
}

#[tokio::test]
async fn a_job_that_keeps_ignoring_its_timeout_restarts_its_neighbour_once() {
    let site = Site::new().await;
    let neighbour = site.enqueue("hold", "{}", ONCE).await;
    let options = r#"{"timeout": 0.3, "max_attempts": 4, "backoff": 0.001}"#;
    let stubborn = site.enqueue("hold", r#"{"until": "never"}"#, options).await;
    let supervisor = site.python("-c 2 --jobs-per-child 2 --kill-after 10ms");
    site.ends(stubborn, "dead", 4).await;
    site.write("go", "");
    site.ends(neighbour, "completed", 1).await;
    let starts = site.read("holding").lines().count();
    assert!(starts <= 4 + 2, "{starts}");
    stop(supervisor).await;
}

#[tokio::test]
async fn a_reload_follows_the_link_to_a_new_release_and_variables_are_named_explicitly() {
    let site = Site::new().await;
    for release in ["1", "2"] {
        fs::create_dir(site.path().join(release)).unwrap();
        site.write(
            &format!("{release}/job.sh"),
            &format!("printf '%s ' {release} $A $B $C"),
        );
        let file = "[pools.a]\ncommand = ['sh', 'job.sh']\nexec = true\n\
                    env = { A = ['x', { env = 'WORD' }], B = '$WORD', C = ['$WORD'] }";
        site.write(&format!("{release}/pgrondo.toml"), file);
    }
    let current = site.path().join("current");
    symlink("1", &current).unwrap();
    let mut run = site.supervisor("", &[]);
    run.current_dir(&current)
        .env("PWD", &current)
        .env("WORD", "y");
    let supervisor = run.spawn().unwrap();
    let id = site.enqueue("k", "{}", "{}").await;
    assert_eq!(
        site.ends(id, "completed", 1).await.json(),
        "1 xy $WORD $WORD "
    );

    fs::remove_file(&current).unwrap();
    symlink("2", &current).unwrap();
    signal(&supervisor, Signal::SIGHUP);
    // The log tells of a reload before it is done, so only a job can show that.
    wait_until("a job to run in the new release", async || {
        let id = site.enqueue("k", "{}", "{}").await;
        site.ends(id, "completed", 1).await.json() == "2 xy $WORD $WORD "
    })
    .await;
    let log = site.whole_log(stop(supervisor).await);
    assert!(log.contains("passes B on as it is written") && !log.contains("passes C"));
}

#[tokio::test]
async fn watch_replaces_the_children_when_their_source_changes_and_preload_may_go_unanswered() {
    let site = Site::new().await;
    let supervisor = site.python("--watch --preload");
    site.logs("`preload` has no effect").await;
    let id = site.enqueue("pid", "{}", "{}").await;
    let first = site.ends(id, "completed", 1).await.pid();
    site.write("more.py", "");
    all_die(std::slice::from_ref(&first)).await;
    let id = site.enqueue("pid", "{}", "{}").await;
    assert_ne!(site.ends(id, "completed", 1).await.pid(), first);
    stop(supervisor).await;
}

#[tokio::test]
async fn attach_refuses_what_is_no_inherited_socket() {
    let sandbox = crate::program::Sandbox::new();
    for fd in ["2", "3", "99"] {
        let finished = sandbox.run(&["run", "--attach", fd]).await;
        finished.fails(2, &format!("--attach {fd} is no socket"));
    }
}
