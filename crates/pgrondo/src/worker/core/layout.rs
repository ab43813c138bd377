//! Which queues are served, which of them share slots, and what the listener says of them.

use std::sync::Arc;
use std::time::Instant;

use super::group::Group;
use super::job::{Handle, SourceId};
use super::pace::Pace;
use super::queue::{Place, QueueState, Share};
use super::sleeper::Event;
use super::source::{Request, Subscription};
use super::state::{Core, LARGEST_CLAIM};

const DEFAULT_CONCURRENCY: usize = 16;

impl<H: Handle> Core<H> {
    /// The entries for a source's queue: one for each group that has served it.
    pub(super) fn named(&self, source: SourceId, name: &str) -> Vec<usize> {
        let all = self.by_name.get(name).into_iter().flatten().copied();
        all.filter(|&index| self.queues[index].source == source)
            .collect()
    }

    /// The names of a source's queues that are served, each once.
    pub fn queue_names(&self, source: SourceId) -> Vec<Arc<str>> {
        let is_served = |index: &usize| {
            let queue = &self.queues[*index];
            queue.served && queue.source == source
        };
        let served = (self.by_name.iter()).filter(|(_, entries)| entries.iter().any(is_served));
        served.map(|(name, _)| Arc::clone(name)).collect()
    }

    /// Whether a queue is served, and its last claim found it paused.
    pub fn is_paused(&self, source: SourceId, name: &str) -> bool {
        let is_paused = |index: usize| self.queues[index].sleeper.is_paused();
        self.named(source, name).into_iter().any(is_paused)
    }

    /// How many jobs may run at once.
    pub fn slots(&self) -> usize {
        let mut groups: Vec<_> = self.queues.iter().map(|queue| queue.group).collect();
        groups.sort_unstable();
        groups.dedup();
        groups.iter().map(|&group| self.groups[group].slots).sum()
    }

    /// Serves a queue of one source, or changes how. Returns whether it is new.
    pub fn add_queue(
        &mut self,
        key @ (source, group, name): (SourceId, Option<&str>, &str),
        share: Share,
        now: Instant,
    ) -> bool {
        let is_in_group = |index: &usize| self.queues[*index].group_name.as_deref() == group;
        let known = self.named(source, name).into_iter().find(is_in_group);
        let index = known.unwrap_or_else(|| self.new_entry(key, share, now));
        self.queues[index].share = share;
        self.regroup(index, now);
        let is_new = !std::mem::replace(&mut self.queues[index].served, true);
        if is_new {
            self.dropped.remove(&index);
            self.tell(index, now, Event::Added);
            self.subscribe(index);
        }
        is_new
    }

    fn new_entry(
        &mut self,
        key @ (source, group, name): (SourceId, Option<&str>, &str),
        share: Share,
        now: Instant,
    ) -> usize {
        let counts = (self.counts).index_of(self.sources[source.0].name.clone(), name);
        let namesakes = self.by_name.get(name).into_iter().flatten();
        let own_group = (namesakes.map(|&index| &self.queues[index]))
            .find(|queue| queue.group_name.as_deref() == group)
            .map(|queue| queue.own_group);
        let own_group = own_group.unwrap_or_else(|| self.new_group());
        let is_spare = |index: &usize| {
            let queue = &self.queues[*index];
            queue.is_idle() && !queue.is_looked_at
        };
        let index = match self.dropped.iter().copied().find(is_spare) {
            Some(index) => {
                self.move_to(index, Place::Resting);
                let entry = &mut self.queues[index];
                let new = QueueState::new(key, share, own_group, counts, now);
                let old = std::mem::replace(entry, new);
                (entry.is_watched, entry.timer) = (old.is_watched, old.timer);
                let mut others = self.by_name.remove(&old.name).unwrap_or_default();
                others.retain(|other| *other != index);
                let shares_it = |&other: &usize| self.queues[other].own_group == old.own_group;
                if old.own_group != own_group && !others.iter().any(shares_it) {
                    self.spare_groups.push(old.own_group);
                }
                if !others.is_empty() {
                    self.by_name.insert(old.name, others);
                }
                index
            }
            None => {
                (self.queues).push(QueueState::new(key, share, own_group, counts, now));
                self.queues.len() - 1
            }
        };
        let name = Arc::clone(&self.queues[index].name);
        self.by_name.entry(name).or_default().push(index);
        index
    }

    fn new_group(&mut self) -> usize {
        self.spare_groups.pop().unwrap_or_else(|| {
            self.groups.push(Group::default());
            self.groups.len() - 1
        })
    }

