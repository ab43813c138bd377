//! One pass of the dispatcher: which jobs start, and which queues claim how many.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::back_off::BackOff;
use super::job::{Claim, Handle, SourceId};
use super::look::Look;
use super::pace::{MOST_BYTES, MOST_JOBS, Pace};
use super::queue::{Asked, Place, QueueState};
use super::running::Started;
use super::source::Lease;
use super::state::{Core, LARGEST_CLAIM};

/// A job that has waited for a slot this long, or ten times as long as foreseen, is given back.
const PATIENCE: Duration = Duration::from_millis(100);

/// Jobs in hand are hidden from other workers, so a longer round trip adds none.
const LONGEST_TRIP_AHEAD: Duration = Duration::from_millis(250);

/// Claims stop while outcomes of this size wait for the database.
const MOST_DONE_BYTES: usize = 1 << 20;

/// A claim to make.
#[derive(Debug)]
pub struct Order {
    pub claim: Arc<Claim>,
    pub jobs: usize,
    pub bytes: Option<usize>,
    pub hint: Option<Box<str>>,
    pub with_steps: bool,
}

#[derive(Debug)]
pub struct Pass<H> {
    pub starts: Vec<Started<H>>,
    /// The jobs of each of these share one slot.
    pub chunks: Vec<Vec<Started<H>>>,
    pub back_offs: Vec<(SourceId, BackOff)>,
    pub orders: Vec<Order>,
    pub looks: Vec<Look>,
    /// When the next pass is due, if nothing happens.
    pub deadline: Option<Instant>,
}

/// A queue's next claim: for the slots that are free for it, and for jobs beyond them.
#[derive(Debug, Clone, Copy)]
struct Offer {
    index: usize,
    free: usize,
    ahead: usize,
}

impl<H: Handle> Core<H> {
    /// `large_args` is the size of the args in hand that count against the byte budget.
    pub fn pass(
        &mut self,
        now: Instant,
        large_args: usize,
        new_lease: impl FnMut() -> i64,
    ) -> Pass<H> {
        while let Some(&(at, index)) = self.timers.first()
            && self.origin + at <= now
        {
            self.timers.pop_first();
            self.queues[index].timer = None;
            self.watch(index);
        }
        self.set_aside_sources(now);
        let solo_due = self.advance_solo(now);
        if self.rules.byte_budget.is_some_and(|all| large_args >= all) {
            self.close_all_chunks(now);
        }
        let (starts, chunks) = self.start_all(now);
        let mut give_back_at = Vec::from_iter(solo_due);
        for index in self.watched.clone() {
            give_back_at.extend(self.give_back_late_jobs(index, now));
            give_back_at.extend(self.give_back_late_chunks(index, now));
            self.take_back_late_slots(index, now);
            self.queues[index].account(now);
            self.file(index, now);
        }
        let looks = (0..self.present.len())
            .filter_map(|nth| self.look(self.present[nth], now))
            .collect();
        let orders = self.order_all(now, large_args, new_lease);
        self.settle_watched(now);
        give_back_at.extend(
            self.watched_queues()
                .filter_map(|queue| queue.asked.as_ref()?.kept_until),
        );
        let timer = self.timers.first().map(|(at, _)| self.origin + *at);
        Pass {
            starts,
            chunks,
            back_offs: std::mem::take(&mut self.back_offs),
            orders,
            looks,
            deadline: give_back_at.into_iter().chain(timer).min(),
        }
    }

    fn start_all(&mut self, now: Instant) -> (Vec<Started<H>>, Vec<Vec<Started<H>>>) {
        let mut groups = Vec::new();
        for &index in &self.watched {
            let queue = &mut self.queues[index];
            queue.chunks.close_due(now, now);
            if queue.lined_up() > 0 {
                groups.push(queue.group);
                let stocked = &mut self.groups[queue.group].stocked;
                if !stocked.contains(&index) {
                    stocked.push(index);
                }
            }
        }
        let (mut starts, mut chunks) = (Vec::new(), Vec::new());
        for group in groups {
            while let Some(index) = self.next_to_start(group, now) {
                match self.start_job(index, now) {
                    Some(started) => starts.push(started),
                    None => chunks.push(self.start_chunk(index, now)),
                }
            }
        }
        (starts, chunks)
    }

