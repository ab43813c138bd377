//! The core's state, and the bookkeeping that every event shares.
//!
//! A worker may serve thousands of queues, so no event and no pass visits them all. An event puts
//! its queue on the watch list. A pass moves each watched queue to its [`Place`], and goes on
//! watching only the busy ones.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::back_off::BackOff;
use super::chunks::Chunking;
use super::counts::Counts;
use super::group::{Group, Waiter};
use super::job::{Handle, Job, SourceId};
use super::outcome::Outcome;
use super::pace::Ramp;
use super::queue::{Place, QueueState, Share};
use super::sleeper::{Command, Event};
use super::solo::Solo;
use super::source::{Done, Request, SourceState, Subscription};
use super::stop::Stop;

/// The most jobs that one claim may ask for.
pub const LARGEST_CLAIM: usize = 100_000;

type GroupAndName = (Option<Arc<str>>, Arc<str>);

/// The settings that the core's decisions depend on.
#[derive(Debug, Clone)]
pub struct Rules {
    pub lease: Duration,
    /// How much work to claim ahead.
    pub horizon: Duration,
    pub stop_grace: Duration,
    /// How many claims may be under way at one source.
    pub most_claims: usize,
    /// The bound on large args in hand and outcomes that have not landed.
    pub byte_budget: Option<usize>,
    /// The jobs share the worker's process, so a solo job needs the whole worker.
    pub in_process: bool,
    /// The worker ends once its queues are empty, so no chunk waits for jobs yet to be enqueued.
    pub until_empty: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            horizon: Duration::from_millis(8),
            stop_grace: Duration::from_secs(5),
            most_claims: 1,
            byte_budget: None,
            in_process: true,
            until_empty: false,
        }
    }
}

/// Every job that the worker holds, from its claim until its finish has landed.
#[derive(Debug)]
pub struct Core<H> {
    pub rules: Rules,
    pub counts: Counts,
    pub draining: bool,
    /// Running jobs to ask to stop, each with the time by which it must have, if there is one.
    pub stops: Vec<(H, Stop, Option<Instant>)>,
    /// Back-offs that the executor has yet to hear of.
    pub(super) back_offs: Vec<(SourceId, BackOff)>,
    pub(super) origin: Instant,
    pub(super) sources: Vec<SourceState>,
    /// Those of them that are not gone.
    pub(super) present: Vec<SourceId>,
    /// What every source serves, by group and name, each with a number that gives their order.
    pub(super) wanted: HashMap<GroupAndName, (u64, Share)>,
    pub(super) next_wanted: u64,
    pub(super) queues: Vec<QueueState<H>>,
    pub(super) by_name: HashMap<Arc<str>, Vec<usize>>,
    /// Queues that are no longer served, whose entries new ones may take.
    pub(super) dropped: BTreeSet<usize>,
    pub(super) watched: Vec<usize>,
    pub(super) timers: BTreeSet<(Duration, usize)>,
    pub(super) groups: Vec<Group>,
    /// Those that no queue has any more.
    pub(super) spare_groups: Vec<usize>,
    /// The groups of shared slots by name. The worker's own has none.
    pub(super) shared_groups: HashMap<Option<Arc<str>>, usize>,
    /// The kinds that run in chunks, by the name of their group.
    pub(super) chunked_kinds: HashMap<Option<Arc<str>>, HashMap<String, Chunking>>,
    pub(super) active_groups: BTreeSet<usize>,
    pub(super) next_group: usize,
    pub(super) ramp: Ramp,
    pub(super) subscriptions: u64,
    pub(super) solo: Option<Solo>,
    pub(super) seats: Vec<Option<H>>,
    pub(super) free_seats: Vec<usize>,
}

