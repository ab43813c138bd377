//! What takes a process or a server of its own: signals, a wrong clock, and the cost of idling.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use pgrondo::admin::JobState::*;
use pgrondo::{Client, NewJob, Worker};
use pgrondo_harness::{OwnServer, test_server, wait_for};

use super::rig::*;

const CHILD_URL: &str = "PGRONDO_TEST_WORKER_URL";

/// This test, run again as a process in which [`be_the_worker`] takes over.
struct Process(Child);

impl Process {
    fn start(rig: &Rig, launcher: &[&str]) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new("env");
        command
            .args(launcher)
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", &test]);
        command
            .env(CHILD_URL, &rig.url)
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        Self(command.spawn().unwrap())
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.0.wait();
    }
}

/// Returns false in the test's own process.
async fn be_the_worker() -> bool {
    let Ok(url) = std::env::var(CHILD_URL) else {
        return false;
    };
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1);
    });
    let worker = worker_at(&url).shutdown_grace(HOUR).stop_grace(MS);
    let worker = worker.handle_kind("hang", |_| std::future::pending::<Result<(), _>>());
    let worker = worker.handle_kind("clock", |ctx| async move {
        ctx.sleep("nap", 100 * MS).await?;
        Ok([jiff::Timestamp::now(), jiff::Timestamp::now()])
    });
    worker.run().await.unwrap();
    true
}

#[tokio::test]
async fn one_signal_drains_and_a_second_stops_at_once() {
    if be_the_worker().await {
        return;
    }
    let rig = Rig::new().await;
    let id = rig.enqueue(NewJob::raw("hang", "{}")).await;
    let mut process = Process::start(&rig, &[]);
    rig.reaches(id, Running).await;
    rig.count_reaches(ASLEEP_LOCKS, 1).await;

    process.signal("TERM");
    rig.count_reaches("pgrondo.workers WHERE queues = '{}'", 1)
        .await;
    assert_eq!(rig.job(id).await.state, Running);
    process.signal("INT");

    assert!(
        wait_for("the exit", async || process.0.try_wait().unwrap())
            .await
            .success()
    );
    let job = rig.job(id).await;
    assert_eq!((job.state, job.attempt), (Ready, 0));
}

#[tokio::test]
async fn a_clock_that_is_hours_off_and_steps_backwards_has_no_effect() {
    if be_the_worker().await {
        return;
    }
    let rig = Rig::new().await;
    let early = rig.enqueue(NewJob::raw("clock", "{}").delay(HOUR)).await;
    // It begins two days ahead, and goes back a second at each reading.
    let _process = Process::start(
        &rig,
        &["faketime", "-m", "--exclude-monotonic", "-f", "+48h i-1"],
    );
    rig.count_reaches(ASLEEP_LOCKS, 1).await;
    let due = rig
        .enqueue(NewJob::raw("clock", "{}").delay(200 * MS))
        .await;
    let hung = rig
        .enqueue(NewJob::raw("hang", "{}").timeout(100 * MS).max_attempts(1))
        .await;

    let job = rig.reaches(due, Completed).await;
    let [first, second]: [jiff::Timestamp; 2] =
        serde_json::from_str(job.result.unwrap().get()).unwrap();
    assert!(
        second < first && first > job.enqueued_at + HOUR,
        "the clock was not wrong: {first} {second}"
    );
    assert!(
        rig.reaches(hung, Dead)
            .await
            .error
            .unwrap()
            .contains("timed out after 100ms")
    );
    assert_eq!(rig.db.attempts(early).await.unwrap().len(), 0);
}

#[tokio::test]
async fn an_idle_worker_with_a_hundred_queues_makes_under_one_transaction_a_second() {
    let server = OwnServer::start(test_server().setting("log_statement", "all")).await;
    drop(Rig::at(server.url()).await);
    let worker = Worker::new(Client::connect(server.url()).await.unwrap()).handle_any(succeed);
    let worker = start((0..100).fold(worker, |worker, queue| worker.queue(queue.to_string())));
    worker.asleep().await;
    let statements = || {
        let log = server.log();
        log.matches("LOG:  execute").count() + log.matches("LOG:  statement").count()
    };

    let (began, before) = (Instant::now(), statements());
    tokio::time::sleep(Duration::from_secs(12)).await;
    let made = statements() - before;

    assert!(
        (1..began.elapsed().as_secs() as usize).contains(&made),
        "{made} statements"
    );
}
