//! The options of a job, and their setters.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::json;

/// How and when a job runs. The database checks the values when the job is enqueued.
///
/// ```
/// let options = pgrondo::Options::new().priority(1).max_attempts(3);
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    queue: Option<String>,
    /// JSON text by the option's name in SQL.
    values: BTreeMap<Cow<'static, str>, String>,
    /// Setters chain, so the first that fails keeps its error for the enqueue to return.
    fault: Option<Error>,
}

/// What to do when a job with the same unique key exists. Neither changes a running job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnDuplicate {
    /// Leave the existing job as it is. This is the default.
    Keep,
    /// Give the existing job the new args and time. With a delay, this debounces.
    Replace,
}

/// For how long a job holds its unique key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UniqueWhile {
    /// Until it ends. This is the default.
    Live,
    /// Until it starts.
    Waiting,
}

/// What a job does when one of its parents does not complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnParentFailure {
    /// Wait for a dead parent to be replayed, and be cancelled with a cancelled or discarded one.
    /// This is the default.
    Wait,
    /// Start once all parents have ended, in whatever way.
    Run,
}

/// Gives a type with a method `options_mut` the setter of each option.
macro_rules! option_setters {
    () => {
        /// The queue, in place of the job's own.
        pub fn queue(mut self, queue: impl Into<String>) -> Self {
            self.options_mut().set_queue(queue.into());
            self
        }

        /// From 1, which starts first, to 5. The default is 3.
        pub fn priority(self, priority: u8) -> Self {
            self.option("priority", &priority)
        }

        /// Not before this time, which may also come from jiff, chrono or time. It replaces a delay.
        pub fn run_at(mut self, time: impl TryInto<std::time::SystemTime>) -> Self {
            self.options_mut().set_time("run_at", time.try_into().ok());
            self
        }

        /// Not before this much time has passed on the database's clock. It replaces `run_at`.
        pub fn delay(mut self, delay: std::time::Duration) -> Self {
            self.options_mut().set_duration("delay", delay);
            self
        }

        /// After this time the job no longer starts, and ends cancelled.
        pub fn expires_at(mut self, time: impl TryInto<std::time::SystemTime>) -> Self {
            self.options_mut()
                .set_time("expires_at", time.try_into().ok());
            self
        }

        /// How often the job may fail before it is dead. The default is 20.
        pub fn max_attempts(self, attempts: u32) -> Self {
            self.option("max_attempts", &attempts)
        }

        /// Takes the place of `max_attempts`: how often the job may fail without storing a step.
        pub fn step_attempts(self, attempts: u32) -> Self {
            self.option("step_attempts", &attempts)
        }

        /// The first retry's delay, which then doubles. The default is 1 second.
        pub fn backoff(mut self, first: std::time::Duration) -> Self {
            self.options_mut().set_duration("backoff", first);
            self
        }

        /// How long one attempt may run. By default there is no limit.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options_mut().set_duration("timeout", timeout);
            self
        }

        /// Allows one job with this key for each queue and kind.
        pub fn unique_key(self, key: impl std::fmt::Display) -> Self {
            self.option("unique_key", &key.to_string())
        }

        /// What to do when the unique key is taken.
        pub fn on_duplicate(self, action: $crate::OnDuplicate) -> Self {
            self.option("on_duplicate", &action)
        }

        /// For how long the job holds its unique key.
        pub fn unique_while(self, span: $crate::UniqueWhile) -> Self {
            self.option("unique_while", &span)
        }

        /// For how long the job still holds its unique key after it has ended.
        pub fn unique_for(mut self, duration: std::time::Duration) -> Self {
            self.options_mut().set_duration("unique_for", duration);
            self
        }

        /// The tenant or entity that the job belongs to. A queue's keys take turns.
        pub fn key(self, key: impl std::fmt::Display) -> Self {
            self.option("key", &key.to_string())
        }

        /// How many of the key's jobs may run at once. With 1 they run strictly in order.
        pub fn key_limit(self, limit: u32) -> Self {
            self.option("key_limit", &limit)
        }

        /// How often the key's jobs may start, across all workers, such as `5/s`.
        pub fn key_rate(self, rate: &str) -> Self {
            self.option("key_rate", rate)
        }

        /// How many tokens the key may save up while it is idle.
        pub fn key_burst(self, tokens: u32) -> Self {
            self.option("key_burst", &tokens)
        }

        /// The tokens that a start takes from each of the job's rate limits. The default is 1.
        pub fn cost(self, tokens: u32) -> Self {
            self.option("cost", &tokens)
        }

        /// A job that is enqueued once for each time that this one dies, in whatever way.
        pub fn on_dead(self, job: $crate::OnDead) -> Self {
            self.option("on_dead", &job)
        }

        /// The jobs that must complete first.
        pub fn after(self, parents: impl IntoIterator<Item = i64>) -> Self {
            self.option("after", &parents.into_iter().collect::<Vec<_>>())
        }

        /// What to do when a parent does not complete.
        pub fn on_parent_failure(self, action: $crate::OnParentFailure) -> Self {
            self.option("on_parent_failure", &action)
        }

        /// The [batch](crate::Batch) that the job joins.
        pub fn batch(self, batch: i64) -> Self {
            self.option("batch", &batch)
        }

        /// An object for the handler, such as tags or a `traceparent`.
        pub fn meta(self, meta: &(impl serde::Serialize + ?Sized)) -> Self {
            self.option("meta", meta)
        }

        /// Pass `false` in a transaction that will be prepared, and call
        /// [`wake`](crate::Target::wake) once it has committed.
        pub fn notify(self, notify: bool) -> Self {
            self.option("notify", &notify)
        }

        /// On [Citus](crate::Citus), enqueues the job on the node that holds this value of the
        /// distribution column. Only an enqueue takes it, and no child, schedule or `publish`.
        pub fn tenant(self, tenant: impl std::fmt::Display) -> Self {
            self.option("tenant", &tenant.to_string())
        }

        /// Any option, by its name in SQL.
        pub fn option(
            mut self,
            name: impl Into<std::borrow::Cow<'static, str>>,
            value: &(impl serde::Serialize + ?Sized),
        ) -> Self {
            self.options_mut().set(name.into(), value);
            self
        }

        /// All that is set in `options`, on top of what is set here.
        pub fn options(mut self, options: $crate::Options) -> Self {
            self.options_mut().overlay(&options);
            self
        }
    };
}
pub(crate) use option_setters;

