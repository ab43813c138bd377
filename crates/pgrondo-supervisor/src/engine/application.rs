//! `run --attach`: the application that started us is the only child of the only pool.
//!
//! It cannot be killed. The only proof that its jobs have stopped is that it has closed its end of
//! the socket, or is gone, so their verdicts wait for that.

use std::os::unix::net::UnixStream;

use anyhow::anyhow;
use nix::unistd::Pid;

use super::Engine;
use crate::os::Link;
use crate::protocol::encode;
use crate::state::{Blame, ChildId};

pub struct Application {
    socket: Option<UnixStream>,
    pid: Pid,
    child: Option<ChildId>,
}

impl Application {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket: Some(socket),
            pid: Pid::parent(),
            child: None,
        }
    }
}

impl Engine {
    pub(super) fn welcome(&mut self, id: ChildId) {
        let wake = self.waker_of(id);
        let application = self.around.application.as_mut().expect("an application");
        let socket = application
            .socket
            .take()
            .expect("one launch, as its end drains");
        application.child = Some(id);
        let child = self.children.get_mut(&id).expect("a launched child");
        child.speaker = Some(application.pid.as_raw());
        match Link::new(socket, wake) {
            Ok(mut link) => {
                encode::welcome(link.outbox(), child.jobs_per_child);
                link.flush();
                child.link = Some(link);
            }
            Err(cause) => {
                self.failure = Some(anyhow!("cannot use the application's socket: {cause}"));
                self.end_application(id);
            }
        }
    }

    /// What stands for a kill.
    pub(super) fn leave_application(&mut self, id: ChildId) {
        let child = self.children.get_mut(&id).expect("the application");
        child.killed_at = Some(self.now);
        child.link.iter_mut().for_each(Link::end);
        if let Some(garbage) = &child.garbage {
            self.failure = Some(anyhow!("the application wrote {garbage}"));
        } else if !child.attached && !self.draining {
            self.failure = Some(anyhow!("the application did not say hello"));
        }
        match child.held {
            0 => self.end_application(id),
            held => {
                tracing::warn!("waiting for the application to stop {held} jobs, or to exit");
                self.shut_down();
            }
        }
    }

    pub(super) fn end_application(&mut self, id: ChildId) {
        let Some(child) = self.children.get(&id) else {
            return;
        };
        let blame = match self.draining || child.killed_at.is_some() {
            true => Blame::Nobody,
            false => Blame::Jobs,
        };
        // First, so that the state machine starts no successor.
        self.shut_down();
        let cause = "was the application itself, and has ended".to_owned();
        self.remove_child(id, cause, blame);
    }

    /// A process that the application forked may keep the socket open after its death.
    pub(super) fn look_for_application(&mut self) {
        if let Some(Application {
            pid,
            child: Some(id),
            ..
        }) = self.around.application
            && Pid::parent() != pid
        {
            self.drain_socket(id);
            self.end_application(id);
        }
    }
}
