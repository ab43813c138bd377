//! The two ways to start a pool's command: as a lasting child, or once for a job.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus, Stdio};

use pgrondo::Schema;
use pgrondo::worker::executor::{LeasedJob, Outcome};
use serde::Deserialize;
use serde_json::value::to_raw_value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;

use crate::config::PoolConfig;
use crate::os::{Keep, Link, Output, Process, Tag, describe};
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
    /// Writes the args. It ends with this, if the process never reads them.
    feeder: JoinSet<()>,
}

fn command(config: &PoolConfig, schema: &Schema) -> Command {
    let mut command = Command::new(&config.command[0]);
    command
        .args(&config.command[1..])
        .current_dir(&config.dir)
        .envs(&config.env)
        .env("PGRONDO_POOL", &config.name)
        .env("PGRONDO_SCHEMA", schema.name())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn lasting(
    config: &PoolConfig,
    schema: &Schema,
    jobs_per_child: usize,
    wake: impl Fn() + Send + Sync + 'static,
) -> io::Result<(Running, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = command(config, schema);
    command
        .env("PGRONDO_FD", Process::SOCKET.to_string())
        .env("PGRONDO_PROTOCOL", VERSION.to_string())
        .env("PGRONDO_JOBS_PER_CHILD", jobs_per_child.to_string())
        .stdin(Stdio::null());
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
    let mut running = Running::start(config, command, None, Some(job.id))?;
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
        job: Option<JobId>,
    ) -> io::Result<Self> {
        let (process, child) = Process::spawn(command, socket)?;
        let tag = Tag {
            pool: config.name.as_str().into(),
            pid: process.pid.as_raw(),
            job,
        };
        let (stdout, stderr) = child.stdout.zip(child.stderr).expect("two pipes");
        let result = Keep::First(if config.exec { RESULT_BYTES } else { 0 });
        let error = Keep::Last(ERROR_BYTES);
        Ok(Self {
            stdout: Output::drain(stdout.into(), "stdout", tag.clone(), result)?,
            stderr: Output::drain(stderr.into(), "stderr", tag.clone(), error)?,
            process,
            tag,
            feeder: JoinSet::new(),
        })
    }

    pub fn retag(&mut self, job: Option<JobId>) {
        if std::mem::replace(&mut self.tag.job, job) != job {
            self.stdout.retag(job);
            self.stderr.retag(job);
        }
    }

    /// The tail of its stderr.
    pub fn stderr_tail(self) -> String {
        self.stdout.finish();
        self.stderr.finish()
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
        let error = format!("the command {}\n{stderr}", describe(status));
        Outcome::Failed {
            error: error.trim_end().to_owned(),
            delay: None,
            fatal: false,
        }
    }
}
