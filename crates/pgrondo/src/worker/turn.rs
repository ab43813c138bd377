//! One turn of the dispatcher: which jobs start, and which queues claim how many.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::desk::{Desk, Lease, Solo, Started};
use super::lane::{Asked, Lane};
use super::layout::LARGEST_CLAIM;
use super::pace::{MOST_BYTES, MOST_JOBS, Pace};
use super::run::Claim;

/// A job that has waited for a slot this long, or ten times as long as foreseen, is given back.
const PATIENCE: Duration = Duration::from_millis(100);

/// Claims stop while outcomes of this size wait for the database.
const MOST_DONE_BYTES: usize = 1 << 20;

/// A claim to make.
#[derive(Debug)]
pub(super) struct Order {
    pub(super) lane: usize,
    pub(super) claim: Arc<Claim>,
    pub(super) jobs: usize,
    pub(super) bytes: Option<usize>,
    pub(super) mark: Option<Box<str>>,
}

#[derive(Debug, Default)]
pub(super) struct Turn {
    pub(super) starts: Vec<Started>,
    pub(super) orders: Vec<Order>,
    /// When the next turn is due, if nothing happens.
    pub(super) deadline: Option<Instant>,
}

impl Desk {
    pub(super) fn turn(&mut self, now: Instant, mut new_lease: impl FnMut() -> i64) -> Turn {
        let mut turn = Turn::default();
        self.advance_solo();
        for group in &mut self.groups {
            let stocked = |lane: &&usize| !self.lanes[**lane].ahead.is_empty();
            group.stocked.clear();
            group.stocked.extend(group.lanes.iter().filter(stocked));
        }
        for group in 0..self.groups.len() {
            (turn.starts).extend(std::iter::from_fn(|| self.start(group, now)));
        }
        let give_back_at = self.give_back_hoards(now);
        self.lanes.iter_mut().for_each(|lane| lane.account(now));

        // Groups take turns, since only a few claims may be under way at once.
        let (first, mut may_claim) = (self.next_group, self.may_claim(now));
        for group in first..first + self.groups.len() {
            let group = group % self.groups.len();
            while may_claim
                && let Some((lane, free, batch)) = self.choose(group, now)
                && self.poll_sleeper(lane, now, true)
            {
                (turn.orders).push(self.order(lane, (free, batch), new_lease(), now));
                self.next_group = group + 1;
                may_claim = self.may_claim(now);
            }
        }
        for lane in 0..self.lanes.len() {
            self.poll_sleeper(lane, now, false);
        }
        let timers = self.lanes.iter().filter_map(|lane| lane.sleeper.deadline());
        let timers = timers.map(|time| self.origin + time);
        turn.deadline = timers.chain(give_back_at).min();
        turn
    }

    fn advance_solo(&mut self) {
        if self.leases.is_empty() {
            self.solo = None;
        } else if self.solo == Some(Solo::Waiting)
            && self.leases.len() == 1
            && self.leases.values().all(|lease| lease.jobs == 1)
            && self.ahead_count() == 1
            && self.strays.is_empty()
        {
            self.solo = Some(Solo::Running);
        }
    }

    /// Releases jobs that were claimed on a wrong guess. Returns when to look again.
    fn give_back_hoards(&mut self, now: Instant) -> Option<Instant> {
        let mut next: Option<Instant> = None;
        for index in 0..self.lanes.len() {
            let lane = &mut self.lanes[index];
            let Some(since) = lane.waiting_since() else {
                continue;
            };
            // Rescue counts a job's timeout from a lease period after its claim.
            let mut patience = self.rules.lease / 2;
            if self.solo.is_none() {
                patience = patience.min(PATIENCE.max(self.rules.horizon * 10));
            } else if lane.ahead[0].timeout().is_none() {
                continue;
            }
            let at = since + patience;
            if at <= now {
                lane.pace = Pace::default();
                self.release_ahead(index, 0, now);
            } else {
                next = Some(next.map_or(at, |next| next.min(at)));
            }
        }
        next
    }