impl<H: Handle> Core<H> {
    pub fn new(sources: usize, now: Instant) -> Self {
        Self {
            rules: Rules::default(),
            counts: Counts::default(),
            draining: false,
            stops: Vec::new(),
            back_offs: Vec::new(),
            origin: now,
            sources: (0..sources).map(|_| SourceState::default()).collect(),
            present: (0..sources).map(SourceId).collect(),
            wanted: HashMap::new(),
            next_wanted: 0,
            spare_groups: Vec::new(),
            queues: Vec::new(),
            by_name: HashMap::new(),
            dropped: BTreeSet::new(),
            watched: Vec::new(),
            timers: BTreeSet::new(),
            groups: Vec::new(),
            shared_groups: HashMap::new(),
            chunked_kinds: HashMap::new(),
            active_groups: BTreeSet::new(),
            next_group: 0,
            ramp: Ramp::default(),
            subscriptions: 0,
            solo: None,
            seats: Vec::new(),
            free_seats: Vec::new(),
        }
    }

    pub fn source(&mut self, source: SourceId) -> &mut SourceState {
        &mut self.sources[source.0]
    }

    /// Every queue, with how many of its jobs may run at once.
    pub fn queues(&self) -> impl Iterator<Item = (&QueueState<H>, usize)> {
        (self.queues.iter()).map(|queue| (queue, queue.limit(self.groups[queue.group].slots)))
    }

    /// These include every queue that has jobs here or a claim under way.
    pub(super) fn watched_queues(&self) -> impl Iterator<Item = &QueueState<H>> {
        self.watched.iter().map(|&index| &self.queues[index])
    }

    pub fn running(&self) -> impl Iterator<Item = &H> {
        self.seats.iter().flatten()
    }

    pub fn running_count(&self) -> usize {
        self.seats.len() - self.free_seats.len()
    }

    pub fn ahead_count(&self) -> usize {
        self.watched_queues().map(|queue| queue.ahead.len()).sum()
    }

    /// The size of each source's outcomes that have not landed. One that has lost its lease is left
    /// out: it gets no more outcomes, and may stay away for good while the others work.
    pub fn unsent_bytes(&self) -> impl Iterator<Item = usize> {
        let leased = self
            .present_sources()
            .filter(|source| source.may_work_until.is_some());
        leased.map(|source| source.done_bytes)
    }

    pub fn is_claiming(&self, source: SourceId) -> bool {
        self.watched_queues()
            .any(|queue| queue.source == source && queue.asked.is_some())
    }

    /// How many more of a queue's jobs may run, if its group has the slots. A limit of its own holds
    /// over all databases together. The group's slots do not count here: a queue whose namesakes
    /// have filled them must still be seen to want one.
    pub(super) fn room(&self, queue: &QueueState<H>) -> usize {
        let limit = queue.limit(self.groups[queue.group].slots);
        limit.saturating_sub(match queue.has_own_limit() {
            true => self.groups[queue.own_group].running_of_owner,
            false => queue.running,
        })
    }

    /// A process that was frozen finds here, before its heartbeat does, that its time ran out.
    pub(super) fn may_work(&self, source: SourceId, now: Instant) -> bool {
        let source = &self.sources[source.0];
        !self.draining && !source.draining && source.may_work_until.is_some_and(|until| now < until)
    }

    /// Has the next pass visit a queue.
    pub(super) fn watch(&mut self, index: usize) {
        if !std::mem::replace(&mut self.queues[index].is_watched, true) {
            self.watched.push(index);
        }
    }

    pub(super) fn tell(&mut self, index: usize, now: Instant, event: Event) {
        let queue = &mut self.queues[index];
        queue.sleeper.handle(now - self.origin, event);
        queue.expects_work = match event {
            Event::Polled | Event::Sighted => true,
            Event::Claimed(answer) => answer.jobs > 0,
            _ => queue.expects_work,
        };
        queue.outrun = match event {
            Event::Claimed(seen) if seen.more && seen.jobs == 0 => queue.outrun.saturating_add(1),
            _ => 0,
        };
        self.watch(index);
    }

