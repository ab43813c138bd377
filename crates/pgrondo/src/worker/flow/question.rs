//! What a step or a wait asks of the database.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::worker::core::Outcome;
use crate::worker::failure::Failure;
use crate::worker::source::{JsonText, LeasedJob, Signal};

#[derive(Debug)]
pub enum Question {
    LoadStep {
        name: String,
    },
    SaveStep {
        name: String,
        result: String,
    },
    Sleep {
        name: String,
        duration: Duration,
    },
    Signal {
        name: String,
        nth: i32,
        timeout: Option<Duration>,
    },
    AnySignal {
        names: Vec<String>,
        nth: i32,
        timeout: Option<Duration>,
    },
    Call {
        name: String,
        jobs: String,
        detach: bool,
    },
}

#[derive(Debug, Default)]
pub struct Answer {
    /// None for a step that is not stored, a sleep, and a wait that has timed out.
    pub value: Option<Box<RawValue>>,
    /// Which of several signals came.
    pub name: Option<String>,
}

#[derive(Debug)]
pub enum Reply {
    Ready(Answer),
    Waiting(Waits),
}

/// What a job waits for. It should run again as soon as any one of these is ready.
#[derive(Debug, Clone, Default)]
pub struct Waits {
    pub signals: Vec<String>,
    pub calls: Vec<String>,
    pub delay: Option<Duration>,
}

impl Waits {
    pub fn add(&mut self, other: &Self) {
        self.signals.extend_from_slice(&other.signals);
        self.calls.extend_from_slice(&other.calls);
        self.delay = self.delay.into_iter().chain(other.delay).min();
    }

    pub fn is_sleep(&self) -> bool {
        self.signals.is_empty() && self.calls.is_empty()
    }

    pub fn suspension(self) -> Failure {
        let is_sleep = self.is_sleep();
        let Self {
            signals,
            calls,
            delay,
        } = self;
        Failure::suspension(match is_sleep {
            true => Outcome::Snoozed {
                delay: delay.unwrap_or_default(),
                scope: None,
            },
            false => Outcome::Waiting {
                signals,
                calls,
                delay,
            },
        })
    }
}

impl Question {
    pub fn is_wait(&self) -> bool {
        !matches!(self, Self::LoadStep { .. } | Self::SaveStep { .. })
    }

    /// Makes it fatal that a step's result or a call was refused as data. Another attempt would
    /// repeat the work, and meet the same refusal.
    pub fn weigh(&self, failure: Failure) -> Failure {
        let is_refusal = |error: &&Error| {
            let class = error.sqlstate().and_then(|code| code.get(..2));
            matches!(class, Some("22" | "54"))
        };
        match (self, failure.downcast_ref().filter(is_refusal)) {
            (Self::SaveStep { .. } | Self::Call { .. }, Some(error)) => {
                Failure::fatal(error.clone())
            }
            _ => failure,
        }
    }

    /// Names it alike in every run. Stored orders hold these, so they never change.
    pub fn key(&self) -> String {
        match self {
            Self::LoadStep { name } | Self::SaveStep { name, .. } => format!("step {name}"),
            Self::Sleep { name, .. } => format!("sleep {name}"),
            Self::Signal { name, nth, .. } => format!("signal {name} {nth}"),
            Self::AnySignal { names, nth, .. } => format!("signals {} {nth}", names.join(",")),
            Self::Call { name, .. } => format!("call {name}"),
        }
    }

    pub async fn ask(&self, job: &LeasedJob) -> Result<Reply> {
        let ready = |value| Reply::Ready(Answer { value, name: None });
        Ok(match self {
            Self::LoadStep { name } => ready(job.step(name).await?),
            Self::SaveStep { name, result } => ready(Some(job.save_step(name, result).await?)),
            Self::Sleep { name, duration } => match job.sleep_step(name, *duration).await? {
                Duration::ZERO => ready(None),
                left => Reply::Waiting(Waits {
                    delay: Some(left),
                    ..Waits::default()
                }),
            },
            Self::Signal { name, nth, timeout } => {
                let signal = job.await_signal(name, *nth, *timeout).await?;
                signal_reply(signal, None, std::slice::from_ref(name))
            }
            Self::AnySignal {
                names,
                nth,
                timeout,
            } => {
                let (signal, name) = job.await_signals(names, *nth, *timeout).await?;
                signal_reply(signal, name, names)
            }
            Self::Call { name, jobs, detach } => {
                #[derive(Deserialize)]
                struct Called {
                    jobs: Option<Box<RawValue>>,
                }
                let answer = job.call_jobs(name, jobs, *detach).await?;
                match JsonText(answer.get()).parse("the answer to a call")? {
                    Called { jobs: None } => Reply::Waiting(Waits {
                        calls: vec![name.clone()],
                        ..Waits::default()
                    }),
                    Called { jobs } => ready(jobs),
                }
            }
        })
    }
}

fn signal_reply(signal: Signal, name: Option<String>, names: &[String]) -> Reply {
    match signal {
        Signal::Received(payload) => Reply::Ready(Answer {
            value: Some(payload),
            name,
        }),
        Signal::TimedOut => Reply::Ready(Answer::default()),
        Signal::Waiting(delay) => Reply::Waiting(Waits {
            signals: names.to_vec(),
            calls: Vec::new(),
            delay,
        }),
    }
}