impl Options {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a JSON object of options, as SQL's `enqueue` takes it.
    pub fn from_json(text: &str) -> Result<Self> {
        let values: BTreeMap<String, &RawValue> = serde_json::from_str(text)
            .map_err(|error| Error::invalid(format!("options must be a JSON object: {error}")))?;
        let mut options = Self::new();
        for (name, value) in values {
            // Not through `set`: an object with both `run_at` and `delay` is a mistake to report.
            json::refuse_nul(&name, "an option's name")?;
            json::validate(value.get(), &name)?;
            options.values.insert(name.into(), value.get().to_owned());
        }
        Ok(options)
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut Self {
        self
    }

    pub(crate) fn set_queue(&mut self, queue: String) {
        self.queue = Some(queue);
    }

    pub(crate) fn set(&mut self, name: Cow<'static, str>, value: &(impl Serialize + ?Sized)) {
        let text =
            json::refuse_nul(&name, "an option's name").and_then(|()| json::encode(value, &name));
        match text {
            Ok(text) => {
                self.make_way_for(&name);
                self.values.insert(name, text);
            }
            Err(error) => self.fail(error),
        }
    }

    pub(crate) fn set_duration(&mut self, name: &'static str, duration: Duration) {
        // The server checks whole numbers sooner than it does 30.0.
        if duration.subsec_nanos() == 0 {
            self.set(name.into(), &duration.as_secs());
        } else {
            self.set(name.into(), &duration.as_secs_f64());
        }
    }

    pub(crate) fn set_time(&mut self, name: &'static str, time: Option<SystemTime>) {
        match time.and_then(|time| Timestamp::try_from(time).ok()) {
            Some(time) => self.set(name.into(), &time),
            None => self.fail(Error::invalid(format!("{name} is out of range"))),
        }
    }

    pub(crate) fn overlay(&mut self, top: &Self) {
        if top.queue.is_some() {
            self.queue.clone_from(&top.queue);
        }
        for name in top.values.keys() {
            self.make_way_for(name);
        }
        self.values.extend(top.values.clone());
        if let Some(error) = &top.fault {
            self.fail(error.clone());
        }
    }

    /// A job has one start time and one way to count attempts, so a call's `run_at` must win over
    /// the kind's default `delay`, and its `max_attempts` over a default `step_attempts`.
    fn make_way_for(&mut self, name: &str) {
        let rival = match name {
            "run_at" => "delay",
            "delay" => "run_at",
            "max_attempts" => "step_attempts",
            "step_attempts" => "max_attempts",
            _ => return,
        };
        self.values.remove(rival);
    }

    fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }

    /// Puts the current trace, if there is one, into `meta`.
    pub(crate) fn add_trace(&mut self) {
        if let Some(meta) = crate::trace::add_to(self.values.get("meta").map(String::as_str)) {
            self.values.insert("meta".into(), meta);
        }
    }

    pub(crate) fn chosen_queue(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    pub(crate) fn has_tenant(&self) -> bool {
        self.values.contains_key("tenant")
    }

    /// Only a JSON array of jobs can take a tenant, or tell duplicates from new jobs.
    pub(crate) fn needs_array(&self) -> bool {
        self.values.contains_key("unique_key") || self.has_tenant()
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let both_sound = self.fault.is_none() && other.fault.is_none();
        both_sound && self.queue == other.queue && self.values == other.values
    }

    /// The object that SQL takes. The queue travels beside it.
    pub(crate) fn to_json(&self) -> Result<String> {
        if let Some(error) = &self.fault {
            return Err(error.clone());
        }
        let members: Vec<_> = self
            .values
            .iter()
            .map(|(name, value)| format!("{}:{value}", json::quote(name)))
            .collect();
        Ok(format!("{{{}}}", members.join(",")))
    }
}
