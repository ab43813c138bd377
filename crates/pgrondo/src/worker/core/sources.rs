//! Sources come and go, and share the queues' slots without holding each other up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::{Handle, SourceId};
use super::queue::{Place, QueueState, Share};
use super::sleeper::Event;
use super::source::SourceState;
use super::state::Core;

/// The bounds on how long slots are kept for a claim that has no answer yet.
const SHORTEST_KEEPING: Duration = Duration::from_millis(50);
const LONGEST_KEEPING: Duration = Duration::from_millis(250);

impl<H: Handle> Core<H> {
    pub(super) fn present_sources(&self) -> impl Iterator<Item = &SourceState> {
        self.present.iter().map(|id| &self.sources[id.0])
    }

    /// Adds a source that serves every queue, once a heartbeat lets it work.
    pub fn add_source(
        &mut self,
        name: Option<Arc<str>>,
        most_claims: usize,
        now: Instant,
    ) -> SourceId {
        let id = SourceId(self.sources.len());
        self.sources.push(SourceState {
            name,
            most_claims: Some(most_claims),
            ..SourceState::default()
        });
        self.present.push(id);
        let mut wanted = Vec::from_iter(self.wanted.clone());
        wanted.sort_unstable_by_key(|(_, (nth, _))| *nth);
        for ((group, name), (_, share)) in wanted {
            self.add_queue((id, group.as_deref(), &name), share, now);
        }
        id
    }

    /// Has a source start no more jobs, and lets its running ones end.
    pub fn drain_source(&mut self, source: SourceId, now: Instant) {
        self.source(source).draining = true;
        if !self.draining {
            self.drop_where(now, |queue| queue.source == source);
        }
    }

    /// Forgets a drained source whose tasks have ended, with whatever they left unfinished.
    pub fn remove_source(&mut self, source: SourceId, now: Instant) {
        self.present.retain(|other| *other != source);
        let state = self.source(source);
        *state = SourceState {
            is_gone: true,
            draining: true,
            // A handler that blocks its thread may end later.
            running: state.running,
            ..SourceState::default()
        };
        for index in 0..self.queues.len() {
            let queue = &mut self.queues[index];
            if queue.source == source {
                (queue.asked, queue.is_looked_at) = (None, false);
                self.tell(index, now, Event::Dropped);
            }
        }
    }

    /// Serves a queue in every source, later ones too, or changes how. Returns whether it is new.
    pub fn serve(&mut self, group: Option<&str>, name: &str, share: Share, now: Instant) -> bool {
        let (key, nth) = ((group.map(Arc::from), name.into()), self.next_wanted);
        self.next_wanted += 1;
        let wanted = self.wanted.entry(key).or_insert((nth, share));
        wanted.1 = share;
        let is_new = wanted.0 == nth;
        for source in self.present.clone() {
            if !self.source(source).draining {
                self.add_queue((source, group, name), share, now);
            }
        }
        is_new
    }

    pub fn has_had_queues(&self) -> bool {
        self.next_wanted > 0
    }

    /// The names of the queues that every source serves.
    pub fn wanted_queues(&self) -> impl Iterator<Item = &str> {
        self.wanted.keys().map(|(_, name)| &**name)
    }

    /// Whether every source that can work found a queue paused, and there is one.
    pub fn is_paused_everywhere(&self, name: &str, now: Instant) -> bool {
        let is_paused = |id: &SourceId| self.is_paused(*id, name);
        let is_away = |id: &SourceId| !self.may_work(*id, now);
        self.present.iter().all(|id| is_away(id) || is_paused(id))
            && self.present.iter().any(is_paused)
    }

    /// The earliest time until which a source's jobs may work. `None` if no source has a lease, or
    /// if one that has lost its lease still has jobs running.
    pub fn all_may_work_until(&self) -> Option<Instant> {
        let matters = |source: &&SourceState| source.may_work_until.is_some() || source.running > 0;
        let times = self.present_sources().filter(matters);
        times.map(|source| source.may_work_until).min().flatten()
    }

    /// Sets aside those of several sources that cannot claim for now, and takes back the others.
    pub(super) fn set_aside_sources(&mut self, now: Instant) {
        for nth in 0..self.present.len() {
            let id = self.present[nth];
            let can_claim = self.may_work(id, now) && !self.sources[id.0].schema_is_wrong;
            let is_set_aside = self.present.len() > 1 && !can_claim;
            if std::mem::replace(&mut self.source(id).is_set_aside, is_set_aside) != is_set_aside {
                for index in 0..self.queues.len() {
                    if self.queues[index].source == id {
                        self.watch(index);
                    }
                }
            }
        }
    }

    /// A database that has stalled must not keep idle the slots that its claim was to fill. But one
    /// that is always slow must keep them, or a backlog elsewhere would take them every time.
    pub(super) fn slots_kept_until(&self, source: SourceId, now: Instant) -> Option<Instant> {
        (self.present.len() > 1).then(|| {
            let usual = self.sources[source.0].round_trip.shortest();
            let keeping = (usual * 4).clamp(SHORTEST_KEEPING, LONGEST_KEEPING);
            now + keeping.max(usual * 3 / 2)
        })
    }

    /// If the claim's jobs come after all, they get the next slots that are free, or go back.
    pub(super) fn take_back_late_slots(&mut self, index: usize, now: Instant) {
        if let Some(asked) = &mut self.queues[index].asked
            && asked.kept_until.take_if(|until| *until <= now).is_some()
        {
            asked.jobs = 0;
        }
    }

    /// The same queue in the other databases, if they share a limit that is not their group's.
    fn namesakes<'a>(
        &'a self,
        queue: &'a QueueState<H>,
    ) -> impl Iterator<Item = &'a QueueState<H>> {
        let has_any = queue.has_own_limit() && self.present.len() > 1;
        let entries = has_any.then(|| &self.by_name[&queue.name]);
        (entries
            .into_iter()
            .flatten()
            .map(|&index| &self.queues[index]))
        .filter(|other| other.own_group == queue.own_group && other.source != queue.source)
    }

    /// The part of a queue's room for which no job is in hand or on its way.
    pub(super) fn unclaimed_room(&self, queue: &QueueState<H>) -> usize {
        let elsewhere: usize = self.namesakes(queue).map(QueueState::coming).sum();
        (self.room(queue)).saturating_sub(queue.lined_up() + elsewhere)
    }

    /// Whether a namesake that has had less waits for room under their limit. It would never get
    /// any from a queue that always has jobs ahead.
    pub(super) fn owes_a_turn(&self, queue: &QueueState<H>, now: Instant) -> bool {
        self.namesakes(queue).any(|other| {
            matches!(other.place, Place::Waiting(_) | Place::Busy)
                && other.coming() == 0
                && other.sleeper.wants_claim(now - self.origin)
                && other.usage < queue.usage
                && self.may_claim(other.source, now)
        })
    }
}