    /// How much work a source's queues claim ahead. It must last until the next claim is back.
    fn horizon(&self, source: SourceId) -> Duration {
        match self.rules.horizon {
            Duration::ZERO => Duration::ZERO,
            horizon => {
                let trip = self.sources[source.0].round_trip.shortest();
                horizon.max(trip.min(LONGEST_TRIP_AHEAD) * 3 / 2)
            }
        }
    }

    /// Releases jobs that were claimed ahead on a wrong guess. Returns when to look again.
    fn give_back_late_jobs(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let since = self.queues[index].waiting_since()?;
        let queue = &self.queues[index];
        // Rescue counts a job's timeout from a lease period after its claim.
        let mut patience = self.rules.lease / 2;
        match self.solo {
            None => patience = patience.min(PATIENCE.max(self.horizon(queue.source) * 10)),
            Some(_) if queue.ahead[0].timeout().is_none() => return None,
            Some(_) => {}
        }
        if now < since + patience {
            return Some(since + patience);
        }
        self.queues[index].pace = Pace::default();
        self.release_ahead(index, 0, now);
        None
    }

    pub(super) fn may_claim(&self, id: SourceId, now: Instant) -> bool {
        let source = &self.sources[id.0];
        self.may_work(id, now)
            && !source.schema_is_wrong
            && self.solo.is_none()
            && source.unsent_back_offs == 0
            && source.done_bytes < MOST_DONE_BYTES
            && source.calls_under_way < source.most_claims.unwrap_or(self.rules.most_claims)
    }

    /// Groups claim in rotation, since only a few claims may be under way at once.
    fn order_all(
        &mut self,
        now: Instant,
        large_args: usize,
        mut new_lease: impl FnMut() -> i64,
    ) -> Vec<Order> {
        let bytes = self.rules.byte_budget.map(|all| {
            // Outcomes that have stopped their own database's claims must not stop the others'.
            let unsent = self.unsent_bytes().filter(|bytes| *bytes < MOST_DONE_BYTES);
            let held = large_args + unsent.sum::<usize>();
            let claims = self
                .present_sources()
                .map(|source| source.most_claims.unwrap_or(self.rules.most_claims));
            all.saturating_sub(held)
                .div_ceil(claims.sum::<usize>().max(1))
        });
        let mut orders = Vec::new();
        for mut groups in [self.next_group..usize::MAX, 0..self.next_group] {
            while bytes != Some(0)
                && self.present.iter().any(|&id| self.may_claim(id, now))
                && let Some(&group) = self.active_groups.range(groups.clone()).next()
            {
                match self.choose(group, now) {
                    Some(offer) if self.poll_sleeper(offer.index, now, true) => {
                        orders.push(self.order(offer, bytes, new_lease(), now));
                        self.next_group = group + 1;
                    }
                    _ => groups.start = group + 1,
                }
            }
        }
        orders
    }

