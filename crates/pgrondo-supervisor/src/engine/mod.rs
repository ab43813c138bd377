//! The loop that joins the state machine to processes and to the worker.
//!
//! It has a thread of its own. Each turn takes every input that has come, lets the state machine
//! start at most one child, and then writes to each child once.

mod application;
mod budget;
mod callers;
mod children;
mod chunks;
pub mod declarations;
mod exits;
mod frames;
mod jobs;
mod parents;
mod pools;
mod posts;
mod report;
mod request;
mod spawn;
mod twins;
mod vigil;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::unistd::Pid;
use pgrondo::Schema;
use pgrondo::worker::executor::{Outcome, RunId, Slot, SourceId};
use pgrondo::worker::{Control, Stop};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, sleep};

pub use self::application::Application;
pub use self::budget::BYTE_BUDGET;
use self::budget::LargeFrames;
use self::callers::Callers;
use self::children::Child;
use self::chunks::Chunk;
use self::exits::Death;
pub use self::jobs::Processes;
use self::jobs::Run;
use self::parents::Parent;
use self::pools::Pool;
pub use self::report::Metrics;
use super::config::PoolConfig;
use super::os::watchdog::Watchdog;
use super::os::{Caller, Reaper, monotonic};
use super::protocol::encode::Refusal;
use super::state::{ChildId, Command, Event, JobId, State};

const TICK: Duration = Duration::from_millis(250);
/// How often to look whether a dead child's process group is gone too, or a large frame may be read.
const LOOK_AGAIN: Duration = Duration::from_millis(5);

pub type Inbox = UnboundedSender<Input>;

pub enum Input {
    Job(Slot),
    Stop(RunId, Stop, Option<Instant>),
    Chunk(Vec<Slot>),
    /// This queue, or one key of it, is to start nothing for now.
    BackOff(SourceId, String, Option<String>),
    Socket(ChildId),
    /// The socket of the parent with this slot.
    Parent(String),
    Caller(Caller),
    /// A child of a pool with a `url` has its answer.
    Posted(ChildId, RunId, Outcome),
    Reply(RunId, i64, Result<String, Refusal>),
    /// These are the pools from now on, and those that run already replace their children.
    Configure(Vec<PoolConfig>),
    /// Replace the children of the pool with this name.
    Restart(String),
    /// A database was added, and has yet to hear what the children declare.
    DeclareAgain,
    Tick,
    Drain,
    StopNow,
}

/// What the loop is given by the code around it.
pub struct Surroundings {
    /// What lasting children are told. A job from a named database may be in another.
    pub schema: Schema,
    pub control: Control,
    /// Where calls to the database run.
    pub runtime: Handle,
    pub inbox: Inbox,
    pub declarations: UnboundedSender<declarations::Declared>,
    pub metrics: Metrics,
    pub application: Option<Application>,
    pub adopts_orphans: bool,
    /// Fail, instead of trying for ever, if a pool's children cannot start.
    pub gives_up: bool,
}

pub struct Engine {
    around: Surroundings,
    /// The monotonic clock at the start, from which the state machine counts.
    epoch: Duration,
    /// Read at the start of each turn, and so before any socket is read in it.
    now: Duration,
    state: State,
    reaper: Reaper,
    pools: Vec<Pool>,
    children: HashMap<ChildId, Child>,
    pids: HashMap<Pid, ChildId>,
    parents: HashMap<String, Parent>,
    callers: Callers,
    watchdog: Watchdog,
    /// The worker's time from which the watchdog's deadline was made.
    jobs_end_by: Option<Instant>,
    runs: HashMap<JobId, Run>,
    chunks: HashMap<JobId, Chunk>,
    /// How many were made, for chunks and as aliases.
    negative_ids: JobId,
    aliases: BTreeMap<(i64, SourceId), JobId>,
    /// Jobs whose child had to be killed for their timeout, or that found no child without a twin.
    /// They run apart from then on.
    stubborn: BTreeSet<(i64, SourceId)>,
    /// New runs of jobs whose old run has not ended.
    successors: HashMap<JobId, Slot>,
    draining: bool,
    failure: Option<anyhow::Error>,
    ticks: u64,
    buffer: Vec<u8>,
    large_frames: LargeFrames,

    /// Reaped children whose process groups are not yet gone.
    dying: Vec<ChildId>,
    // Work that is put off to the end of the turn, to be done once.
    unflushed: Vec<ChildId>,
    to_signal: Vec<ChildId>,
    deaths: HashMap<ChildId, Death>,
}

impl Engine {
    pub fn new(around: Surroundings) -> Self {
        Self {
            reaper: Reaper::new(around.adopts_orphans),
            around,
            epoch: monotonic(),
            now: Duration::ZERO,
            state: State::default(),
            pools: Vec::new(),
            children: HashMap::new(),
            pids: HashMap::new(),
            parents: HashMap::new(),
            callers: Callers::default(),
            watchdog: Watchdog::default(),
            jobs_end_by: None,
            runs: HashMap::new(),
            chunks: HashMap::new(),
            negative_ids: 0,
            aliases: BTreeMap::new(),
            stubborn: BTreeSet::new(),
            successors: HashMap::new(),
            draining: false,
            failure: None,
            ticks: 0,
            buffer: vec![0; 64 << 10],
            large_frames: LargeFrames::default(),
            dying: Vec::new(),
            unflushed: Vec::new(),
            to_signal: Vec::new(),
            deaths: HashMap::new(),
        }
    }

