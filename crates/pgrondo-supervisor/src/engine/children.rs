//! Children's processes, from launch to exit.
//!
//! To the state machine, a child of an exec pool is a lasting child that takes one job at a time.
//! It attaches at once, and has a process only while it has a job.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use nix::libc::{SIGINT, SIGTERM};
use pgrondo::duration;
use pgrondo::worker::Stop;
use pgrondo::worker::executor::Outcome;

use super::spawn::{self, Running};
use super::{Engine, Input};
use crate::config::PoolConfig;
use crate::os::{Link, ProcessTable, describe};
use crate::protocol::encode;
use crate::state::{Blame, ChildId, Event, JobId, PoolId};

/// A killed process that is stuck in the kernel, or that nobody reaps, runs no more code.
const LONGEST_DEATH: Duration = Duration::from_secs(2);
const STARTS_BEFORE_GIVING_UP: usize = 5;

pub struct Child {
    pub pool: usize,
    pub config: Arc<PoolConfig>,
    pub running: Option<Running>,
    pub link: Option<Link>,
    pub jobs_per_child: usize,
    pub launched_at: Duration,
    pub attached: bool,
    pub wants_steps: bool,
    pub kinds: Option<Arc<HashSet<String>>>,
    /// How many jobs it was sent and has not answered.
    pub held: usize,
    /// The job in the last frame sent, if that was a job and took one write.
    pub last_sent: Option<JobId>,
    /// What it wrote that was no frame.
    pub garbage: Option<String>,
    pub done: u64,
    pub started_at: Timestamp,
    pub memory: Option<u64>,
    unflushed: bool,
    pub asked: bool,
    killed: bool,
    exit: Option<(ExitStatus, Duration)>,
}

/// How a child died. It is kept until the end of the turn.
pub struct Death {
    pool: usize,
    pid: Option<i32>,
    attached: bool,
    cause: String,
    stderr: String,
}

impl Death {
    pub fn report(&self) -> String {
        let text = format!("the child {}\n{}", self.cause, self.stderr);
        text.trim_end().to_owned()
    }
}

impl Child {
    pub fn outbox(&mut self, id: ChildId, unflushed: &mut Vec<ChildId>) -> Option<&mut Vec<u8>> {
        self.link_to_write(id, unflushed).map(Link::outbox)
    }

    /// Notes that the link has to be flushed at the end of the turn.
    pub fn link_to_write(
        &mut self,
        id: ChildId,
        unflushed: &mut Vec<ChildId>,
    ) -> Option<&mut Link> {
        if !std::mem::replace(&mut self.unflushed, true) {
            unflushed.push(id);
        }
        self.last_sent = None;
        self.link.as_mut()
    }

    pub fn retag(&mut self, job: Option<JobId>) {
        if let Some(running) = &mut self.running {
            running.retag(job);
        }
    }
}

impl Engine {
    pub(super) fn launch(&mut self, id: ChildId, pool_id: PoolId) {
        let pool = Self::index_of(pool_id);
        let config = self.config_of(pool);
        let is_solo = pool_id == self.pools[pool].solo_id;
        let jobs_per_child = if is_solo {
            1
        } else {
            config.policy.jobs_per_child
        };
        let child = Child {
            pool,
            config: Arc::clone(&config),
            running: None,
            link: None,
            jobs_per_child,
            launched_at: self.now,
            attached: false,
            wants_steps: false,
            kinds: None,
            held: 0,
            last_sent: None,
            garbage: None,
            done: 0,
            started_at: Timestamp::now(),
            memory: None,
            unflushed: false,
            asked: false,
            killed: false,
            exit: None,
        };
        let child = self.children.entry(id).insert_entry(child).into_mut();
        if config.exec {
            return self.tell(Event::Hello {
                child: id,
                concurrency: 1,
                ahead: false,
                shares_clock: false,
            });
        }
        let inbox = self.around.inbox.clone();
        let wake = move || drop(inbox.send(Input::Socket(id)));
        match spawn::lasting(&config, self.around.client.schema(), jobs_per_child, wake) {
            Ok((running, link)) => {
                self.pids.insert(running.process.pid, id);
                (child.running, child.link) = (Some(running), Some(link));
            }
            Err(cause) => self.fail_to_launch(id, &cause),
        }
    }

