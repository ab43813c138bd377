//! Children's processes, from their launch to the signal that ends them.
//!
//! To the state machine, a child of an exec pool is a lasting child that takes one job at a time.
//! It attaches at once, and has a process only while it has a job.

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pgrondo::duration;
use pgrondo::worker::Stop;
use pgrondo::worker::executor::{Chunking, Job, Slot};
use tokio_util::sync::DropGuard;

use super::callers::Expected;
use super::spawn::{self, Place, Running};
use super::{Engine, Input};
use crate::config::PoolConfig;
use crate::os::{Link, NamedPipes, ProcessTable};
use crate::protocol::encode;
use crate::state::{Blame, ChildId, Event, JobId, PoolId};

pub struct Child {
    pub pool: usize,
    pub config: Arc<PoolConfig>,
    pub running: Option<Running>,
    pub link: Option<Link>,
    /// In a pool with a `url`. To drop this closes the request.
    pub request: Option<DropGuard>,
    /// The text by which it names itself on the socket path.
    pub slot: String,
    /// The slot of the parent that forks it.
    pub parent: Option<String>,
    pub pipes: Option<NamedPipes>,
    /// The process that speaks to us, if that is not one that we started: behind a launcher, or
    /// the application.
    pub speaker: Option<i32>,
    /// When that process was first seen to be gone.
    pub speaker_gone_at: Option<Duration>,
    pub jobs_per_child: usize,
    pub launched_at: Duration,
    pub attached: bool,
    pub wants_steps: bool,
    pub kinds: Option<Arc<HashSet<String>>>,
    pub chunks: HashMap<String, Chunking>,
    pub takes_aliases: bool,
    /// If it takes none: the runs that it holds and that have an alias, by the ids that it knows.
    pub aliases: HashMap<i64, JobId>,
    /// The last job whose feed it added to.
    pub fed: Option<JobId>,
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
    pub killed_at: Option<Duration>,
    /// The loop was away for so long that the watchdog may have killed it.
    pub outlived_lease: bool,
    /// Its status is lost if it was forked by a parent that died.
    pub exit: Option<(Option<ExitStatus>, Duration)>,
}

impl Child {
    pub fn pid(&self) -> Option<i32> {
        (self.running.as_ref().map(|running| running.tag.pid)).or(self.speaker)
    }

    pub fn is_application(&self) -> bool {
        self.config.policy.is_application
    }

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

    pub fn retag(&mut self, job: Option<&Slot>) {
        if let Some(running) = &mut self.running {
            running.retag(job.map(|slot| -> &Job { slot }));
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
        let slot = self.callers.new_slot();
        let child = Child {
            pool,
            config: Arc::clone(&config),
            running: None,
            link: None,
            request: None,
            slot: slot.clone(),
            parent: None,
            pipes: None,
            speaker: None,
            speaker_gone_at: None,
            jobs_per_child,
            launched_at: self.now,
            attached: false,
            wants_steps: false,
            kinds: None,
            chunks: HashMap::new(),
            takes_aliases: false,
            aliases: HashMap::new(),
            fed: None,
            held: 0,
            last_sent: None,
            garbage: None,
            done: 0,
            started_at: Timestamp::now(),
            memory: None,
            unflushed: false,
            asked: false,
            killed_at: None,
            outlived_lease: false,
            exit: None,
        };
        self.children.insert(id, child);
        if !config.says_hello() {
            // Before a reload, the pool's children may have asked for chunks.
            self.gather_chunks_for(id);
            return self.tell(Event::Hello {
                child: id,
                concurrency: 1,
                ahead: false,
                shares_clock: false,
                announces_starts: false,
            });
        }
        if config.policy.is_application {
            return self.welcome(id);
        }
        let socket = self.socket_path();
        self.callers.expect(&slot, Expected::Child(id));
        if let Some(socket) = socket
            .as_ref()
            .filter(|_| config.preload && self.pools[pool].can_fork)
        {
            return self.launch_by_fork(id, socket);
        }
        let place = Place {
            socket: socket.as_deref(),
            slot: &slot,
            jobs_per_child,
            is_parent: false,
        };
        match spawn::lasting(&config, &self.around.schema, place, self.waker_of(id)) {
            Ok((running, link)) => self.take_charge(id, running).link = Some(link),
            Err(cause) => self.fail_to_launch(id, &cause),
        }
    }

    pub(super) fn waker_of(&self, id: ChildId) -> impl Fn() + Send + Sync + 'static {
        let inbox = self.around.inbox.clone();
        move || drop(inbox.send(Input::Socket(id)))
    }

    pub(super) fn take_charge(&mut self, id: ChildId, running: Running) -> &mut Child {
        self.pids.insert(running.process.pid, id);
        self.watchdog.watch(running.process.pid);
        let child = self.children.get_mut(&id).expect("a launched child");
        child.running = Some(running);
        child
    }

    pub(super) fn execute(&mut self, id: ChildId, job: JobId) {
        let child = self.children.get_mut(&id).expect("a child sent a job");
        let slot = &self.runs[&job].slot;
        match spawn::for_job(&child.config, slot) {
            Ok(running) => {
                self.pools[child.pool].failed_starts = 0;
                let child = self.take_charge(id, running);
                child.last_sent = Some(job);
                child.outlived_lease = false;
                child.started_at = Timestamp::now();
            }
            Err(cause) => self.fail_to_launch(id, &cause),
        }
    }

    pub(super) fn fail_to_launch(&mut self, id: ChildId, cause: &std::io::Error) {
        let program = &self.children[&id].config.command[0];
        let cause = format!("could not be started: {program}: {cause}");
        self.remove_child(id, cause, Blame::Nobody);
    }

    pub(super) fn ask(&mut self, id: ChildId, job: JobId, reason: Stop) {
        if let Some(child) = self.children.get_mut(&id) {
            (child.asked, child.request) = (true, None);
            let members = self.chunks.get(&job).map(|chunk| &chunk.unanswered);
            for job in members.into_iter().flatten().chain([&job]) {
                self.runs.entry(*job).and_modify(|run| run.was_asked = true);
            }
            self.to_signal.extend(child.running.as_ref().map(|_| id));
            if child.config.says_hello()
                && let Some(outbox) = child.outbox(id, &mut self.unflushed)
            {
                let mut stop = |job: &JobId| {
                    let id = self.runs.get(job).map_or(*job, |run| run.known_as);
                    encode::stop(outbox, id, reason);
                };
                match self.chunks.get(&job) {
                    Some(chunk) => chunk.unanswered.iter().for_each(stop),
                    None => stop(&job),
                }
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
                child.killed_at.get_or_insert(self.now);
                self.to_signal.push(id);
            }
            Some(child) if child.is_application() => self.leave_application(id),
            Some(child) if child.parent.is_some() => {
                let limit = child.config.policy.start_timeout;
                if self.now >= child.launched_at + limit {
                    let parent = child.parent.clone().unwrap_or_default();
                    self.kill_parent(&parent);
                }
                let cause = format!("was not forked within {}", duration::format(limit));
                self.remove_child(id, cause, Blame::Nobody);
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
            if child.killed_at.is_some() {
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
}