    /// The group's next claim. While a queue that lacks its share waits for a slot, no other
    /// claims, or a fast queue that always has jobs ahead would never leave a slot to a slow one.
    fn choose(&self, group: usize, now: Instant) -> Option<Offer> {
        let (slots, group) = (self.groups[group].slots, &self.groups[group]);
        let batch = |queue: &QueueState<H>| match queue.limited || self.owes_a_turn(queue, now) {
            true => 0,
            false => (queue.pace)
                .batch(queue.limit(slots), self.horizon(queue.source))
                .min(self.ramp.allowance(now)),
        };
        let is_hungry = |queue: &QueueState<H>| {
            queue.sleeper.wants_claim(now - self.origin)
                && queue.lined_up() <= queue.low_water()
                && (self.unclaimed_room(queue) > 0 || batch(queue) > 0)
                && self.may_claim(queue.source, now)
        };
        if slots == 0 {
            return None;
        }
        // The rest of the line rank behind its first.
        let is_candidate = |index: &usize| is_hungry(&self.queues[*index]);
        let candidates = group.busy.iter().copied().filter(is_candidate);
        let mut candidates = candidates.chain(group.line().find(is_candidate)).peekable();
        candidates.peek()?;

        let busy = || group.busy.iter().map(|&index| &self.queues[index]);
        let rivals = busy().filter(|queue| queue.coming() > 0 || is_hungry(queue));
        let weights = (rivals.map(|queue| (queue.share.weight, 1))).chain(group.weights());
        let (total, heaviest) = weights.fold((0.0, 1), |(total, heaviest), (weight, queues)| {
            let total = total + f64::from(weight) * queues as f64;
            (total, weight.max(heaviest))
        });
        let promised = busy().map(|queue| queue.coming().min(self.room(queue)));
        let unpromised = group.room().saturating_sub(promised.sum());
        let stocked: usize = busy().map(|queue| queue.stocked_slots(slots)).sum();
        let in_hand: usize = self.watched_queues().map(QueueState::coming).sum();
        let may_stock = stocked <= slots && in_hand <= 2 * MOST_JOBS;

        let offer = |index: usize| {
            let queue = &self.queues[index];
            let weight = f64::from(queue.share.weight);
            let share = slots as f64 * weight / total;
            let free = unpromised
                .min(self.unclaimed_room(queue))
                .min((share.ceil() as usize).saturating_sub(queue.running).max(1));
            let batch = if may_stock { batch(queue) } else { 0 };
            let ahead = (batch as f64 * weight / f64::from(heaviest)).ceil() as usize;
            let has_share = queue.running as f64 >= share;
            let rank = (has_share, queue.usage, index);
            (free + ahead > 0 || !has_share).then_some((rank, Offer { index, free, ahead }))
        };
        let offers = candidates.filter_map(offer);
        let (_, best) = offers.reduce(|a, b| if b.0 < a.0 { b } else { a })?;
        (best.free + best.ahead > 0).then_some(best)
    }

    fn order(&mut self, offer: Offer, bytes: Option<usize>, lease: i64, now: Instant) -> Order {
        let kept_until = self.slots_kept_until(self.queues[offer.index].source, now);
        let queue = &mut self.queues[offer.index];
        let slots = (offer.free + offer.ahead).min(LARGEST_CLAIM);
        let limit = queue.limit(self.groups[queue.group].slots);
        let jobs = queue.chunks.jobs_for(slots, limit);
        queue.batch = offer.ahead;
        queue.asked = Some(Asked {
            jobs: slots,
            kept_until,
            ..Asked::default()
        });
        self.groups[queue.group].usage = queue.usage;
        let source = &mut self.sources[queue.source.0];
        source.calls_under_way += 1;
        // Listed before it is sent, so that no heartbeat omits a lease that holds jobs.
        source.leases.insert(lease, Lease::default());
        let bytes_ahead = (offer.ahead > 0).then_some(MOST_BYTES);
        let order = Order {
            claim: Arc::new(Claim {
                source: queue.source,
                database: source.name.clone(),
                lease,
                queue: Arc::clone(&queue.name),
                queue_index: offer.index,
                group: queue.group_name.clone(),
                sent: now,
                stop_grace: self.rules.stop_grace,
            }),
            jobs,
            bytes: bytes.into_iter().chain(bytes_ahead).min(),
            hint: queue.hint.take(),
            with_steps: queue.uses_steps,
        };
        self.watch(offer.index);
        self.file(offer.index, now);
        order
    }

    /// Lets each sleeper that got no claim act on that, and stops watching the idle queues.
    fn settle_watched(&mut self, now: Instant) {
        for index in std::mem::take(&mut self.watched) {
            self.poll_sleeper(index, now, false);
            let queue = &mut self.queues[index];
            let timer = queue.sleeper.deadline();
            if timer != queue.timer {
                if let Some(old) = std::mem::replace(&mut queue.timer, timer) {
                    self.timers.remove(&(old, index));
                }
                self.timers.extend(timer.map(|at| (at, index)));
            }
            queue.is_watched = queue.place == Place::Busy;
            if queue.is_watched {
                self.watched.push(index);
            }
        }
    }
}