    /// Returns after a drain, once every child is gone. `started` is dropped after the first turn.
    pub async fn run(
        mut self,
        mut inbox: UnboundedReceiver<Input>,
        started: oneshot::Sender<()>,
    ) -> Result<()> {
        let mut started = Some(started);
        let mut exits = signal(SignalKind::child())?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut inputs = Vec::new();
        while !self.has_ended() {
            let mut has_exits = false;
            let due = self.next_turn();
            tokio::select! {
                _ = inbox.recv_many(&mut inputs, usize::MAX) => {}
                _ = exits.recv() => has_exits = true,
                _ = ticks.tick() => inputs.push(Input::Tick),
                () = wait(self.epoch, due) => {}
            }
            // Whatever woke the loop, what has come is taken before any deadline is judged.
            inputs.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(1 << 16));
            self.turn(&mut inputs, has_exits);
            drop(started.take());
            // The children's pipes and sockets are watched by tasks on this same thread.
            tokio::task::yield_now().await;
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn has_ended(&self) -> bool {
        let pools_ended = || self.pools.iter().all(|pool| pool.has_ended(&self.state));
        self.draining && self.parents.is_empty() && pools_ended()
    }

    fn next_turn(&self) -> Option<Duration> {
        let is_waiting = !self.dying.is_empty() || !self.large_frames.waiting.is_empty();
        let next_look = is_waiting.then(|| self.now + LOOK_AGAIN);
        self.state.next_turn().into_iter().chain(next_look).min()
    }

    fn turn(&mut self, inputs: &mut Vec<Input>, has_exits: bool) {
        self.now = monotonic() - self.epoch;
        self.note_freeze();
        for input in inputs.drain(..) {
            self.take(input);
        }
        self.serve_waiting_sockets();
        if has_exits || !self.dying.is_empty() {
            self.reap();
            self.obey();
            self.settle_exits();
        }
        self.state.turn(self.now);
        self.obey();
        self.send_signals();
        self.flush();
        self.dismiss_parents();
        self.deaths.clear();
        self.offer_slots();
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Job(slot) => self.admit(slot),
            Input::Stop(run, reason, deadline) => self.stop(run, reason, deadline),
            Input::Chunk(slots) => self.admit_chunk(slots),
            Input::BackOff(source, queue, key) => self.back_off(source, &queue, key.as_deref()),
            Input::Parent(slot) => self.serve_parent(&slot),
            Input::Caller(caller) => self.receive(caller),
            Input::Socket(child) => self.serve_socket(child),
            Input::Posted(child, run, outcome) => self.end_post(child, run, outcome),
            Input::Reply(run, reference, answer) => self.reply(run, reference, &answer),
            Input::Configure(pools) => self.configure(pools),
            Input::Restart(name) => self.restart(&name),
            Input::DeclareAgain => self.declare_again(),
            Input::Tick => self.tick(),
            Input::Drain => self.drain(),
            Input::StopNow => {
                self.drain();
                for child in self.children.keys().copied().collect::<Vec<_>>() {
                    let failure = false;
                    self.tell(Event::Kill { child, failure });
                }
            }
        }
        self.obey();
    }

    /// Commands that follow from the event wait for `obey`, so that they run in order.
    fn tell(&mut self, event: Event) {
        self.state.handle(self.now, event);
    }

    fn obey(&mut self) {
        while let Some(command) = self.state.poll_command() {
            match command {
                Command::Launch { child, pool } => self.launch(child, pool),
                Command::Send { child, job } => self.send(child, job, None),
                Command::SendAhead {
                    child,
                    job,
                    start_by,
                } => self.send(child, job, Some(self.epoch + start_by)),
                Command::DrainSocket { child } => {
                    self.drain_socket(child);
                    self.tell(Event::SocketDrained { child });
                }
                Command::TakeBack { child, job } => self.take_back(child, job),
                Command::Ask { child, job, reason } => self.ask(child, job, reason),
                Command::Recall { child } => self.recall(child),
                Command::Dismiss { child } => self.dismiss(child),
                Command::Kill { child } => self.kill(child),
                Command::Finish { job, verdict } => self.finish(job, verdict),
                Command::Slots { pool, slots } => self.note_slots(pool, slots),
                Command::ReportDeath { child, retry_in } => self.report_death(child, retry_in),
            }
        }
    }

    fn config_of(&self, pool: usize) -> Arc<PoolConfig> {
        Arc::clone(&self.pools[pool].config)
    }
}

async fn wait(epoch: Duration, due: Option<Duration>) {
    match due.map(|due| (epoch + due).saturating_sub(monotonic())) {
        // A timer would round this up to its next millisecond.
        Some(Duration::ZERO) => {}
        Some(left) => sleep(left).await,
        None => std::future::pending().await,
    }
}
