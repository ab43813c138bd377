//! Jobs that come with a claim's answer, and the news that takes them away again.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::back_off::BackOff;
use super::job::{Claim, Handle, Job, SourceId};
use super::queue::Asked;
use super::sleeper::{Answer, Event, Hold};
use super::solo::Solo;
use super::source::Lease;
use super::state::Core;
use super::stop::Stop;

/// The pauses between them double from a millisecond, so these take about 130 ms.
const MOST_LOOKS_AT_LOCKS: u8 = 6;

/// What a claim brought.
#[derive(Debug)]
pub struct Claimed<H> {
    /// By priority, then id.
    pub jobs: Vec<H>,
    pub answer: Answer,
    pub limited: bool,
    pub hint: Option<Box<str>>,
}

impl<H: Handle> Core<H> {
    /// Takes in a claim's answer.
    pub fn claimed(&mut self, claim: &Claim, claimed: Claimed<H>, now: Instant) {
        let (index, mut jobs) = (claim.queue_index, claimed.jobs);
        self.tell(index, now, Event::Claimed(claimed.answer));
        self.ramp.add_claim(jobs.len(), now);
        let source = self.source(claim.source);
        source.calls_under_way -= 1;
        source.round_trip.add(now - claim.sent);
        if jobs.is_empty() {
            source.leases.remove(&claim.lease);
        } else {
            let (jobs, returned) = (jobs.len(), Some(now));
            source.leases.insert(claim.lease, Lease { jobs, returned });
        }
        let refuses = !self.may_work(claim.source, now) || self.solo.is_some();
        let queue = &mut self.queues[index];
        let asked = queue.asked.take().unwrap_or_default();
        let bytes = jobs.iter().map(|job| job.bytes()).sum();
        queue.pace.add_claim(jobs.len(), bytes);
        (queue.limited, queue.hint) = (claimed.limited, claimed.hint);
        self.counts.queues[queue.counts].claims += 1;
        if refuses || asked.void || !queue.served {
            return self.release(index, jobs, now);
        }
        if !asked.cancelled.is_empty() || !asked.backed_off.is_empty() {
            let overtaken = jobs.extract_if(.., |job| {
                asked.cancelled.contains(&job.id)
                    || asked.backed_off.iter().any(|back_off| back_off.holds(job))
            });
            self.release(index, overtaken.collect(), now);
        }
        if self.rules.in_process
            && let Some(solo) = jobs.iter().position(|job| job.is_solo())
        {
            // Rescue blames a job only if its worker held no other, so all the rest must go.
            let solo = jobs.remove(solo);
            self.release(index, jobs, now);
            self.release_where(now, |_| true);
            self.solo = Some(Solo::new(claim.source));
            return self.queues[index].line_up(vec![solo], now);
        }
        self.gather(index, &mut jobs, claimed.answer.full, now);
        let queue = &mut self.queues[index];
        queue.line_up(jobs, now);
        if matches!(claimed.answer.held, Some(Hold::Paused | Hold::BackOff)) {
            self.release_from(index, now, |_| true);
        } else if claimed.limited || asked.outdated {
            let queue = &self.queues[index];
            let keep = self.room(queue).min(self.groups[queue.group].room());
            self.release_ahead(index, keep, now);
        }
    }

    /// Notes a failed claim. If it may have committed, its lease stays listed.
    pub fn claim_failed(&mut self, claim: &Claim, may_have_committed: bool, now: Instant) {
        self.queues[claim.queue_index].asked = None;
        let source = self.source(claim.source);
        source.calls_under_way -= 1;
        source.leases.remove(&claim.lease);
        (source.lost_claims).extend(may_have_committed.then_some(claim.lease));
        self.tell(claim.queue_index, now, Event::ClaimFailed);
    }

    /// Takes in what a look said of each of its queues.
    pub fn looked(&mut self, source: SourceId, news: Vec<(usize, Event)>, now: Instant) {
        let source = self.source(source);
        source.calls_under_way -= 1;
        source.is_looking = false;
        for (index, event) in news {
            let queue = &mut self.queues[index];
            queue.is_looked_at = false;
            // A look only guesses at locks, and a claim can tell.
            let seems_locked = matches!(event, Event::Claimed(seen) if seen.more);
            let must_claim = seems_locked && !(1..=MOST_LOOKS_AT_LOCKS).contains(&queue.outrun);
            self.tell(index, now, if must_claim { Event::Sighted } else { event });
        }
    }

