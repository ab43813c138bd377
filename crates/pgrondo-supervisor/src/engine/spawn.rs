//! The ways to start a pool's command: as a lasting child, as a parent, or once for a job.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use pgrondo::Schema;
use pgrondo::worker::executor::{Job, LeasedJob, Outcome, without_secrets};
use serde::Deserialize;
use serde_json::value::to_raw_value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;

use crate::config::PoolConfig;
use crate::os::{Keep, LastLines, Link, Output, Process, Tag, describe};
use crate::protocol::VERSION;
use crate::state::JobId;

const RESULT_BYTES: usize = 1 << 20;
const ERROR_BYTES: usize = 8 << 10;
/// W3C Trace Context asks that at least this much be passed on.
const TRACE_BYTES: usize = 512;

/// A process, and its output.
pub struct Running {
    pub process: Process,
    pub tag: Tag,
    stdout: Output,
    stderr: Output,
    last_lines: LastLines,
    /// Writes the args. It ends with this, if the process never reads them.
    feeder: JoinSet<()>,
}

fn command(config: &PoolConfig, schema: &Schema) -> Command {
    let mut command = Command::new(&config.command[0]);
    command
        .args(&config.command[1..])
        .current_dir(&config.dir)
        // A supervisor that a child has started must not pass on that child's.
        .env_remove("PGRONDO_SOCKET")
        .env_remove("PGRONDO_PRELOAD")
        .env_remove("PGRONDO_DATABASE")
        .envs(&config.env)
        .env("PGRONDO_POOL", &config.name)
        .env("PGRONDO_SCHEMA", schema.name())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What a lasting process is told about its place.
pub struct Place<'a> {
    pub socket: Option<&'a Path>,
    pub slot: &'a str,
    pub jobs_per_child: usize,
    pub is_parent: bool,
}

pub fn lasting(
    config: &PoolConfig,
    schema: &Schema,
    place: Place<'_>,
    wake: impl Fn() + Send + Sync + 'static,
) -> io::Result<(Running, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = command(config, schema);
    command
        .env("PGRONDO_FD", Process::SOCKET.to_string())
        .env("PGRONDO_PROTOCOL", VERSION.to_string())
        .env("PGRONDO_JOBS_PER_CHILD", place.jobs_per_child.to_string())
        .stdin(Stdio::null());
    if let Some(socket) = place.socket {
        command.env("PGRONDO_SOCKET", socket);
        command.env("PGRONDO_SLOT", place.slot);
    }
    if place.is_parent {
        command.env("PGRONDO_PRELOAD", "1");
    }
    let link = Link::new(ours, wake)?;
    let running = Running::start(config, command, Some(theirs.as_fd()), None)?;
    Ok((running, link))
}

#[derive(Default, Deserialize)]
struct Trace {
    traceparent: Option<String>,
    tracestate: Option<String>,
}

pub fn for_job(config: &PoolConfig, job: &LeasedJob) -> io::Result<Running> {
    let (mut args, stdin) = pipe::pipe()?;
    let mut command = command(config, job.client().schema());
    command
        .env("PGRONDO_JOB_ID", job.id.to_string())
        .env("PGRONDO_KIND", job.kind())
        .env("PGRONDO_QUEUE", &*job.claim.queue)
        .env("PGRONDO_ATTEMPT", job.attempt.to_string())
        .env("PGRONDO_MAX_ATTEMPTS", job.max_attempts().to_string())
        .env("PGRONDO_LEASE", job.lease().to_string())
        .stdin(stdin.into_blocking_fd()?);
    if let Some(database) = job.database() {
        command.env("PGRONDO_DATABASE", database);
        if !config.env.contains_key("DATABASE_URL") {
            command.env("DATABASE_URL", job.client().url());
        }
    }
    let trace = job.meta().and_then(|meta| serde_json::from_str(meta).ok());
    let Trace {
        traceparent,
        tracestate,
    } = trace.unwrap_or_default();
    for (name, value) in [("TRACEPARENT", traceparent), ("TRACESTATE", tracestate)] {
        match value.filter(|value| value.len() <= TRACE_BYTES) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let mut running = Running::start(config, command, None, Some(job))?;
    // It has the lease, and may complete the job in a transaction of its own.
    job.keep_running();
    let job = job.clone();
    running.feeder.spawn(async move {
        let large = job.take_args();
        let text = large.as_deref().unwrap_or(job.args());
        if args.write_all(text.as_bytes()).await.is_ok() {
            let _ = args.write_all(b"\n").await;
        }
    });
    Ok(running)
}

impl Running {
    fn start(
        config: &PoolConfig,
        command: Command,
        socket: Option<BorrowedFd<'_>>,
        job: Option<&Job>,
    ) -> io::Result<Self> {
        let (process, child) = Process::spawn(command, socket)?;
        let (stdout, stderr) = child.stdout.zip(child.stderr).expect("two pipes");
        Self::new(config, process, [stdout.into(), stderr.into()], job)
    }

    pub fn new(
        config: &PoolConfig,
        process: Process,
        [stdout, stderr]: [OwnedFd; 2],
        job: Option<&Job>,
    ) -> io::Result<Self> {
        let tag = Tag {
            pool: config.name.as_str().into(),
            pid: process.pid.as_raw(),
            job: job.map(|job| job.id),
            database: job.and_then(|job| job.claim.database.clone()),
        };
        let result = Keep::First(if config.exec { RESULT_BYTES } else { 0 });
        let last_lines = LastLines::default();
        let drain =
            |pipe, name, keep| Output::drain(pipe, name, tag.clone(), keep, last_lines.clone());
        Ok(Self {
            stdout: drain(stdout, "stdout", result)?,
            stderr: drain(stderr, "stderr", Keep::Last(ERROR_BYTES))?,
            last_lines,
            process,
            tag,
            feeder: JoinSet::new(),
        })
    }

    /// The end of what it wrote while it held this job and no other.
    pub fn last_lines(&mut self, job: JobId) -> Option<String> {
        // This reads what is left in the pipes.
        self.retag(None);
        self.last_lines.take(job)
    }

    pub fn retag(&mut self, job: Option<&Job>) {
        let (id, database) = (
            job.map(|job| job.id),
            job.and_then(|job| job.claim.database.as_ref()),
        );
        if (self.tag.job, self.tag.database.as_ref()) != (id, database) {
            (self.tag.job, self.tag.database) = (id, database.cloned());
            self.stdout.retag(&self.tag);
            self.stderr.retag(&self.tag);
        }
    }

    /// The tail of its stderr.
    pub fn stderr_tail(self) -> String {
        self.stdout.finish();
        without_secrets(&self.stderr.finish()).into_owned()
    }

    /// What the exit of a process that ran for one job means for that job.
    pub fn outcome(self, status: ExitStatus) -> Outcome {
        let (stdout, stderr) = (self.stdout.finish(), self.stderr.finish());
        if status.success() {
            self.process.disown();
            let result = Some(stdout).filter(|text| !text.is_empty());
            let result = result.and_then(|text| to_raw_value(&text).ok());
            return Outcome::Completed { result };
        }
        let stderr = without_secrets(&stderr);
        let error = format!("the command {}\n{stderr}", describe(status));
        Outcome::Failed {
            error: error.trim_end().to_owned(),
            delay: None,
            fatal: false,
        }
    }
}