    pub(super) fn execute(&mut self, id: ChildId, job: JobId) {
        let child = self.children.get_mut(&id).expect("a child sent a job");
        let slot = &self.runs[&job].slot;
        match spawn::for_job(&child.config, slot) {
            Ok(running) => {
                self.pids.insert(running.process.pid, id);
                self.pools[child.pool].failed_starts = 0;
                child.running = Some(running);
                child.last_sent = Some(job);
                child.started_at = Timestamp::now();
            }
            Err(cause) => self.fail_to_launch(id, &cause),
        }
    }

    fn fail_to_launch(&mut self, id: ChildId, cause: &std::io::Error) {
        let program = &self.children[&id].config.command[0];
        let cause = format!("could not be started: {program}: {cause}");
        self.remove_child(id, cause, Blame::Nobody);
    }

    pub(super) fn ask(&mut self, id: ChildId, job: JobId, reason: Stop) {
        if let Some(child) = self.children.get_mut(&id) {
            child.asked = true;
            self.to_signal.push(id);
            if !child.config.exec
                && let Some(outbox) = child.outbox(id, &mut self.unflushed)
            {
                encode::stop(outbox, job, reason);
            }
        }
    }

    pub(super) fn recall(&mut self, id: ChildId) {
        let child = self.children.get_mut(&id);
        if let Some(outbox) = child.and_then(|child| child.outbox(id, &mut self.unflushed)) {
            encode::recall(outbox);
        }
    }

    pub(super) fn dismiss(&mut self, id: ChildId) {
        match self.children.get_mut(&id).map(|child| &mut child.link) {
            Some(Some(link)) => link.end(),
            Some(None) => self.remove_child(id, String::new(), Blame::Nobody),
            None => {}
        }
    }

    pub(super) fn kill(&mut self, id: ChildId) {
        match self.children.get_mut(&id) {
            Some(child) if child.running.is_some() => {
                child.killed = true;
                self.to_signal.push(id);
            }
            Some(_) => self.remove_child(id, String::new(), Blame::Nobody),
            None => {}
        }
    }

    pub(super) fn send_signals(&mut self) {
        if self.to_signal.is_empty() {
            return;
        }
        let table = ProcessTable::read();
        for id in self.to_signal.drain(..) {
            let Some(child) = self.children.get_mut(&id) else {
                continue;
            };
            let Some(Running { process, .. }) = &mut child.running else {
                continue;
            };
            if child.exit.is_none() {
                process.note_descendants(&table);
            }
            if child.killed {
                process.kill();
            } else if child.config.exec {
                process.terminate();
            }
        }
    }

    pub(super) fn flush(&mut self) {
        for id in self.unflushed.drain(..) {
            if let Some(child) = self.children.get_mut(&id) {
                child.unflushed = false;
                child.link.iter_mut().for_each(Link::flush);
            }
        }
    }

    pub(super) fn reap(&mut self) {
        for (pid, status) in self.reaper.reap(self.pids.keys().copied()) {
            // Any other process is an orphan that we adopted.
            let Some(id) = self.pids.remove(&pid) else {
                continue;
            };
            let child = self.children.get_mut(&id).expect("a child with a process");
            child.exit = Some((status, self.now));
            self.dying.push(id);
            if !child.config.exec {
                self.tell(Event::HungUp { child: id });
            }
        }
    }

    /// A job's verdict waits for the whole process group, so that no retry runs beside a leftover.
    pub(super) fn settle_exits(&mut self) {
        for id in std::mem::take(&mut self.dying) {
            let child = self.children.get_mut(&id).expect("a dying child");
            let (Some((status, since)), Some(running)) = (&mut child.exit, &child.running) else {
                continue;
            };
            let (status, process) = (*status, &running.process);
            let may_leave_processes = child.config.exec && !child.killed;
            if may_leave_processes && child.asked && !process.group_is_gone() {
                // They were asked to stop too, and have the rest of the grace period.
                *since = self.now;
                self.dying.push(id);
            } else if may_leave_processes && !child.asked && status.success() {
                self.end_execution(id, status);
            } else {
                process.kill();
                if !process.is_all_gone() && self.now < *since + LONGEST_DEATH {
                    self.dying.push(id);
                } else if may_leave_processes {
                    self.end_execution(id, status);
                } else {
                    self.end_child(id, status);
                }
            }
            self.obey();
        }
    }

