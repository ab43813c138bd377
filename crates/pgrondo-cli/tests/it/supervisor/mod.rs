//! `pgrondo run`, with real children and a real database.

mod ahead;
mod bad_input;
mod chunks;
mod control;
mod declared;
mod exec;
mod large;
mod lasting;
mod output;
mod pools;
mod posted;
mod stopping;

use std::fs::{self, File};
use std::ops::Deref;
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use pgrondo::Schema;
use pgrondo_harness::{Scratch, wait_for, wait_until, within};
use tokio::process::{Child, Command};

use crate::program::{Sandbox, signal};

/// Leads straight to Python, since a version manager's shim can take longer than the rest of a test.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let ask =
        "import os, sys; print(os.path.dirname(sys.executable), end=':' + os.environ['PATH'])";
    let output = std::process::Command::new("python3")
        .args(["-c", ask])
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
});

/// A migrated database, and a directory that holds child.py and the supervisor's log.
struct Site {
    sandbox: Sandbox,
    db: tokio_postgres::Client,
    scratch: Scratch,
}

#[derive(Debug)]
struct Job {
    state: String,
    attempt: i32,
    error: String,
    result: String,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log_so_far();
            let tail = log.floor_char_boundary(log.len().saturating_sub(6000));
            eprintln!("the log ends:\n{}", &log[tail..]);
        }
    }
}

impl Site {
    async fn new() -> Self {
        let scratch = Scratch::after(&Schema::default().migration_sql()).await;
        let site = Self {
            sandbox: Sandbox::new(),
            db: scratch.connect().await,
            scratch,
        };
        site.write("child.py", include_str!("child.py"));
        site
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        assert_ne!(name, "log", "the log lags, so use `logs` or `whole_log`");
        fs::read_to_string(self.path().join(name)).unwrap_or_default()
    }

    /// Waits until the file has this many lines, and gives them.
    async fn lines(&self, name: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines in {name}"), async || {
            let text = self.read(name);
            let lines: Vec<_> = text.lines().map(str::to_owned).collect();
            (lines.len() >= count && text.ends_with('\n')).then_some(lines)
        })
        .await
    }

    /// A thread of its own writes the log, so a record can come after any other effect.
    fn log_so_far(&self) -> String {
        let bytes = fs::read(self.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits until the log has this text, and gives the log so far.
    async fn logs(&self, text: &str) -> String {
        self.logs_times(1, text).await
    }

    async fn logs_times(&self, times: usize, text: &str) -> String {
        wait_for(&format!("{times} of {text:?} in the log"), async || {
            Some(self.log_so_far()).filter(|log| log.matches(text).count() >= times)
        })
        .await
    }

    /// Only this can show that something was not logged, or not logged again.
    fn whole_log(&self, _: Exited) -> String {
        self.log_so_far()
    }

    /// `pgrondo run FLAGS -- COMMAND`, with the safety poll off.
    fn supervisor(&self, flags: &str, command: &[&str]) -> Command {
        let mut run = self.command(&["run", "--poll", "off"]);
        run.args(flags.split_whitespace());
        if !command.is_empty() {
            run.arg("--").args(command);
        }
        run.env("DATABASE_URL", self.scratch.url())
            .env("PATH", &*PATH);
        run.stderr(File::create(self.path().join("log")).unwrap());
        run
    }

    fn start(&self, flags: &str, command: &[&str]) -> Child {
        self.supervisor(flags, command).spawn().unwrap()
    }

    fn python(&self, flags: &str) -> Child {
        self.start(flags, &["python3", "child.py"])
    }

    fn exec(&self, flags: &str, script: &str) -> Child {
        self.start(&format!("--exec {flags}"), &["sh", "-c", script])
    }

    async fn enqueue(&self, kind: &str, args: &str, options: &str) -> i64 {
        self.enqueue_on("default", kind, args, options).await
    }

    async fn enqueue_on(&self, queue: &str, kind: &str, args: &str, options: &str) -> i64 {
        let sql = "SELECT pgrondo.enqueue($1, $2::text::jsonb, $3, $4::text::jsonb)";
        let row = self
            .db
            .query_one(sql, &[&kind, &args, &queue, &options])
            .await;
        row.unwrap().get(0)
    }

    async fn enqueue_many(&self, kind: &str, count: i32) -> Vec<i64> {
        let sql = "SELECT pgrondo.enqueue_many($1, array_fill('{}'::jsonb, ARRAY[$2::int]))";
        self.db
            .query_one(sql, &[&kind, &count])
            .await
            .unwrap()
            .get(0)
    }

    /// The one value of a query, as text.
    async fn value(&self, sql: &str) -> String {
        let sql = format!("SELECT coalesce(({sql})::text, '')");
        self.db.query_one(&sql, &[]).await.unwrap().get(0)
    }

    async fn sees(&self, sql: &str, expected: &str) {
        wait_until(sql, async || self.value(sql).await == expected).await;
    }

    async fn job(&self, id: i64) -> Job {
        let sql = "SELECT state, attempt::int, coalesce(error, ''), coalesce(result::text, '') \
                   FROM pgrondo.job($1)";
        let row = self.db.query_one(sql, &[&id]).await.unwrap();
        Job {
            state: row.get(0),
            attempt: row.get(1),
            error: row.get(2),
            result: row.get(3),
        }
    }

    /// Waits for the job to end, and asserts how.
    async fn ends(&self, id: i64, state: &str, attempt: i32) -> Job {
        let has_ended = |job: &Job| ["completed", "cancelled", "dead"].contains(&&*job.state);
        let job = wait_for("a job to end", async || {
            Some(self.job(id).await).filter(has_ended)
        })
        .await;
        assert_eq!((&*job.state, job.attempt), (state, attempt), "{job:?}");
        job
    }

    async fn is_untouched(&self, id: i64) {
        let job = self.job(id).await;
        assert_eq!((&*job.state, job.attempt), ("ready", 0), "{job:?}");
    }
}

impl Job {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.result).unwrap()
    }

    fn pid(&self) -> String {
        self.json()["pid"].to_string()
    }
}

/// Proof that a supervisor has written all that it will.
struct Exited;

async fn exits_with(code: i32, mut supervisor: Child) -> Exited {
    let status = within("the supervisor to exit", supervisor.wait()).await;
    assert_eq!(status.unwrap().code(), Some(code));
    Exited
}

async fn exits(supervisor: Child) -> Exited {
    exits_with(0, supervisor).await
}

async fn stop(supervisor: Child) -> Exited {
    signal(&supervisor, Signal::SIGTERM);
    exits(supervisor).await
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

async fn all_die(pids: &[String]) {
    wait_until("processes to end", async || {
        !pids.iter().any(|pid| is_alive(pid))
    })
    .await;
}
