//! How children end, and who pays for that.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use nix::libc::{SIGINT, SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use pgrondo::duration;
use pgrondo::worker::executor::Outcome;

use super::Engine;
use super::children::Child;
use super::spawn::Running;
use crate::os::{Link, describe};
use crate::state::{Blame, ChildId, Event};

/// A killed process that is stuck in the kernel, or that nobody reaps, runs no more code.
const LONGEST_DEATH: Duration = Duration::from_secs(2);
/// A service manager signals the processes of a service one after another, in any order. So a death
/// by SIGTERM is judged only after this long, in case our own is on its way.
const SIGNALS_APART: Duration = Duration::from_secs(1);
/// How long a launcher has to pass on its child's exit status.
const LAUNCHER_PATIENCE: Duration = Duration::from_millis(500);
const STARTS_BEFORE_GIVING_UP: usize = 5;

/// How a child died. It is kept until the end of the turn.
pub struct Death {
    pool: usize,
    pid: Option<i32>,
    attached: bool,
    cause: String,
    pub stderr: String,
}

impl Death {
    pub fn report(&self) -> String {
        let text = format!("the child {}\n{}", self.cause, self.stderr);
        text.trim_end().to_owned()
    }
}

/// A shell or a launcher reports its child's signal as 128 more than its number.
fn was_terminated(status: Option<ExitStatus>) -> bool {
    let signal = status.and_then(|status| status.signal().or(status.code().map(|code| code - 128)));
    matches!(signal, Some(SIGTERM | SIGINT))
}

fn is_gone(pid: i32) -> bool {
    kill(Pid::from_raw(pid), None) == Err(nix::errno::Errno::ESRCH)
}

impl Engine {
    pub(super) fn reap(&mut self) {
        let parents = self.parents.values().map(|parent| parent.pid());
        for (pid, status) in self.reaper.reap(self.pids.keys().copied().chain(parents)) {
            match self.pids.get(&pid) {
                Some(&id) => self.note_exit(id, Some(status)),
                // Any other process is an orphan that we adopted.
                None => self.note_parents_exit(pid, status),
            }
        }
    }

    pub(super) fn note_exit(&mut self, id: ChildId, status: Option<ExitStatus>) {
        let Some(child) = self
            .children
            .get_mut(&id)
            .filter(|child| child.exit.is_none())
        else {
            return;
        };
        let Some(running) = &child.running else {
            return;
        };
        self.pids.remove(&running.process.pid);
        child.exit = Some((status, self.now));
        self.dying.push(id);
        if !child.config.exec {
            self.tell(Event::HungUp { child: id });
        }
    }

    /// Notices the ends that no signal tells us of: of a child behind a launcher that lives on, and
    /// of a forked child whose parent is dead or does not answer.
    pub(super) fn look_for_unreported_exits(&mut self) {
        let (mut ended, mut lingering) = (Vec::new(), Vec::new());
        for (&id, child) in self
            .children
            .iter_mut()
            .filter(|(_, child)| child.exit.is_none())
        {
            let Some(Running { tag, .. }) = &child.running else {
                continue;
            };
            if let Some(parent) = &child.parent {
                let is_dead = child
                    .killed_at
                    .is_some_and(|at| self.now >= at + LONGEST_DEATH);
                if is_dead || (!self.parents.contains_key(parent) && is_gone(tag.pid)) {
                    ended.push(id);
                }
            } else if child.link.as_ref().is_some_and(Link::has_ended)
                && child.speaker.is_some_and(is_gone)
                && self.now >= *child.speaker_gone_at.get_or_insert(self.now) + LAUNCHER_PATIENCE
            {
                lingering.push(id);
            }
        }
        ended.into_iter().for_each(|id| self.note_exit(id, None));
        lingering.into_iter().for_each(|id| self.kill(id));
    }