    /// Moves a queue, with its running jobs, to the group that its settings call for.
    fn regroup(&mut self, index: usize, now: Instant) {
        self.move_to(index, Place::Resting);
        let queue = &mut self.queues[index];
        let own_slots = queue.share.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        self.groups[queue.own_group].slots = own_slots.min(LARGEST_CLAIM);
        self.groups[queue.group].running -= queue.running;
        let shared = self.shared_groups.get(&queue.group_name);
        queue.group = shared.copied().unwrap_or(queue.own_group);
        self.groups[queue.group].running += queue.running;
        self.watch(index);
        self.file(index, now);
    }

    /// Stops serving the group's queues that match, and lets their running jobs end. Returns
    /// whether there was any.
    pub fn drop_queues(
        &mut self,
        group: Option<&str>,
        now: Instant,
        matches: impl Fn(&str) -> bool,
    ) -> bool {
        let before = self.wanted.len();
        (self.wanted)
            .retain(|(its_group, name), _| its_group.as_deref() != group || !matches(name));
        let is_it =
            |queue: &QueueState<H>| queue.group_name.as_deref() == group && matches(&queue.name);
        self.drop_where(now, is_it) || self.wanted.len() < before
    }

    pub(super) fn drop_where(&mut self, now: Instant, is: impl Fn(&QueueState<H>) -> bool) -> bool {
        let before = self.dropped.len();
        for index in 0..self.queues.len() {
            let queue = &mut self.queues[index];
            if queue.served && is(queue) {
                queue.served = false;
                self.dropped.insert(index);
                self.unsubscribe(index, now);
            }
        }
        self.dropped.len() > before
    }

    /// Starts no more jobs, for good.
    pub fn drain(&mut self, now: Instant) {
        self.draining = true;
        for index in 0..self.queues.len() {
            self.unsubscribe(index, now);
        }
    }

    pub fn set_slots(&mut self, name: Option<&str>, slots: usize, now: Instant) {
        let name = name.map(Arc::from);
        let group = self.shared_groups.get(&name).copied().unwrap_or_else(|| {
            let group = self.new_group();
            self.shared_groups.insert(name.clone(), group);
            for index in 0..self.queues.len() {
                if self.queues[index].group_name == name {
                    self.regroup(index, now);
                }
            }
            group
        });
        self.groups[group].slots = slots.min(LARGEST_CLAIM);
        // Jobs that merely have fewer slots to wait for are given back if they wait too long.
        if slots == 0 {
            for index in self.groups[group].busy.clone() {
                self.release_from(index, now, |_| true);
            }
        }
    }

    /// Notes that the source's listener has a new session, or that the last one has ended.
    pub fn set_listening(&mut self, source: SourceId, is_listening: bool, now: Instant) {
        let state = self.source(source);
        state.is_listening = is_listening;
        state.requests.clear();
        for index in 0..self.queues.len() {
            if self.queues[index].source == source {
                self.queues[index].subscription = None;
                self.tell(index, now, Event::Deaf);
                self.subscribe(index);
            }
        }
    }

    fn subscribe(&mut self, queue_index: usize) {
        let queue = &mut self.queues[queue_index];
        let source = &mut self.sources[queue.source.0];
        if source.is_listening && queue.served && !self.draining {
            self.subscriptions += 1;
            let serial = *queue.subscription.insert(self.subscriptions);
            let subscription = Subscription {
                queue_index,
                serial,
            };
            (source.requests).push_back(Request::Subscribe(subscription, Arc::clone(&queue.name)));
        }
    }

    fn unsubscribe(&mut self, queue_index: usize, now: Instant) {
        self.release_from(queue_index, now, |_| true);
        self.tell(queue_index, now, Event::Dropped);
        self.poll_sleeper(queue_index, now, false);
        let queue = &mut self.queues[queue_index];
        if let Some(serial) = queue.subscription.take() {
            let request = Request::Unsubscribe(Subscription {
                queue_index,
                serial,
            });
            self.sources[queue.source.0].requests.push_back(request);
        }
    }

    /// Takes in a bell, or an answer of the listener.
    pub fn heard(&mut self, subscription: Subscription, event: Event, now: Instant) {
        let queue = &self.queues[subscription.queue_index];
        if queue.subscription == Some(subscription.serial) {
            self.counts.queues[queue.counts].bells += u64::from(event == Event::Bell);
            self.tell(subscription.queue_index, now, event);
        }
    }

    /// Notes that a queue is worth a claim.
    pub fn polled(&mut self, source: SourceId, name: &str, now: Instant) {
        for index in self.named(source, name) {
            self.tell(index, now, Event::Polled);
        }
    }

    /// A queue was paused, resumed or configured, so what was claimed ahead may no longer start.
    pub fn queue_changed(&mut self, source: SourceId, name: &str, now: Instant) {
        for index in self.named(source, name) {
            self.release_from(index, now, |_| true);
            let queue = &mut self.queues[index];
            queue.pace = Pace::default();
            if let Some(asked) = &mut queue.asked {
                asked.outdated = true;
            }
            self.tell(index, now, Event::Changed);
        }
    }
}
