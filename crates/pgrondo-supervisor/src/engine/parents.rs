//! Preload: a pool's parent imports the application once, and forks each child.
//!
//! The state machine knows nothing of parents. To it, a launch that waits for one is a slow start.
//! Only a parent can reap its children, so one that a reload has replaced stays until they are gone.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use nix::unistd::Pid;

use super::callers::Expected;
use super::spawn::{self, Place, Running};
use super::{Engine, Input};
use crate::os::terminal::escape;
use crate::os::{Link, Process, Reading, describe};
use crate::protocol::{Fork, ForkNews, Frame, encode};
use crate::state::{Blame, ChildId, Event};

pub struct Parent {
    pool: usize,
    running: Running,
    pub link: Link,
    is_ready: bool,
    /// By slot: those that it has forked, and those that it is to fork.
    pub children: HashMap<String, ChildId>,
    /// Set once its socket has been ended.
    kill_at: Option<Duration>,
}

impl Parent {
    pub fn pid(&self) -> Pid {
        self.running.process.pid
    }
}

impl Engine {
    pub(super) fn launch_by_fork(&mut self, id: ChildId, socket: &Path) {
        let pool = self.children[&id].pool;
        let known = self.pools[pool].parent.clone();
        let slot = match known.map_or_else(|| self.start_parent(pool, socket), Ok) {
            Ok(slot) => slot,
            Err(cause) => return self.fail_to_launch(id, &cause),
        };
        let parent = self.parents.get_mut(&slot).expect("the pool's parent");
        let child = self.children.get_mut(&id).expect("a launched child");
        parent.children.insert(child.slot.clone(), id);
        child.parent = Some(slot.clone());
        if parent.is_ready {
            self.ask_for_fork(&slot, id);
        }
    }

    fn start_parent(&mut self, pool: usize, socket: &Path) -> io::Result<String> {
        let (slot, config) = (self.callers.new_slot(), self.config_of(pool));
        let place = Place {
            socket: Some(socket),
            slot: &slot,
            jobs_per_child: config.policy.jobs_per_child,
            is_parent: true,
        };
        let (schema, wake) = (&self.around.schema, self.waker_of_parent(&slot));
        let (running, link) = spawn::lasting(&config, schema, place, wake)?;
        let parent = Parent {
            pool,
            running,
            link,
            is_ready: false,
            children: HashMap::new(),
            kill_at: None,
        };
        self.parents.insert(slot.clone(), parent);
        self.callers.expect(&slot, Expected::Parent);
        self.pools[pool].parent = Some(slot.clone());
        Ok(slot)
    }

    pub(super) fn waker_of_parent(&self, slot: &str) -> impl Fn() + Send + Sync + use<> {
        let (inbox, slot) = (self.around.inbox.clone(), slot.to_owned());
        move || drop(inbox.send(Input::Parent(slot.clone())))
    }

    fn ask_for_fork(&mut self, slot: &str, id: ChildId) {
        let child = self.children.get_mut(&id).expect("a launched child");
        let listener = self
            .callers
            .listener
            .as_ref()
            .ok_or(io::ErrorKind::NotFound.into());
        match listener.and_then(|listener| listener.pipes(&child.slot)) {
            Ok(pipes) => {
                let link = &mut self.parents.get_mut(slot).expect("its parent").link;
                encode::fork(
                    link.outbox(),
                    &child.slot,
                    child.jobs_per_child,
                    &pipes.paths,
                );
                link.flush();
                child.pipes = Some(pipes);
            }
            Err(cause) => {
                // It would send its children to a path that is gone.
                self.replace_parent(slot);
                self.fail_to_launch(id, &cause);
            }
        }
    }

    /// Does nothing for a child that is not forked, or whose process is known already.
    pub(super) fn note_fork(&mut self, id: ChildId, pid: Option<i32>) {
        let Some(child) = self.children.get_mut(&id) else {
            return;
        };
        let readers = child
            .pipes
            .as_mut()
            .map(|pipes| std::mem::take(&mut pipes.readers));
        let Some(Ok(readers)) = readers.map(TryInto::try_into) else {
            return;
        };
        let process = Process::adopt(Pid::from_raw(pid.unwrap_or_default()));
        match process.and_then(|process| Running::new(&child.config, process, readers, None)) {
            Ok(running) => _ = self.take_charge(id, running),
            Err(cause) => self.fail_to_launch(id, &cause),
        }
    }

    pub(super) fn serve_parent(&mut self, slot: &str) {
        while let Some(parent) = self.parents.get_mut(slot) {
            let mut frames = Vec::new();
            parent.link.flush();
            let reading = parent.link.read(&mut self.buffer, &mut frames);
            // Before its hello, a launcher may have closed descriptor 3.
            let has_hung_up =
                reading == Reading::Ended && parent.is_ready && parent.kill_at.is_none();
            self.take_parents_frames(slot, frames);
            if has_hung_up {
                self.kill_parent(slot);
            }
            if reading != Reading::More {
                break;
            }
        }
    }