    /// A job's verdict waits for the whole process group, so that no retry runs beside a leftover.
    pub(super) fn settle_exits(&mut self) {
        for id in std::mem::take(&mut self.dying) {
            let child = self.children.get_mut(&id).expect("a dying child");
            let (Some((status, since)), Some(running)) = (&mut child.exit, &child.running) else {
                continue;
            };
            let (status, process) = (*status, &running.process);
            let may_leave_processes = child.config.exec && child.killed_at.is_none();
            if may_leave_processes && child.asked && !process.group_is_gone() {
                // They were asked to stop too, and have the rest of the grace period.
                *since = self.now;
                self.dying.push(id);
            } else if may_leave_processes && !child.asked && status.is_some_and(|it| it.success()) {
                self.end_execution(id, status);
            } else {
                process.kill();
                let is_busy = child.config.exec || child.held > 0;
                let may_be_shutdown =
                    was_terminated(status) && is_busy && !child.asked && !self.draining;
                if (!process.is_all_gone() && self.now < *since + LONGEST_DEATH)
                    || (may_be_shutdown && self.now < *since + SIGNALS_APART)
                {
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

    /// Whether a service manager killed it with the whole service, or the watchdog did.
    fn died_for_our_sake(&self, child: &Child, status: Option<ExitStatus>) -> bool {
        let was_killed = status.is_none_or(|status| status.signal() == Some(SIGKILL));
        (self.draining && was_terminated(status)) || (child.outlived_lease && was_killed)
    }

    fn end_execution(&mut self, id: ChildId, status: Option<ExitStatus>) {
        let interrupted = self.died_for_our_sake(&self.children[&id], status);
        let child = self.children.get_mut(&id).expect("a dying child");
        let (Some(mut running), Some(job), Some(status)) =
            (child.running.take(), child.last_sent.take(), status)
        else {
            return;
        };
        self.watchdog.forget(running.process.pid);
        if let Some(run) = self.runs.get_mut(&job).filter(|_| !status.success()) {
            run.last_lines = running.last_lines(run.slot.id);
        }
        (child.exit, child.done) = (None, child.done + 1);
        let outcome = running.outcome(status);
        let is_free = interrupted && !child.asked;
        self.answer(id, job, if is_free { Outcome::Released } else { outcome });
    }

    fn end_child(&mut self, id: ChildId, status: Option<ExitStatus>) {
        // Its last outcomes may still lie in the socket.
        self.drain_socket(id);
        let child = &self.children[&id];
        let config = Arc::clone(&child.config);
        let ending = status.map_or("ended, and its parent did not say how".to_owned(), describe);
        let (cause, blame) = if let Some(garbage) = &child.garbage {
            let proven = std::mem::take(&mut self.pools[child.pool].proven);
            let blame = if proven {
                Blame::RepeatOffender
            } else {
                Blame::Nobody
            };
            (format!("was killed for writing {garbage}"), blame)
        } else if child.attached {
            let is_blameless = self.died_for_our_sake(child, status);
            let cause = match child.killed_at {
                Some(_) if child.speaker_gone_at.is_some() => {
                    "ended, and its launcher, which lived on, was killed".to_owned()
                }
                Some(_) => "closed its socket but did not exit, and was killed".to_owned(),
                None if is_blameless && child.outlived_lease => {
                    "was killed while the supervisor was frozen past its lease".to_owned()
                }
                None => ending,
            };
            (
                cause,
                if is_blameless {
                    Blame::Nobody
                } else {
                    Blame::Jobs
                },
            )
        } else if child.killed_at.is_some() {
            let limit = duration::format(config.policy.start_timeout);
            let cause = format!("did not say hello within {limit}, and was killed");
            (cause, Blame::Nobody)
        } else {
            let cause = format!("{ending} before it said hello");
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

    pub(super) fn remove_child(&mut self, id: ChildId, cause: String, blame: Blame) {
        let mut child = self.children.remove(&id).expect("a child to remove");
        self.callers.forget(&child.slot);
        if let Some(parent) = child
            .parent
            .as_ref()
            .and_then(|it| self.parents.get_mut(it))
        {
            parent.children.remove(&child.slot);
        }
        if let Some(running) = &mut child.running {
            self.watchdog.forget(running.process.pid);
            let key = running
                .tag
                .job
                .map(|job| child.aliases.get(&job).copied().unwrap_or(job));
            if let Some(run) = key
                .and_then(|key| self.runs.get_mut(&key))
                .filter(|run| run.child == Some(id))
            {
                run.last_lines = running.last_lines(run.slot.id);
            }
        }
        let death = Death {
            pool: child.pool,
            pid: child.pid(),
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
                "a lasting child must speak the protocol, as the SDKs do, on descriptor 3 or, behind \
                 a launcher, at PGRONDO_SOCKET; for a plain program, use --exec"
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
