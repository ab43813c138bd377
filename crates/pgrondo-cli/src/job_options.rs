//! A flag for each option of a job.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use pgrondo::{Options, duration};

use crate::id::{self, Id};
use crate::values;

/// The options that suit a schedule's jobs as well as a single one.
#[derive(clap::Args)]
#[command(next_help_heading = "Job options")]
pub struct JobOptions {
    /// The queue [default: default]
    #[arg(short, long)]
    queue: Option<String>,
    /// From 1, which starts first, to 5 [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=5))]
    priority: Option<u8>,
    /// Start no sooner than this long from now, such as 90s or 1h30m
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    delay: Option<Duration>,
    /// How often it may fail before it is dead [default: 20]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// How often each of its steps may fail, in place of --max-attempts
    #[arg(long, value_name = "N")]
    step_attempts: Option<u32>,
    /// The first retry's delay, which then doubles [default: 1s]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    backoff: Option<Duration>,
    /// How long one attempt may run
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Allow one job with this key for each queue and kind
    #[arg(long, value_name = "KEY")]
    unique_key: Option<String>,
    /// Keep the job that holds the unique key, or give it these args and this time [default: keep]
    #[arg(long, value_name = "WHAT", value_parser = ["keep", "replace"])]
    on_duplicate: Option<String>,
    /// Hold the unique key until the job ends, or only until it starts [default: live]
    #[arg(long, value_name = "WHEN", value_parser = ["live", "waiting"])]
    unique_while: Option<String>,
    /// Also hold the unique key for this long after the job ends
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    unique_for: Option<Duration>,
    /// The tenant or entity that it belongs to; keys take turns
    #[arg(long)]
    key: Option<String>,
    /// How many of the key's jobs may run at once
    #[arg(long, value_name = "N")]
    key_limit: Option<u32>,
    /// How fast the key's jobs may start, as in 10/s, 600/m or 5/10s
    #[arg(long, value_name = "RATE")]
    key_rate: Option<String>,
    /// How many of the key's jobs may start at once after a lull
    #[arg(long, value_name = "N")]
    key_burst: Option<u32>,
    /// The tokens that a start takes from each of its rate limits [default: 1]
    #[arg(long, value_name = "N")]
    cost: Option<u32>,
    /// The job to enqueue if it dies: a kind, or JSON with its kind, queue and options
    #[arg(long, value_name = "KIND|JSON")]
    on_dead: Option<values::OnDead>,
    /// A JSON object for the handler, such as tags
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    meta: Option<Box<serde_json::value::RawValue>>,
    /// Any options, as the JSON object that SQL takes; flags win over it
    #[arg(long, value_name = "JSON")]
    options: Option<String>,
}

/// The options that name one moment, or other jobs.
#[derive(clap::Args)]
#[command(next_help_heading = "Job options")]
pub struct OneOffOptions {
    /// Start no sooner than this, such as 2027-03-01T09:00:00Z; local time if it has no offset
    #[arg(long, value_name = "TIME", value_parser = system_time, conflicts_with = "delay")]
    run_at: Option<SystemTime>,
    /// Start no later than this, and end cancelled otherwise
    #[arg(long, value_name = "TIME", value_parser = system_time)]
    expires_at: Option<SystemTime>,
    /// The jobs that must complete first
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after: Vec<Id>,
    /// Wait for a dead parent to be replayed, or run once all parents have ended [default: wait]
    #[arg(long, value_name = "WHAT", value_parser = ["wait", "run"])]
    on_parent_failure: Option<String>,
    /// The batch that it joins
    #[arg(long, value_name = "ID")]
    batch: Option<Id>,
    /// Do not wake sleeping workers; they find the job at their next poll
    #[arg(long)]
    no_notify: bool,
}

fn system_time(text: &str) -> Result<SystemTime> {
    Ok(values::time(text)?.try_into()?)
}

fn with<T>(options: Options, value: Option<T>, set: impl Fn(Options, T) -> Options) -> Options {
    value.into_iter().fold(options, set)
}

fn by_name(name: &'static str) -> impl Fn(Options, String) -> Options {
    move |options, word| options.option(name, &word)
}

impl JobOptions {
    pub fn into_options(self) -> Result<Options> {
        let mut o = Options::from_json(self.options.as_deref().unwrap_or("{}"))?;
        o = with(o, self.queue, Options::queue);
        o = with(o, self.priority, Options::priority);
        o = with(o, self.delay, Options::delay);
        o = with(o, self.max_attempts, Options::max_attempts);
        o = with(o, self.backoff, Options::backoff);
        o = with(o, self.timeout, Options::timeout);
        o = with(o, self.unique_key, Options::unique_key);
        o = with(o, self.on_duplicate, by_name("on_duplicate"));
        o = with(o, self.unique_while, by_name("unique_while"));
        o = with(o, self.unique_for, Options::unique_for);
        o = with(o, self.key, Options::key);
        o = with(o, self.key_limit, Options::key_limit);
        o = with(o, self.key_rate.as_deref(), Options::key_rate);
        o = with(o, self.key_burst, Options::key_burst);
        o = with(o, self.cost, Options::cost);
        o = with(o, self.step_attempts, Options::step_attempts);
        o = with(o, self.on_dead, |o, job| o.option("on_dead", &job.0));
        Ok(with(o, self.meta.as_ref(), Options::meta))
    }
}

impl OneOffOptions {
    pub fn add_to(self, mut o: Options) -> Options {
        o = with(o, self.run_at, Options::run_at);
        o = with(o, self.expires_at, Options::expires_at);
        o = with(
            o,
            Some(id::own(&self.after)).filter(|ids| !ids.is_empty()),
            Options::after,
        );
        o = with(o, self.on_parent_failure, by_name("on_parent_failure"));
        o = with(o, self.batch.as_ref().map(Id::number), Options::batch);
        with(o, self.no_notify.then_some(false), Options::notify)
    }
}