    fn may_claim(&self, now: Instant) -> bool {
        let under_way = self.lanes.iter().filter(|lane| lane.asked.is_some());
        self.may_work(now)
            && !self.schema_is_wrong
            && self.solo.is_none()
            && self.done_bytes < MOST_DONE_BYTES
            && under_way.count() < self.rules.most_claims
    }

    /// The lane whose turn it is, how many slots are free for it, and how many jobs it may take
    /// beyond them. While a lane that lacks its share waits for a slot, no other claims, or a fast
    /// queue that always has jobs ahead would never leave a slot to a slow one.
    fn choose(&mut self, group: usize, now: Instant) -> Option<(usize, usize, usize)> {
        let group = &self.groups[group];
        let lanes = || group.lanes.iter().map(|&index| (index, &self.lanes[index]));
        let batch = |lane: &Lane| match lane.limited {
            true => 0,
            false => {
                (lane.pace.batch(lane.limit, self.rules.horizon)).min(self.ramp.allowance(now))
            }
        };
        let is_hungry = |lane: &Lane| {
            lane.sleeper.wants_claim(now - self.origin)
                && lane.ahead.len() <= lane.low_water()
                && (lane.room() > lane.ahead.len() || batch(lane) > 0)
        };
        if !lanes().any(|(_, lane)| is_hungry(lane)) {
            return None;
        }
        let in_hand: usize = self.lanes.iter().map(Lane::coming).sum();
        let rivals = lanes().filter(|(_, lane)| lane.coming() > 0 || is_hungry(lane));
        let (total, heaviest) = rivals.fold((0.0, 1.0_f64), |(total, heaviest), (_, lane)| {
            let weight = f64::from(lane.weight);
            (total + weight, heaviest.max(weight))
        });
        let promised = lanes().map(|(_, lane)| lane.coming().min(lane.room()));
        let unpromised = group.room().saturating_sub(promised.sum());
        let stocked: usize = lanes().map(|(_, lane)| lane.stocked_slots()).sum();
        let may_stock = stocked <= group.slots && in_hand <= 2 * MOST_JOBS;

        let offer = |(index, lane): (usize, &Lane)| {
            let weight = f64::from(lane.weight);
            let share = group.slots as f64 * weight / total;
            let free = unpromised
                .min(lane.room().saturating_sub(lane.ahead.len()))
                .min((share.ceil() as usize).saturating_sub(lane.running).max(1));
            let batch = if may_stock { batch(lane) } else { 0 };
            let ahead = (batch as f64 * weight / heaviest).ceil() as usize;
            let has_share = lane.running as f64 >= share;
            let rank = (has_share, lane.usage);
            (free + ahead > 0 || !has_share).then_some((rank, (index, free, ahead)))
        };
        let ((_, floor), (index, free, ahead)) = lanes()
            .filter(|(_, lane)| is_hungry(lane))
            .filter_map(offer)
            .reduce(|a, b| if b.0 < a.0 { b } else { a })
            .filter(|(_, (_, free, ahead))| free + ahead > 0)?;

        // A lane saves up no claim to the slots while it is idle.
        for &other in &group.lanes {
            let other = &mut self.lanes[other];
            if other.is_idle() {
                other.usage = other.usage.max(floor);
            }
        }
        Some((index, free, ahead))
    }

    fn order(
        &mut self,
        index: usize,
        (free, batch): (usize, usize),
        lease: i64,
        now: Instant,
    ) -> Order {
        let lane = &mut self.lanes[index];
        let jobs = (free + batch).min(LARGEST_CLAIM);
        lane.batch = batch;
        lane.asked = Some(Asked {
            jobs,
            ..Asked::default()
        });
        // Listed before it is sent, so that no heartbeat omits a lease that holds jobs.
        self.leases.insert(lease, Lease::default());
        Order {
            lane: index,
            claim: Arc::new(Claim {
                lease,
                queue: Arc::clone(&lane.name),
                group: lane.group_name.clone(),
                sent: now,
                stop_grace: self.rules.stop_grace,
            }),
            jobs,
            bytes: (batch > 0).then_some(MOST_BYTES),
            mark: lane.mark.take(),
        }
    }
}
