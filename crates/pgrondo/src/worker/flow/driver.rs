//! Answers the questions of a handler's steps and waits, one at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, pending, poll};
use tokio::time::{Instant, sleep_until};

use super::line::{Idle, Line, Request, State};
use super::order::{Order, UNPLACED};
use super::question::{Answer, Question, Reply, Waits};
use crate::error::{Error, Result};
use crate::worker::source::LeasedJob;

/// While a step runs, signals and children that are awaited beside it are looked for this often.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An answer is normally taken within two polls of the handler, and never if its future lies unpolled.
const MOST_POLLS_FOR_AN_ANSWER: usize = 8;

/// Of the waits that are over, the least goes first: the one that did in an earlier run, else a
/// signal or a call, else the shortest sleep.
type Rank = (usize, Option<Duration>, u64);

struct Due {
    request: Request,
    /// Steps that were being saved before this number ended before this wait did.
    serial: u64,
}

struct Held {
    request: Request,
    waits: Waits,
    asked_at: Instant,
}

pub struct Driver<'a> {
    line: &'a Line,
    job: &'a LeasedJob,
    order: Order,
    serial: u64,
    /// Steps that are being loaded or saved, each with a serial number.
    calls: FuturesUnordered<BoxFuture<'a, (u64, Request, Result<Reply>)>>,
    loading: usize,
    saving: BTreeSet<u64>,
    /// Steps that have their result, by their place in the stored order.
    ended: BTreeMap<(usize, u64), (Request, Result<Reply>)>,
    unstored: Vec<Request>,
    /// Waits to ask about, and those that were found not to be over.
    due: BTreeMap<Rank, Due>,
    held: Vec<Held>,
    pause: Duration,
    /// The wait that got the last answer, if that was taken back.
    last_withdrawn: Option<u64>,
    /// Not read afresh between a wait's answer and its suspension, which so has its whole delay.
    now: Instant,
}

impl<'a> Driver<'a> {
    pub fn new(line: &'a Line, job: &'a LeasedJob) -> Self {
        Self {
            line,
            job,
            order: Order::default(),
            serial: 0,
            calls: FuturesUnordered::new(),
            loading: 0,
            saving: BTreeSet::new(),
            ended: BTreeMap::new(),
            unstored: Vec::new(),
            due: BTreeMap::new(),
            held: Vec::new(),
            pause: FIRST_PAUSE,
            last_withdrawn: None,
            now: Instant::now(),
        }
    }

    /// It is polled after every poll of the handler, and whatever changes the line wakes both.
    pub async fn run(&mut self) -> Error {
        if let Err(error) = self.order.load(self.job).await {
            return error;
        }
        loop {
            for request in self.line.with(|state| std::mem::take(&mut state.inbox)) {
                self.admit(request);
            }
            while let Poll::Ready(Some((serial, request, reply))) = poll!(self.calls.next()) {
                self.file(serial, request, reply);
            }
            self.held.retain(|held| !held.request.reply.is_closed());
            if self.loading == 0 && self.act().await {
                continue;
            }
            let mut timer = pin!(self.next_look().map(sleep_until));
            if let Some(timer) = timer.as_mut().as_pin_mut()
                && poll!(timer).is_ready()
            {
                self.look_again();
            } else {
                pending!();
            }
            self.now = Instant::now();
        }
    }

    /// Sees to it that a later run has what this one did.
    pub async fn finish(&mut self) {
        while self.calls.next().await.is_some() {}
        let _ = self.order.save(self.job).await;
    }

    fn admit(&mut self, request: Request) {
        self.serial += 1;
        let (serial, job) = (self.serial, self.job);
        match &*request.question {
            Question::LoadStep { .. } => self.loading += 1,
            Question::SaveStep { .. } => drop(self.saving.insert(serial)),
            question => {
                let sleep = match question {
                    Question::Sleep { duration, .. } => Some(*duration),
                    _ => None,
                };
                let rank = (self.order.place_of(|| question.key()), sleep, request.turn);
                self.due.insert(rank, Due { request, serial });
                return;
            }
        }
        self.calls.push(Box::pin(async move {
            let reply = request.question.ask(job).await;
            (serial, request, reply)
        }));
    }

    fn file(&mut self, serial: u64, request: Request, reply: Result<Reply>) {
        if !self.saving.remove(&serial) {
            self.loading -= 1;
        }
        if let Ok(Reply::Ready(Answer { value: None, .. })) = reply {
            self.unstored.push(request);
        } else {
            let place = self.order.place_of(|| request.question.key());
            self.ended.insert((place, serial), (request, reply));
        }
    }

    /// Does the next thing, if there is one.
    async fn act(&mut self) -> bool {
        let step = self.ended.first_key_value().map(|((place, _), _)| *place);
        let wait = self
            .due
            .first_key_value()
            .filter(|((place, sleep, _), due)| {
                let follows_a_step = self.saving.first().is_some_and(|save| *save < due.serial);
                *place != UNPLACED || sleep.is_none() || !follows_a_step
            });
        match (step, wait.map(|((place, ..), _)| *place)) {
            (Some(step), wait) if wait.is_none_or(|wait| step <= wait) => {
                let ((place, _), (request, reply)) = self.ended.pop_first().expect("it is there");
                self.deliver(request, reply, place).await;
            }
            (_, Some(place)) => {
                let (_, due) = self.due.pop_first().expect("it is there");
                self.ask(due.request, place).await;
            }
            // Last, since any of the above may have won a `select!` that these are part of.
            _ if !self.unstored.is_empty() => self.start_steps().await,
            _ if self.is_idle() => self.offer_to_park().await,
            _ => return false,
        }
        true
    }