    /// Whether a claim that failed has a slot to be tried again for.
    pub fn retries_a_claim(&self, source: SourceId) -> bool {
        self.queues.iter().any(|queue| {
            let has_room = self.room(queue) > 0 && self.groups[queue.group].room() > 0;
            queue.source == source && queue.sleeper.has_failed() && has_room
        })
    }

    /// Has later claims of this claim's queue bring their jobs' steps.
    pub fn expect_steps(&mut self, claim: &Claim) {
        self.queues[claim.queue_index].uses_steps = true;
    }

    pub(super) fn release_where(&mut self, now: Instant, is: impl Fn(&Job) -> bool) {
        for index in self.watched.clone() {
            self.release_from(index, now, &is);
        }
    }

    /// Stops the running jobs that match, and releases the unstarted ones.
    fn stop_where(
        &mut self,
        reason: Stop,
        by: Option<Instant>,
        now: Instant,
        is: impl Fn(&Job) -> bool,
    ) {
        let running = self.seats.iter().flatten().filter(|job| is(job));
        (self.stops).extend(running.map(|job| (job.clone(), reason, by)));
        self.release_where(now, is);
    }

    /// News travels on other connections than a claim, and can overtake its answer.
    fn overtake_claims(&mut self, source: SourceId, note: impl Fn(&mut Asked)) {
        for &index in &self.watched {
            let queue = &mut self.queues[index];
            if queue.source == source {
                queue.asked.iter_mut().for_each(&note);
            }
        }
    }

    pub fn cancel(&mut self, source: SourceId, mut ids: Vec<i64>, now: Instant) {
        ids.sort_unstable();
        self.overtake_claims(source, |asked| asked.cancelled.extend(&ids));
        self.stop_where(Stop::Cancel, None, now, |job| {
            job.claim.source == source && ids.binary_search(&job.id).is_ok()
        });
    }

    /// Stops the jobs of leases that a heartbeat, sent at `sent`, found empty.
    pub fn lose(&mut self, source: SourceId, mut leases: Vec<i64>, sent: Instant, now: Instant) {
        // A claim that had not returned by then may not have committed either.
        let held = &self.source(source).leases;
        leases.retain(|lease| {
            let returned = held.get(lease).and_then(|lease| lease.returned);
            returned.is_some_and(|returned| returned < sent)
        });
        if !leases.is_empty() {
            let by = Some(now + self.rules.stop_grace);
            self.stop_where(Stop::LeaseLost, by, now, |job| {
                job.claim.source == source
                    && leases.contains(&job.claim.lease)
                    && !job.completes_itself.load(SeqCst)
            });
        }
    }

    /// Gives up every job of a source, since another worker may run it soon after `by`.
    pub fn fence(&mut self, source: SourceId, by: Instant, now: Instant) {
        self.source(source).may_work_until = None;
        self.source(source).fences += 1;
        self.overtake_claims(source, |asked| asked.void = true);
        let by = Some(by.min(now + self.rules.stop_grace));
        self.stop_where(Stop::LeaseLost, by, now, |job| job.claim.source == source);
    }

    pub fn stop_all(&mut self, reason: Stop, by: Instant, now: Instant) {
        self.stop_where(reason, Some(by), now, |_| true);
    }

    pub fn stop_source(&mut self, source: SourceId, reason: Stop, by: Instant, now: Instant) {
        self.stop_where(reason, Some(by), now, |job| job.claim.source == source);
    }

    /// Gives back the jobs in hand whose key or queue is told to back off.
    pub fn back_off(&mut self, source: SourceId, back_off: BackOff, now: Instant) {
        for index in self.named(source, &back_off.queue) {
            // A claim that is under way may have been served before the database knew.
            if let Some(asked) = &mut self.queues[index].asked {
                asked.backed_off.push(back_off.clone());
            }
            self.release_from(index, now, |job| back_off.holds(job));
        }
        self.back_offs.push((source, back_off));
    }
}
