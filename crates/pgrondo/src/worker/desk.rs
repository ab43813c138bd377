//! Every job that the worker holds, from its claim until its finish has landed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::lane::Lane;
use super::layout::{Group, Slots};
use super::listen::Request;
use super::metrics::Tallies;
use super::outcome::Outcome;
use super::pace::Ramp;
use super::run::{Run, Stop};
use super::sleeper::{Answer, Event, Hold};

/// An outcome on its way to the database.
#[derive(Debug)]
pub(super) struct Done {
    pub(super) lease: i64,
    pub(super) id: i64,
    pub(super) outcome: Option<String>,
}

impl Done {
    pub(super) fn new(run: &Run, outcome: &Outcome) -> Self {
        Self {
            lease: run.claim.lease,
            id: run.id,
            outcome: outcome.to_json(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.outcome.as_ref().map_or(0, String::len)
    }
}

/// What a claim brought.
#[derive(Debug)]
pub(super) struct Claimed {
    /// By priority, then id.
    pub(super) runs: Vec<Arc<Run>>,
    pub(super) answer: Answer,
    pub(super) limited: bool,
    pub(super) mark: Option<Box<str>>,
}

/// A job that was given a slot.
#[derive(Debug)]
pub(super) struct Started {
    pub(super) run: Arc<Run>,
    pub(super) lane: usize,
    pub(super) seat: usize,
    pub(super) at: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Lease {
    /// Jobs whose finish has not landed.
    pub(super) jobs: usize,
    pub(super) returned: Option<Instant>,
}

/// The way of a job that must be the only one that the worker holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Solo {
    Waiting,
    Running,
}

/// The settings that the desk's decisions depend on.
#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub(super) lease: Duration,
    pub(super) horizon: Duration,
    pub(super) stop_grace: Duration,
    pub(super) most_claims: usize,
    /// The handler runs its jobs in other processes, and keeps solo jobs apart by itself.
    pub(super) raw: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            horizon: Duration::from_millis(8),
            stop_grace: Duration::from_secs(5),
            most_claims: 1,
            raw: false,
        }
    }
}

#[derive(Debug)]
pub(super) struct Desk {
    pub(super) rules: Rules,
    pub(super) origin: Instant,
    pub(super) slots: Slots,
    pub(super) lanes: Vec<Lane>,
    pub(super) groups: Vec<Group>,
    pub(super) next_group: usize,
    pub(super) ramp: Ramp,
    pub(super) listener: Option<UnboundedSender<Request>>,
    pub(super) subscriptions: u64,
    /// Jobs may start until then. The heartbeat moves it on.
    pub(super) licensed_until: Option<Instant>,
    pub(super) schema_is_wrong: bool,
    pub(super) draining: bool,
    pub(super) solo: Option<Solo>,
    pub(super) leases: HashMap<i64, Lease>,
    /// The leases of claims whose answer was lost.
    pub(super) strays: Vec<i64>,
    pub(super) done: Vec<Done>,
    /// The size of the outcomes that have not landed.
    pub(super) done_bytes: usize,
    pub(super) tallies: Tallies,
    seats: Vec<Option<Arc<Run>>>,
    free_seats: Vec<usize>,
}