    pub(super) fn take_parents_frames(&mut self, slot: &str, frames: Vec<Frame>) {
        for frame in frames {
            let parent = self.parents.get_mut(slot).expect("a parent that spoke");
            let (pool, pid) = (&mut self.pools[parent.pool], parent.pid().as_raw());
            match frame {
                Frame::Hello(hello) if !parent.is_ready => {
                    parent.is_ready = true;
                    self.callers.forget(slot);
                    let waiting: Vec<_> = parent.children.values().copied().collect();
                    if hello.forks {
                        tracing::info!(pool = &*pool.name, pid, "the parent is ready to fork");
                        waiting
                            .into_iter()
                            .for_each(|id| self.ask_for_fork(slot, id));
                        continue;
                    }
                    tracing::warn!(
                        pool = &*pool.name,
                        "`preload` has no effect, as this command does not offer to fork"
                    );
                    pool.can_fork = false;
                    self.replace_parent(slot);
                    let failure = false;
                    (waiting.into_iter())
                        .for_each(|child| self.tell(Event::Kill { child, failure }));
                }
                Frame::Fork(fork) => self.take_news(slot, fork),
                Frame::Log { record, .. } => parent.running.tag.log(None, &record),
                other => {
                    let what = match other {
                        Frame::Garbage(complaint) => escape(&complaint),
                        _ => "a frame that is not a parent's".to_owned(),
                    };
                    tracing::warn!(
                        pool = &*pool.name,
                        pid,
                        "the parent is killed for writing {what}"
                    );
                    return self.kill_parent(slot);
                }
            }
        }
    }

    fn take_news(&mut self, parent: &str, Fork { slot, news }: Fork) {
        match (self.parents[parent].children.get(&slot).copied(), news) {
            (Some(id), ForkNews::Forked(pid)) => self.note_fork(id, Some(pid)),
            (Some(id), ForkNews::Exited(status)) => self.note_exit(id, Some(status)),
            (Some(id), ForkNews::Failed(cause)) if self.children[&id].running.is_none() => {
                self.remove_child(id, format!("could not be forked: {cause}"), Blame::Nobody);
            }
            // It was given up on while the request was under way.
            (None, ForkNews::Forked(pid)) => {
                Process::adopt(Pid::from_raw(pid))
                    .iter()
                    .for_each(Process::kill);
            }
            _ => {}
        }
    }

    /// Later children come from a new parent.
    fn replace_parent(&mut self, slot: &str) {
        if let Some(parent) = self.parents.get(slot) {
            self.pools[parent.pool]
                .parent
                .take_if(|current| current == slot);
        }
    }

    /// Its children have groups of their own, and are spared.
    pub(super) fn kill_parent(&mut self, slot: &str) {
        self.replace_parent(slot);
        if let Some(parent) = self.parents.get(slot) {
            parent.running.process.kill();
        }
    }

    /// Ends each parent that has no child, and is to have no more.
    pub(super) fn dismiss_parents(&mut self) {
        for (slot, parent) in &mut self.parents {
            let pool = &self.pools[parent.pool];
            if !parent.children.is_empty() || pool.parent.as_ref() == Some(slot) {
                continue;
            }
            let kill_at = *parent.kill_at.get_or_insert_with(|| {
                parent.link.end();
                self.now + pool.config.policy.kill_after
            });
            if !parent.is_ready || self.now >= kill_at {
                parent.running.process.kill();
            }
        }
    }

    pub(super) fn note_parents_exit(&mut self, pid: Pid, status: ExitStatus) {
        let found = self.parents.iter().find(|(_, parent)| parent.pid() == pid);
        let Some(slot) = found.map(|(slot, _)| slot.clone()) else {
            return;
        };
        // Its last news may still lie in the socket.
        self.serve_parent(&slot);
        self.kill_parent(&slot);
        self.callers.forget(&slot);
        let parent = self.parents.remove(&slot).expect("a parent just found");
        let ending = describe(status);
        if parent.is_ready && parent.kill_at.is_none() {
            let (pool, pid) = (&*self.pools[parent.pool].name, pid.as_raw());
            tracing::warn!(pool, pid, "the parent {ending}; its children serve on");
        }
        let stderr = parent.running.stderr_tail();
        for id in parent.children.into_values() {
            if self.children[&id].running.is_none() {
                let cause = format!("was not forked, as its parent {ending}");
                self.remove_child(id, cause, Blame::Nobody);
                self.deaths
                    .entry(id)
                    .and_modify(|death| death.stderr.clone_from(&stderr));
            }
        }
    }
}
