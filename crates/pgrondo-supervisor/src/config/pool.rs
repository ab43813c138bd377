//! A pool's settings as the user gives them, and as the supervisor uses them.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Deserializer};

use super::text::Text;
use super::value::{Count, Size, Span};
use crate::http::{self, Endpoint};
use crate::state::Policy;

const REQUESTS_AT_ONCE: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

/// One set of names for the flags of `pgrondo run` and for a `[pools.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[command(next_help_heading = "Pool options, for COMMAND")]
#[serde(deny_unknown_fields, default)]
pub struct PoolSettings {
    /// The program to run, and its arguments
    #[arg(last = true, help_heading = "Arguments")]
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,

    /// Run COMMAND once per job, with the args as JSON on its stdin
    #[arg(long)]
    exec: bool,

    /// Start COMMAND once, and have it fork the children, which then share its memory
    #[arg(long)]
    preload: bool,

    /// Post each job to this address, in place of running a COMMAND
    #[arg(long, value_name = "URL")]
    url: Option<Text>,

    /// The variable that holds the secret with which those requests are signed
    #[arg(long, value_name = "NAME")]
    secret_env: Option<String>,

    /// A queue to serve (repeatable) [default: default]
    #[arg(long = "queue", short, value_name = "QUEUE")]
    queues: Option<Vec<String>>,

    /// How many jobs may run at once [default: a child per core]
    #[arg(long, short, value_name = "N")]
    concurrency: Option<Count<1>>,

    /// How many jobs one child may run at once [default: 1]
    #[arg(long, value_name = "N")]
    jobs_per_child: Option<Count<1>>,

    /// How many children to keep when idle; may be 0 [default: 1]
    #[arg(long, value_name = "N")]
    min_children: Option<Count<0>>,

    /// How many children to grow to [default: enough for the concurrency]
    #[arg(long, value_name = "N")]
    max_children: Option<Count<1>>,

    /// How long a job may run if it has no timeout of its own [default: no limit]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,

    /// How long a job has to stop, once asked, before its child is killed [default: 5s]
    #[arg(long, value_name = "DURATION")]
    kill_after: Option<Span>,

    /// Replace a child after this many jobs
    #[arg(long, value_name = "N")]
    max_jobs: Option<Count<1, 1_000_000_000>>,

    /// Replace a child at this age
    #[arg(long, value_name = "DURATION")]
    max_age: Option<Span>,

    /// Replace a child whose process group outgrows this much memory, as in 512MB
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<Size>,

    /// End a spare child that has been idle for this long [default: 60s]
    #[arg(long, value_name = "DURATION")]
    idle_timeout: Option<Span>,

    /// How long a child may take to say hello [default: 60s]
    #[arg(long, value_name = "DURATION")]
    start_timeout: Option<Span>,

    /// The first delay before a failed child is started again [default: 500ms]
    #[arg(long, value_name = "DURATION")]
    retry_interval: Option<Span>,

    #[arg(skip)]
    env: BTreeMap<String, Text>,

    #[arg(skip)]
    dir: Option<PathBuf>,

    #[arg(skip)]
    watch: Option<Vec<PathBuf>>,
}

