//! Queues that share slots. A queue that shares none is a group by itself.

use std::collections::{BTreeMap, BTreeSet};

/// An idle queue's place in its group's line: the least usage comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    /// The bits of a float that is not negative, which sort as it does.
    pub usage: u64,
    pub queue_index: usize,
    pub weight: u32,
}

/// It lists only the queues that have or want jobs, so the others cost nothing.
#[derive(Debug, Default)]
pub struct Group {
    pub slots: usize,
    pub running: usize,
    /// How many jobs of the queue whose own group this is are running, over all databases and
    /// whichever group's slots they have.
    pub running_of_owner: usize,
    /// Queues with jobs here, or with a claim under way.
    pub busy: Vec<usize>,
    /// Those of them that may have jobs ahead.
    pub stocked: Vec<usize>,
    /// The usage of the queue that claimed last. One that has rested starts from there.
    pub usage: f64,
    line: BTreeSet<Waiter>,
    /// How many queues in the line have each weight.
    weights: BTreeMap<u32, usize>,
}

impl Group {
    pub fn room(&self) -> usize {
        self.slots.saturating_sub(self.running)
    }

    pub fn is_active(&self) -> bool {
        !self.busy.is_empty() || !self.line.is_empty()
    }

    pub fn join_line(&mut self, waiter: Waiter) {
        self.line.insert(waiter);
        *self.weights.entry(waiter.weight).or_default() += 1;
    }

    pub fn leave_line(&mut self, waiter: Waiter) {
        self.line.remove(&waiter);
        match self.weights.get_mut(&waiter.weight) {
            Some(queues @ 2..) => *queues -= 1,
            _ => drop(self.weights.remove(&waiter.weight)),
        }
    }

    /// The idle queues that want to claim.
    pub fn line(&self) -> impl Iterator<Item = usize> {
        self.line.iter().map(|waiter| waiter.queue_index)
    }

    /// Each weight in the line, and how many queues have it.
    pub fn weights(&self) -> impl Iterator<Item = (u32, usize)> {
        self.weights.iter().map(|(weight, count)| (*weight, *count))
    }
}