    /// Hands a sleeper's commands to the listener. Returns whether it came to a claim.
    pub(super) fn poll_sleeper(&mut self, index: usize, now: Instant, room: bool) -> bool {
        let queue = &mut self.queues[index];
        while let Some(command) = queue.sleeper.poll(now - self.origin, room) {
            if command == Command::Claim {
                return true;
            }
            if let Some(serial) = queue.subscription {
                let subscription = Subscription {
                    queue_index: index,
                    serial,
                };
                let call = Request::Call(subscription, Arc::clone(&queue.name), command);
                self.sources[queue.source.0].requests.push_back(call);
            }
        }
        false
    }

    /// Moves a queue to the list that its state calls for.
    pub(super) fn file(&mut self, index: usize, now: Instant) {
        let queue = &mut self.queues[index];
        let wants_claim = queue.sleeper.wants_claim(now - self.origin);
        let place = if !queue.is_idle() {
            Place::Busy
        } else if !wants_claim
            || self.sources[queue.source.0].is_set_aside
            || queue.share.concurrency == Some(0)
        {
            Place::Resting
        } else if !queue.expects_work {
            Place::Doubtful
        } else {
            // A queue saves up no right to the slots while it has no use for them.
            if matches!(queue.place, Place::Resting | Place::Doubtful) {
                queue.usage = queue.usage.max(self.groups[queue.group].usage);
            }
            Place::Waiting(Waiter {
                usage: queue.usage.to_bits(),
                queue_index: index,
                weight: queue.share.weight,
            })
        };
        self.move_to(index, place);
    }

    pub(super) fn move_to(&mut self, index: usize, place: Place) {
        let queue = &mut self.queues[index];
        let group = &mut self.groups[queue.group];
        match std::mem::replace(&mut queue.place, place) {
            same if same == place => return,
            // Whoever takes a queue from the list of the doubtful checks that it still is.
            Place::Resting | Place::Doubtful => {}
            Place::Waiting(waiter) => group.leave_line(waiter),
            Place::Busy => {
                group.busy.retain(|busy| *busy != index);
                group.stocked.retain(|stocked| *stocked != index);
            }
        }
        match place {
            Place::Resting => {}
            Place::Doubtful => self.sources[queue.source.0].doubtful.push_back(index),
            Place::Waiting(waiter) => group.join_line(waiter),
            Place::Busy => group.busy.push(index),
        }
        match group.is_active() {
            true => self.active_groups.insert(queue.group),
            false => self.active_groups.remove(&queue.group),
        };
    }

    /// Puts unstarted jobs back. For one that was cancelled, that ends it.
    pub(super) fn release(&mut self, index: usize, jobs: Vec<H>, now: Instant) {
        if jobs.is_empty() {
            return;
        }
        self.tell(index, now, Event::Polled);
        let queue = &self.queues[index];
        self.counts.queues[queue.counts].given_back += jobs.len() as u64;
        for job in jobs {
            self.sources[queue.source.0].push_done(Done::new(&job, Outcome::Released));
        }
    }

    /// Puts back those of a queue's unstarted jobs that match, whether single or in chunks.
    pub(super) fn release_from(&mut self, index: usize, now: Instant, is: impl Fn(&Job) -> bool) {
        let queue = &mut self.queues[index];
        let mut jobs = queue.chunks.remove(&is);
        jobs.extend(queue.ahead.iter().filter(|job| is(job)).cloned());
        queue.ahead.retain(|job| !is(job));
        self.release(index, jobs, now);
    }

    /// Puts back all but the first few of the single jobs that wait for a slot.
    pub(super) fn release_ahead(&mut self, index: usize, keep: usize, now: Instant) {
        let ahead = &mut self.queues[index].ahead;
        let jobs = ahead.drain(keep.min(ahead.len())..).collect();
        self.release(index, jobs, now);
    }
}
