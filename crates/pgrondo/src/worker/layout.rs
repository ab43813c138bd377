//! Which queues the desk serves, which of them share slots, and what the listener does for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::desk::Desk;
use super::lane::Lane;
use super::listen::Request;
use super::queue::Queue;
use super::sleeper::{Command, Event};

const DEFAULT_CONCURRENCY: usize = 16;

/// The most jobs that one claim may ask for.
pub(super) const LARGEST_CLAIM: usize = 100_000;

/// The size of each set of shared slots, by its group's name. The worker's own has none.
pub(super) type Slots = BTreeMap<Option<Arc<str>>, usize>;

/// Lanes that share slots. A lane that shares none is a group by itself.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub(super) slots: usize,
    pub(super) running: usize,
    pub(super) lanes: Vec<usize>,
    /// Those that may have jobs ahead, so that a start does not look at every lane.
    pub(super) stocked: Vec<usize>,
}

impl Group {
    pub(super) fn room(&self) -> usize {
        self.slots.saturating_sub(self.running)
    }
}

impl Desk {
    fn find(&self, group: Option<&str>, name: &str) -> Option<usize> {
        let is = |lane: &Lane| *lane.name == *name && lane.group_name.as_deref() == group;
        self.lanes.iter().position(is)
    }

    /// The names of the queues that are served, each once.
    pub(super) fn queue_names(&self) -> Vec<String> {
        let served = self.lanes.iter().filter(|lane| lane.served);
        let mut names: Vec<_> = served.map(|lane| lane.name.to_string()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Serves a queue, or changes how. Returns whether it is new.
    pub(super) fn add_queue(&mut self, group: Option<&str>, queue: &Queue, now: Instant) -> bool {
        let known = self.find(group, &queue.name);
        let is_new = known.is_none_or(|index| !self.lanes[index].served);
        let index = known.unwrap_or_else(|| {
            let lane = Lane::new(queue, group, self.tallies.index_of(&queue.name), now);
            let spare = |lane: &Lane| !lane.served && lane.is_idle();
            if let Some(index) = self.lanes.iter().position(spare) {
                self.lanes[index] = lane;
                return index;
            }
            self.lanes.push(lane);
            self.lanes.len() - 1
        });
        let lane = &mut self.lanes[index];
        (lane.concurrency, lane.weight, lane.served) = (queue.concurrency, queue.weight, true);
        if is_new {
            self.tell(index, now, Event::Added);
            self.subscribe(index);
        }
        self.regroup();
        is_new
    }

    /// Stops serving the group's queues that match, and lets their running jobs end. Returns
    /// whether there was any.
    pub(super) fn drop_queues(
        &mut self,
        group: Option<&str>,
        now: Instant,
        matches: impl Fn(&str) -> bool,
    ) -> bool {
        let mut found = false;
        for index in 0..self.lanes.len() {
            let lane = &mut self.lanes[index];
            if lane.served && lane.group_name.as_deref() == group && matches(&lane.name) {
                (lane.served, found) = (false, true);
                self.unsubscribe(index, now);
            }
        }
        found
    }

    /// Starts no more jobs, for good.
    pub(super) fn drain(&mut self, now: Instant) {
        self.draining = true;
        for index in 0..self.lanes.len() {
            self.unsubscribe(index, now);
        }
    }

    pub(super) fn set_slots(&mut self, group: Option<&str>, slots: usize, now: Instant) {
        if self.slots.insert(group.map(Arc::from), slots) == Some(slots) {
            return;
        }
        self.regroup();
        // Jobs that merely have fewer slots to wait for are given back if they wait too long.
        for lane in 0..self.lanes.len() {
            if self.lanes[lane].limit == 0 {
                self.release_ahead(lane, 0, now);
            }
        }
    }

    fn regroup(&mut self) {
        self.groups.clear();
        let mut shared = BTreeMap::new();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let slots = self.slots.get(&lane.group_name).copied();
            let limit = lane.concurrency.or(slots).unwrap_or(DEFAULT_CONCURRENCY);
            lane.limit = limit.min(slots.unwrap_or(limit)).min(LARGEST_CLAIM);
            lane.group = match slots {
                Some(_) => *shared
                    .entry(lane.group_name.clone())
                    .or_insert(self.groups.len()),
                None => self.groups.len(),
            };
            if lane.group == self.groups.len() {
                self.groups.push(Group::default());
            }
            let group = &mut self.groups[lane.group];
            group.slots = slots.unwrap_or(lane.limit).min(LARGEST_CLAIM);
            group.running += lane.running;
            group.lanes.push(index);
            group.stocked.push(index);
        }
    }

    /// Takes the way to a new session of the listener, or notes that the last one has ended.
    pub(super) fn set_listener(&mut self, to: Option<UnboundedSender<Request>>, now: Instant) {
        self.listener = to;
        for index in 0..self.lanes.len() {
            let lane = &mut self.lanes[index];
            (lane.subscription, lane.doorbell) = (None, None);
            self.tell(index, now, Event::Deaf);
            self.subscribe(index);
        }
    }

    fn subscribe(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        if let Some(listener) = &self.listener
            && lane.served
            && !self.draining
        {
            self.subscriptions += 1;
            lane.subscription = Some(self.subscriptions);
            let request = Request::Subscribe(self.subscriptions, Arc::clone(&lane.name));
            drop(listener.send(request));
        }
    }

    fn unsubscribe(&mut self, index: usize, now: Instant) {
        self.release_ahead(index, 0, now);
        self.tell(index, now, Event::Dropped);
        self.poll_sleeper(index, now, false);
        let lane = &mut self.lanes[index];
        lane.doorbell = None;
        if let (Some(listener), Some(id)) = (&self.listener, lane.subscription.take()) {
            drop(listener.send(Request::Unsubscribe(id)));
        }
    }

    /// Hands a sleeper's commands to the listener. Returns whether it came to a claim.
    pub(super) fn poll_sleeper(&mut self, index: usize, now: Instant, room: bool) -> bool {
        let lane = &mut self.lanes[index];
        while let Some(command) = lane.sleeper.poll(now - self.origin, room) {
            if command == Command::Claim {
                return true;
            }
            if let (Some(listener), Some(id)) = (&self.listener, lane.subscription) {
                drop(listener.send(Request::Call(id, command)));
            }
        }
        false
    }

    pub(super) fn subscribed(&self, id: u64) -> Option<usize> {
        let is = |lane: &Lane| lane.subscription == Some(id);
        self.lanes.iter().position(is)
    }

    pub(super) fn bell(&mut self, channel: &str, now: Instant) {
        for lane in &mut self.lanes {
            if lane.doorbell.as_deref() == Some(channel) {
                lane.sleeper.handle(now - self.origin, Event::Bell);
                self.tallies[lane.tally].bells += 1;
            }
        }
    }

    pub(super) fn polled(&mut self, names: &[String], now: Instant) {
        for lane in &mut self.lanes {
            if names.iter().any(|name| **name == *lane.name) {
                lane.sleeper.handle(now - self.origin, Event::Polled);
            }
        }
    }
}