    async fn ask(&mut self, request: Request, place: usize) {
        if request.reply.is_closed() {
            return;
        }
        let reply = match self.order.save(self.job).await {
            Ok(()) => request.question.ask(self.job).await,
            Err(error) => Err(error),
        };
        self.now = Instant::now();
        match reply {
            Ok(Reply::Waiting(waits)) => self.held.push(Held {
                request,
                waits,
                asked_at: self.now,
            }),
            reply => self.deliver(request, reply, place).await,
        }
    }

    /// Hands out one answer, and lets the handler act on it.
    async fn deliver(&mut self, request: Request, reply: Result<Reply>, place: usize) {
        let is_new = place == UNPLACED && reply.is_ok();
        let has_waits = request.question.is_wait() || !self.due.is_empty() || !self.held.is_empty();
        let has_company = self.line.with(|state| {
            (state.unread, state.has_dropped) = (Some(request.turn), false);
            state.open > 1 + request.enclosing.len()
        });
        if request.reply.send(reply).is_err() {
            return;
        }
        if is_new {
            self.order.note_end(request.turn);
        }
        if is_new && has_company {
            self.order.push(request.question.key());
        }
        let is_stored = is_new && has_company && has_waits;
        if is_stored {
            self.order.mark_urgent();
        }
        // A deadline that is pinned outside a loop is not polled between two rounds. If it kept its
        // answer, it would win the next round even where an earlier run had it lose. A lone
        // wait keeps its second answer in a row, since one on another thread may never be in time.
        let is_again = self.last_withdrawn.take() == Some(request.turn);
        let may_withdraw = request.question.is_wait() && (has_company || !is_again);
        for _ in 0..MOST_POLLS_FOR_AN_ANSWER {
            self.line.driver.wake();
            pending!();
            let came_first = |rival: &Request| self.order.place_of(|| rival.question.key()) < place;
            let is_decided = |state: &mut State| {
                state.unread.is_none() || may_withdraw && state.inbox.iter().any(came_first)
            };
            if self.line.with(is_decided) {
                break;
            }
        }
        self.now = Instant::now();
        let withdraw = |state: &mut State| {
            state
                .unread
                .take()
                .is_some_and(|turn| state.withdrawn.insert(turn))
        };
        if may_withdraw && self.line.with(withdraw) {
            self.last_withdrawn = Some(request.turn);
            if is_stored {
                self.order.pop();
            }
        } else if is_new && !is_stored && self.line.with(|state| state.has_dropped) {
            if !has_company {
                self.order.push(request.question.key());
            }
            self.order.mark_urgent();
        }
    }

    /// All at once, so that the quick ones share a commit.
    async fn start_steps(&mut self) {
        let saved = self.order.save_winners(self.job).await;
        self.line.with(|state| {
            for request in self.unstored.drain(..) {
                let reply = saved.clone().map(|()| Reply::Ready(Answer::default()));
                if request.reply.send(reply).is_ok() {
                    state.running.insert(request.turn);
                }
            }
        });
    }

    /// Whether only waits are under way, and the steps that they are in.
    fn is_idle(&self) -> bool {
        if self.held.is_empty() || !self.due.is_empty() || !self.calls.is_empty() {
            return false;
        }
        let enclosing = self.held.iter().flat_map(|held| &held.request.enclosing);
        let enclosing: HashSet<_> = enclosing.copied().collect();
        (self.line).with(|state| state.inbox.is_empty() && state.running.is_subset(&enclosing))
    }

    /// The job is parked only if a wait takes this up, since the handler may have left them behind.
    async fn offer_to_park(&mut self) {
        // If this fails, the lease is lost and the outcome counts for nothing.
        let _ = self.order.save(self.job).await;
        self.held.retain(|held| !held.request.reply.is_closed());
        if !self.is_idle() {
            return;
        }
        let mut waits = Waits::default();
        for held in &mut self.held {
            let passed = self.now - held.asked_at;
            held.waits.delay = held.waits.delay.map(|delay| delay.saturating_sub(passed));
            waits.add(&held.waits);
        }
        let turns = self.held.iter().map(|held| held.request.turn).collect();
        self.line
            .with(|state| state.idle = Some(Idle { turns, waits }));
        for held in self.held.drain(..) {
            drop(held.request.reply.send(Ok(Reply::Waiting(held.waits))));
        }
    }

    fn next_look(&self) -> Option<Instant> {
        let last_asked = self.held.iter().map(|held| held.asked_at).max()?;
        // Many waits are looked at less often, or they would leave the connections to nothing else.
        let pause = self.pause.max(FIRST_PAUSE / 4 * self.held.len() as u32);
        let polls = self.held.iter().any(|held| !held.waits.is_sleep());
        let ends = self.held.iter().filter_map(Held::ends_at);
        ends.chain(polls.then(|| last_asked + pause)).min()
    }

    /// Signals and calls are asked about before a sleep that is over, as they may have come first.
    fn look_again(&mut self) {
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        let now = Instant::now();
        let may_be_over =
            |held: &mut Held| !held.waits.is_sleep() || held.ends_at().is_some_and(|at| at <= now);
        let again: Vec<_> = self.held.extract_if(.., may_be_over).collect();
        again.into_iter().for_each(|held| self.admit(held.request));
    }
}

impl Held {
    fn ends_at(&self) -> Option<Instant> {
        self.asked_at.checked_add(self.waits.delay?)
    }
}