impl Desk {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            rules: Rules::default(),
            origin: now,
            slots: Slots::default(),
            lanes: Vec::new(),
            groups: Vec::new(),
            next_group: 0,
            ramp: Ramp::default(),
            listener: None,
            subscriptions: 0,
            licensed_until: None,
            schema_is_wrong: false,
            draining: false,
            solo: None,
            leases: HashMap::new(),
            strays: Vec::new(),
            done: Vec::new(),
            done_bytes: 0,
            tallies: Tallies::default(),
            seats: Vec::new(),
            free_seats: Vec::new(),
        }
    }

    pub(super) fn tell(&mut self, lane: usize, now: Instant, event: Event) {
        self.lanes[lane].sleeper.handle(now - self.origin, event);
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.seats.iter().flatten()
    }

    pub(super) fn running_count(&self) -> usize {
        self.seats.len() - self.free_seats.len()
    }

    pub(super) fn ahead_count(&self) -> usize {
        self.lanes.iter().map(|lane| lane.ahead.len()).sum()
    }

    /// A process that was frozen finds here, before its heartbeat does, that its time ran out.
    pub(super) fn may_work(&self, now: Instant) -> bool {
        !self.draining && self.licensed_until.is_some_and(|until| now < until)
    }

    /// Takes in a claim's answer.
    pub(super) fn claimed(&mut self, (index, lease): (usize, i64), claimed: Claimed, now: Instant) {
        let Claimed {
            mut runs,
            answer,
            limited,
            mark,
        } = claimed;
        self.tell(index, now, Event::Claimed(answer));
        self.ramp.add_claim(runs.len(), now);
        let refuses = !self.may_work(now) || self.solo.is_some();
        let lane = &mut self.lanes[index];
        let asked = lane.asked.take().unwrap_or_default();
        let bytes = runs.iter().map(|run| run.bytes()).sum();
        lane.pace.add_claim(runs.len(), bytes);
        (lane.limited, lane.mark) = (limited, mark);
        self.tallies[lane.tally].claims += 1;
        if runs.is_empty() {
            self.leases.remove(&lease);
        } else {
            let (jobs, returned) = (runs.len(), Some(now));
            self.leases.insert(lease, Lease { jobs, returned });
        }
        if refuses || asked.void || !lane.served {
            return self.release(index, runs, now);
        }
        if !asked.cancelled.is_empty() {
            let cancelled = runs.extract_if(.., |run| asked.cancelled.contains(&run.id));
            self.release(index, cancelled.collect(), now);
        }
        if let Some(solo) = runs.iter().position(|run| run.is_solo())
            && !self.rules.raw
        {
            // Rescue blames a job only if its worker held no other, so all the rest must go.
            let solo = runs.remove(solo);
            self.release(index, runs, now);
            self.release_all_ahead(now);
            self.solo = Some(Solo::Waiting);
            return self.lanes[index].line_up(vec![solo], now);
        }
        let lane = &mut self.lanes[index];
        lane.line_up(runs, now);
        if answer.held == Some(Hold::Paused) {
            self.release_ahead(index, 0, now);
        } else if limited || asked.outdated {
            let keep = lane.room().min(self.groups[lane.group].room());
            self.release_ahead(index, keep, now);
        }
    }

    /// Notes a failed claim. If it may have committed, its lease stays listed as a stray.
    pub(super) fn claim_failed(&mut self, (lane, lease): (usize, i64), stray: bool, now: Instant) {
        self.lanes[lane].asked = None;
        self.leases.remove(&lease);
        self.strays.extend(stray.then_some(lease));
        self.tell(lane, now, Event::ClaimFailed);
    }

    /// Whether a claim that failed has a slot to be tried again for.
    pub(super) fn retries_a_claim(&self) -> bool {
        self.lanes.iter().any(|lane| {
            lane.sleeper.has_failed() && lane.room() > 0 && self.groups[lane.group].room() > 0
        })
    }

    /// Gives a free slot of the group to the queue that has the least of its share.
    pub(super) fn start(&mut self, group: usize, now: Instant) -> Option<Started> {
        if !self.may_work(now) || self.solo == Some(Solo::Waiting) {
            return None;
        }
        let (group, lanes) = (&mut self.groups[group], &mut self.lanes);
        if group.room() == 0 {
            return None;
        }
        group.stocked.retain(|&lane| !lanes[lane].ahead.is_empty());
        let rank = |lane: &Lane| (lane.running as f64 / f64::from(lane.weight), lane.usage);
        let index = *(group.stocked.iter())
            .filter(|&&lane| lanes[lane].room() > 0)
            .reduce(|a, b| {
                if rank(&lanes[*b]) < rank(&lanes[*a]) {
                    b
                } else {
                    a
                }
            })?;
        let lane = &mut lanes[index];
        let run = lane.ahead.pop_front()?;
        lane.account(now);
        lane.running += 1;
        group.running += 1;
        let seat = self.free_seats.pop().unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        self.seats[seat] = Some(Arc::clone(&run));
        Some(Started {
            run,
            lane: index,
            seat,
            at: now,
        })
    }

    /// Frees a job's slot, without waiting for its finish to land.
    pub(super) fn ended(&mut self, job: &Started, outcome: &Outcome, done: Done, now: Instant) {
        self.seats[job.seat] = None;
        self.free_seats.push(job.seat);
        let lane = &mut self.lanes[job.lane];
        lane.account(now);
        lane.running -= 1;
        lane.pace.add_run();
        self.groups[lane.group].running -= 1;
        let waited = job.run.waited + (job.at - job.run.claim.sent);
        self.tallies[lane.tally].add_run(outcome, waited, now - job.at);
        self.push_done(done);
    }

    fn push_done(&mut self, done: Done) {
        self.done_bytes += done.bytes();
        self.done.push(done);
    }

    /// Forgets jobs whose finish has landed. `bytes` is their size as the desk handed them out.
    pub(super) fn landed(&mut self, batch: &[Done], bytes: usize) {
        self.done_bytes -= bytes;
        for jobs in batch.chunk_by(|a, b| a.lease == b.lease) {
            if let Some(lease) = self.leases.get_mut(&jobs[0].lease) {
                lease.jobs -= jobs.len();
                if lease.jobs == 0 {
                    self.leases.remove(&jobs[0].lease);
                }
            }
        }
    }

    /// Puts unstarted jobs back. For one that was cancelled, that ends it.
    fn release(&mut self, lane: usize, runs: Vec<Arc<Run>>, now: Instant) {
        if !runs.is_empty() {
            self.tallies[self.lanes[lane].tally].given_back += runs.len() as u64;
            self.tell(lane, now, Event::Polled);
        }
        for run in runs {
            self.push_done(Done::new(&run, &Outcome::Released));
        }
    }

    pub(super) fn release_ahead(&mut self, lane: usize, keep: usize, now: Instant) {
        let ahead = &mut self.lanes[lane].ahead;
        let runs = ahead.drain(keep.min(ahead.len())..).collect();
        self.release(lane, runs, now);
    }

    pub(super) fn release_all_ahead(&mut self, now: Instant) {
        for lane in 0..self.lanes.len() {
            self.release_ahead(lane, 0, now);
        }
    }

    /// Stops the running jobs that match, and releases the unstarted ones.
    fn stop_where(&mut self, reason: Stop, by: Instant, now: Instant, is: impl Fn(&Run) -> bool) {
        for run in self.running().filter(|run| is(run)) {
            run.stop(reason, by);
        }
        for lane in 0..self.lanes.len() {
            let ahead = &mut self.lanes[lane].ahead;
            let runs = ahead.iter().filter(|run| is(run)).cloned().collect();
            ahead.retain(|run| !is(run));
            self.release(lane, runs, now);
        }
    }

    pub(super) fn cancel(&mut self, mut ids: Vec<i64>, now: Instant) {
        ids.sort_unstable();
        // The request travels on another connection, and can overtake the claim's answer.
        for asked in self.lanes.iter_mut().filter_map(|lane| lane.asked.as_mut()) {
            asked.cancelled.extend(&ids);
        }
        self.stop_where(Stop::Cancel, now + self.rules.stop_grace, now, |run| {
            ids.binary_search(&run.id).is_ok()
        });
    }

    /// Stops the jobs of leases that a heartbeat, sent at `sent`, found empty.
    pub(super) fn lose(&mut self, mut leases: Vec<i64>, sent: Instant, now: Instant) {
        // A claim that had not returned by then may not have committed either.
        leases.retain(|lease| {
            let returned = self.leases.get(lease).and_then(|lease| lease.returned);
            returned.is_some_and(|returned| returned < sent)
        });
        if !leases.is_empty() {
            self.stop_where(Stop::LeaseLost, now + self.rules.stop_grace, now, |run| {
                leases.contains(&run.claim.lease) && !run.course().completes_itself
            });
        }
    }

    /// Gives up every job, since another worker may run it soon after `by`.
    pub(super) fn fence(&mut self, by: Instant, now: Instant) {
        self.licensed_until = None;
        for asked in self.lanes.iter_mut().filter_map(|lane| lane.asked.as_mut()) {
            asked.void = true;
        }
        self.stop_all(Stop::LeaseLost, by.min(now + self.rules.stop_grace), now);
    }

    pub(super) fn stop_all(&mut self, reason: Stop, by: Instant, now: Instant) {
        self.stop_where(reason, by, now, |_| true);
    }

    /// A queue was paused, resumed or configured, so what was claimed ahead may no longer start.
    pub(super) fn queue_changed(&mut self, name: &str, now: Instant) {
        for lane in 0..self.lanes.len() {
            if *self.lanes[lane].name == *name {
                self.release_ahead(lane, 0, now);
                self.lanes[lane].pace = Default::default();
                if let Some(asked) = &mut self.lanes[lane].asked {
                    asked.outdated = true;
                }
                self.tell(lane, now, Event::Changed);
            }
        }
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