/// An array is run as it is, and a text by the shell.
fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a command is a text, or an array of texts")]
    enum Command {
        Words(Vec<String>),
        Line(String),
    }
    Ok(match Command::deserialize(from)? {
        Command::Words(words) => words,
        Command::Line(line) if line.trim().is_empty() => Vec::new(),
        Command::Line(line) => vec!["/bin/sh".into(), "-c".into(), line],
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolConfig {
    pub name: String,
    pub command: Vec<String>,
    pub exec: bool,
    pub preload: bool,
    pub endpoint: Option<Endpoint>,
    pub queues: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
    /// What `dev` and `run --watch` look at; by default, the source files under `dir`.
    pub watch: Option<Vec<PathBuf>>,
    pub timeout: Option<Duration>,
    pub max_memory: Option<u64>,
    pub policy: Policy,
}

/// A setting that cannot be used.
#[derive(Debug)]
pub struct Mistake {
    pub key: &'static str,
    pub problem: String,
}

fn require(holds: bool, key: &'static str, problem: &str) -> Result<(), Mistake> {
    let problem = problem.to_owned();
    holds.then_some(()).ok_or(Mistake { key, problem })
}

impl PoolSettings {
    /// Relative paths start from `base`.
    pub fn resolve(self, name: &str, base: &Path, lease: Duration) -> Result<PoolConfig, Mistake> {
        if let Some(url) = &self.url {
            return self.for_endpoint(url, name, lease);
        }
        require(self.secret_env.is_none(), "secret_env", "needs a url")?;
        let has_program = self.command.first().is_some_and(|word| !word.is_empty());
        require(has_program, "command", "is missing")?;
        self.build(name, base, lease)
    }

    /// Whether they say what runs the jobs.
    pub fn name_a_pool(&self) -> bool {
        !self.command.is_empty() || self.url.is_some()
    }

    fn for_endpoint(&self, url: &Text, name: &str, lease: Duration) -> Result<PoolConfig, Mistake> {
        let usable = Self {
            url: self.url.clone(),
            secret_env: self.secret_env.clone(),
            queues: self.queues.clone(),
            concurrency: self.concurrency,
            timeout: self.timeout,
            ..Self::default()
        };
        let problem =
            "starts no process, so it goes only with a secret, queues, a concurrency and a timeout";
        require(usable == *self, "url", problem)?;
        let url = url.resolve().map_err(|missing| Mistake {
            key: "url",
            problem: format!("comes from the variable {missing}, which is not set"),
        })?;
        let endpoint = Some(Endpoint::new(&url, self.secret_env.as_deref())?);
        let at_once = self.concurrency.map_or(REQUESTS_AT_ONCE, |n| n.0);
        let settings = Self {
            concurrency: Some(Count(at_once)),
            min_children: Some(Count(at_once)),
            timeout: self.timeout.or(Some(Span(REQUEST_TIMEOUT))),
            ..usable
        };
        let pool = settings.build(name, Path::new(""), lease)?;
        Ok(PoolConfig { endpoint, ..pool })
    }

    /// The pool whose only child is the application that started us. `None` if a setting is given
    /// that only children of our own could follow.
    pub fn for_application(self, lease: Duration) -> Option<Result<PoolConfig, Mistake>> {
        let usable = Self {
            queues: self.queues.clone(),
            concurrency: self.concurrency,
            timeout: self.timeout,
            kill_after: self.kill_after,
            ..Self::default()
        };
        (usable == self).then(|| {
            let jobs = Some(self.concurrency.unwrap_or(Count(1)));
            let settings = Self {
                concurrency: jobs,
                jobs_per_child: jobs,
                ..self
            };
            let mut pool = settings.build("default", Path::new(""), lease)?;
            pool.policy.is_application = true;
            Ok(pool)
        })
    }

    fn build(self, name: &str, base: &Path, lease: Duration) -> Result<PoolConfig, Mistake> {
        self.check()?;
        let policy = self.policy(lease)?;
        let env = self.variables(name)?;
        let dir = base.join(self.dir.unwrap_or_default());
        let mut queues = self.queues.unwrap_or_else(|| vec!["default".to_owned()]);
        queues.sort();
        queues.dedup();
        Ok(PoolConfig {
            name: name.to_owned(),
            command: self.command,
            exec: self.exec,
            preload: self.preload,
            endpoint: None,
            queues,
            env,
            watch: (self.watch).map(|paths| paths.iter().map(|path| dir.join(path)).collect()),
            dir,
            timeout: self.timeout.map(|span| span.0),
            max_memory: self.max_memory.map(|size| size.0),
            policy,
        })
    }

    fn variables(&self, pool: &str) -> Result<BTreeMap<String, String>, Mistake> {
        let mut variables = BTreeMap::new();
        for (name, text) in &self.env {
            let value = text.resolve().map_err(|missing| Mistake {
                key: "env",
                problem: format!("makes {name} from the variable {missing}, which is not set"),
            })?;
            let is_variable =
                !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            require(
                is_variable,
                "env",
                "has an empty name, `=` in a name, or NUL",
            )?;
            if let Some(meant) = text.seems_to_name() {
                tracing::warn!(
                    pool,
                    "`env` passes {name} on as it is written, with its `$`. To use the variable, \
                     write {name} = [\"before\", {{ env = \"{meant}\" }}, \"after\"]; to keep the \
                     `$`, put the text in [ ]"
                );
            }
            variables.insert(name.clone(), value);
        }
        Ok(variables)
    }

    fn check(&self) -> Result<(), Mistake> {
        let is_clean = |text: &String| !text.contains('\0');
        require(self.command.iter().all(is_clean), "command", "holds NUL")?;
        if let Some(queues) = &self.queues {
            let is_name = |name: &String| (1..=1000).contains(&name.len()) && is_clean(name);
            let are_names = !queues.is_empty() && queues.iter().all(is_name);
            require(are_names, "queues", "needs names of 1 to 1,000 bytes")?;
        }
        for (key, span) in [
            ("timeout", self.timeout),
            ("max_age", self.max_age),
            ("idle_timeout", self.idle_timeout),
            ("start_timeout", self.start_timeout),
            ("retry_interval", self.retry_interval),
        ] {
            require(span != Some(Span(Duration::ZERO)), key, "must be above 0")?;
        }
        for (key, is_set) in [
            (
                "jobs_per_child",
                self.jobs_per_child.is_some_and(|n| n.0 > 1),
            ),
            ("preload", self.preload),
            ("max_jobs", self.max_jobs.is_some()),
            ("max_age", self.max_age.is_some()),
            ("max_memory", self.max_memory.is_some()),
        ] {
            let problem = "is for lasting children, and exec starts a process for each job";
            require(!(self.exec && is_set), key, problem)?;
        }
        Ok(())
    }

    fn policy(&self, lease: Duration) -> Result<Policy, Mistake> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let concurrency = self.concurrency.map(|n| n.0);
        let jobs_per_child = self.jobs_per_child.map_or(1, |n| n.0);
        let jobs_per_child = jobs_per_child.min(concurrency.unwrap_or(usize::MAX));
        let min_children = self.min_children.map_or(1, |n| n.0);
        let max_children = (self.max_children.map(|n| n.0))
            .or(concurrency.map(|jobs| jobs.div_ceil(jobs_per_child)))
            .unwrap_or(cores.max(min_children));
        let problem = format!("is {min_children}, but at most {max_children} may run");
        require(min_children <= max_children, "min_children", &problem)?;
        let capacity = max_children.saturating_mul(jobs_per_child);
        let or = |span: Option<Span>, millis| span.map_or(Duration::from_millis(millis), |s| s.0);
        Ok(Policy {
            // A child of an exec pool has no process between jobs, so it costs nothing to keep.
            min_children: if self.exec {
                max_children
            } else {
                min_children
            },
            max_children,
            jobs_per_child,
            concurrency: capacity.min(concurrency.unwrap_or(100_000)),
            cores,
            max_jobs: self.max_jobs.map(|n| n.0 as u64),
            max_age: self.max_age.map(|span| span.0),
            idle_timeout: or(self.idle_timeout, 60_000),
            start_timeout: or(self.start_timeout, 60_000),
            retry_interval: or(self.retry_interval, 500),
            kill_after: or(self.kill_after, 5_000),
            // A job with a timeout must start within a lease period of its claim.
            hold: lease / 4,
            ignores_slots: false,
            is_application: false,
        })
    }
}

impl PoolConfig {
    /// Whether its children speak the protocol. Otherwise a child is only a place for one job's
    /// process or request.
    pub fn says_hello(&self) -> bool {
        self.policy.is_application || !(self.exec || self.command.is_empty())
    }

    /// The rules for the extra children that each run one suspect of a crash at a time.
    pub fn solo_policy(&self) -> Policy {
        Policy {
            min_children: 0,
            jobs_per_child: 1,
            concurrency: self.policy.max_children,
            idle_timeout: self.policy.idle_timeout.min(Duration::from_secs(2)),
            ignores_slots: true,
            ..self.policy.clone()
        }
    }

    /// Says why the command cannot be started, as far as that shows without trying.
    pub fn check_command(&self) -> Result<(), String> {
        if let Some(endpoint) = &self.endpoint {
            return http::check(endpoint);
        }
        if !self.dir.is_dir() {
            return Err(format!("there is no directory {}", self.dir.display()));
        }
        let program = &self.command[0];
        let runs = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
        let local = self.dir.join(program);
        if program.contains('/') {
            return match (local.exists(), runs(local)) {
                (_, true) => Ok(()),
                (true, _) => Err(format!(
                    "cannot run {program}: it is not an executable file"
                )),
                _ => Err(format!("cannot run {program}: no such file")),
            };
        }
        let path = (self.env.get("PATH").map(Into::into))
            .or_else(|| std::env::var_os("PATH"))
            .unwrap_or_else(|| "/bin:/usr/bin".into());
        if std::env::split_paths(&path).any(|dir| runs(self.dir.join(dir).join(program))) {
            return Ok(());
        }
        let hint = if local.is_file() {
            format!("\nhint: for the file in this directory, write ./{program}")
        } else if program.contains(' ') {
            "\nhint: give the program and each argument as separate words".to_owned()
        } else {
            String::new()
        };
        Err(format!("cannot run {program}: not found in PATH{hint}"))
    }
}