    /// A service manager may signal every process of the service at once.
    fn died_of_shutdown(&self, status: ExitStatus) -> bool {
        self.draining && matches!(status.signal(), Some(SIGTERM | SIGINT))
    }

    fn end_execution(&mut self, id: ChildId, status: ExitStatus) {
        let interrupted = self.died_of_shutdown(status);
        let child = self.children.get_mut(&id).expect("a dying child");
        let (Some(running), Some(job)) = (child.running.take(), child.last_sent.take()) else {
            return;
        };
        (child.exit, child.done) = (None, child.done + 1);
        let outcome = running.outcome(status);
        let is_free = interrupted && !child.asked;
        self.answer(id, job, if is_free { Outcome::Released } else { outcome });
    }

    fn end_child(&mut self, id: ChildId, status: ExitStatus) {
        // Its last outcomes may still lie in the socket.
        self.drain_socket(id);
        let child = &self.children[&id];
        let config = Arc::clone(&child.config);
        let (cause, blame) = if let Some(garbage) = &child.garbage {
            let proven = std::mem::take(&mut self.pools[child.pool].proven);
            let blame = if proven {
                Blame::RepeatOffender
            } else {
                Blame::Nobody
            };
            (format!("was killed for writing {garbage}"), blame)
        } else if child.attached {
            let cause = match child.killed {
                true => "closed its socket but did not exit, and was killed".to_owned(),
                false => describe(status),
            };
            let is_blameless = self.died_of_shutdown(status);
            (
                cause,
                if is_blameless {
                    Blame::Nobody
                } else {
                    Blame::Jobs
                },
            )
        } else if child.killed {
            let limit = duration::format(config.policy.start_timeout);
            let cause = format!("did not say hello within {limit}, and was killed");
            (cause, Blame::Nobody)
        } else {
            let cause = format!("{} before it said hello", describe(status));
            (cause, Blame::Nobody)
        };
        // It was already dying when that job was sent.
        if child.link.as_ref().is_some_and(Link::lost_a_frame)
            && let Some(job) = child.last_sent
            && self.runs.get(&job).is_some_and(|run| run.child == Some(id))
        {
            self.answer(id, job, Outcome::Released);
        }
        self.remove_child(id, cause, blame);
    }

    fn remove_child(&mut self, id: ChildId, cause: String, blame: Blame) {
        let child = self.children.remove(&id).expect("a child to remove");
        let death = Death {
            pool: child.pool,
            pid: child.running.as_ref().map(|running| running.tag.pid),
            attached: child.attached,
            cause,
            stderr: child.running.map(Running::stderr_tail).unwrap_or_default(),
        };
        self.deaths.insert(id, death);
        self.tell(Event::Exited { child: id, blame });
    }

    pub(super) fn report_death(&mut self, id: ChildId, retry_in: Option<Duration>) {
        let death = &self.deaths[&id];
        let pool = &mut self.pools[death.pool];
        pool.restarts += 1;
        pool.failed_starts += usize::from(!death.attached);
        self.around
            .metrics
            .count_restart(&pool.name, death.attached);
        let next = match retry_in.map(|wait| wait.as_millis() as u64) {
            Some(0) => "; starting another".to_owned(),
            Some(millis) => {
                let wait = duration::format(Duration::from_millis(millis));
                format!("; starting another in {wait}")
            }
            None => String::new(),
        };
        let cause = crate::os::terminal::escape(&death.cause);
        tracing::warn!(pool = &*pool.name, pid = death.pid, "a child {cause}{next}");
        if pool.failed_starts == 1 && death.pid.is_some() && !death.attached {
            tracing::warn!(
                pool = &*pool.name,
                "a lasting child must speak the protocol on descriptor 3, as the SDKs do; \
                 for a plain program, use --exec"
            );
        }
        let patience = STARTS_BEFORE_GIVING_UP * pool.config.policy.min_children.max(1);
        if self.around.gives_up && pool.failed_starts >= patience && self.failure.is_none() {
            let (name, report) = (&pool.name, death.report());
            self.failure = Some(anyhow!("pool {name} cannot start: {report}"));
            self.around.control.shutdown();
        }
    }
}
