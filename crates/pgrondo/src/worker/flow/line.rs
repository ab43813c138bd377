//! Where an attempt's steps and waits put their questions, and wait for their answers.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::counts::Counts;
use super::question::{Answer, Question, Reply, Waits};
use crate::error::Result;
use crate::worker::failure::Failure;
use crate::worker::source::{LeasedJob, lock};

/// A handler may wait for a step by blocking its own task, which the driver needs too. After this
/// long with no sign of the driver, questions go straight to the database.
const BLOCKED_AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The steps whose work is being polled, outermost first.
    static ENCLOSING: Vec<u64>;
}

pub struct Request {
    pub turn: u64,
    pub question: Arc<Question>,
    /// The steps that cannot end before this does.
    pub enclosing: Vec<u64>,
    pub reply: oneshot::Sender<Result<Reply>>,
}

/// The driver's word that nothing is under way but these waits.
pub struct Idle {
    pub turns: HashSet<u64>,
    pub waits: Waits,
}

#[derive(Default)]
pub struct State {
    last_turn: u64,
    /// How many steps and waits are under way.
    pub open: usize,
    pub inbox: Vec<Request>,
    /// The steps whose work is being done.
    pub running: HashSet<u64>,
    /// The turn that has yet to take its answer.
    pub unread: Option<u64>,
    /// Waits that did not take their answers in time, and so must ask again.
    pub withdrawn: HashSet<u64>,
    /// A step or a wait was dropped before it ended, as the loser of a `select!` is.
    pub has_dropped: bool,
    /// Any change in the line takes it back.
    pub idle: Option<Idle>,
    /// Several waits have agreed to that word, so the handler is to be dropped.
    pub parked: Option<Waits>,
    /// The waits that have returned a suspension, and the key of the last.
    pub suspended: Option<(Waits, String)>,
    /// That happened in the present poll of the handler.
    pub just_suspended: bool,
    pub polls: u64,
    /// The keys of what has ended in this run, until one has come twice.
    ended: HashSet<String>,
    has_warned: bool,
    /// How many waits for signals this run has begun or skipped, by their counter's name.
    waits: HashMap<String, i32>,
    /// The same for each step under way that has such waits in it.
    waits_in_steps: HashMap<u64, Counts>,
    closed: CancellationToken,
}

impl State {
    fn count_wait(&mut self, counter: &str, nth: i32) {
        let count = self.waits.entry(counter.to_owned()).or_default();
        *count = nth.max(*count);
        for step in ENCLOSING.try_with(Vec::clone).unwrap_or_default() {
            let counts = self.waits_in_steps.entry(step).or_default();
            counts.0.insert(counter.to_owned(), *count);
        }
    }
}

/// It allocates nothing for a job that has no steps or waits.
#[derive(Default)]
pub struct Line {
    pub(super) is_driven: AtomicBool,
    pub(super) is_used: AtomicBool,
    is_in_chunk: AtomicBool,
    pub(super) driver: AtomicWaker,
    state: Mutex<Option<Box<State>>>,
}

impl Line {
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(lock(&self.state).get_or_insert_default())
    }

    /// From now on, questions go straight to the database.
    pub(super) fn close(&self) {
        self.is_driven.store(false, SeqCst);
        if self.is_used.load(SeqCst) {
            self.with(|state| {
                state.inbox.clear();
                state.closed.cancel();
            });
        }
    }

    /// A wait ends its handler, which a chunk's jobs share, so from now on it is refused.
    pub fn join_chunk(&self) {
        self.is_in_chunk.store(true, SeqCst);
    }

    /// The suspension that a wait has returned, if one has.
    pub fn suspension(&self) -> Option<Failure> {
        let state = lock(&self.state);
        Some(state.as_ref()?.suspended.clone()?.0.suspension())
    }

    /// Counts this run's waits for a signal of this name, from 1.
    pub fn next_wait(&self, counter: &str) -> i32 {
        self.with(|state| {
            let nth = state.waits.get(counter).map_or(1, |count| count + 1);
            state.count_wait(counter, nth);
            nth
        })
    }

    /// Begins a step or a wait.
    pub fn turn<'a>(&'a self, job: &'a LeasedJob) -> Turn<'a> {
        self.is_used.store(true, SeqCst);
        let id = self.with(|state| {
            state.open += 1;
            state.last_turn += 1;
            state.last_turn
        });
        Turn {
            line: self,
            job,
            id,
            has_ended: false,
        }
    }
}

/// One step or wait, from its first poll to its end.
pub struct Turn<'a> {
    line: &'a Line,
    job: &'a LeasedJob,
    id: u64,
    has_ended: bool,
}

impl Turn<'_> {
    /// Fails with the suspension, if this is a wait that is not over.
    pub async fn ask(&mut self, question: Question) -> Result<Answer, Failure> {
        if question.is_wait() && self.line.is_in_chunk.load(SeqCst) {
            return Err(
                "a job in a chunk cannot sleep, wait for a signal or call other jobs".into(),
            );
        }
        self.job.check_not_completing().await?;
        if let Question::SaveStep { name, .. } = &question
            && let Some(counts) = (self.line).with(|state| state.waits_in_steps.remove(&self.id))
        {
            counts.save(self.job, name).boxed().await?;
        }
        let question = Arc::new(question);
        let answer = (self.answer(&question).await).map_err(|failure| question.weigh(failure));
        let is_to_run = matches!(
            (&*question, &answer),
            (Question::LoadStep { .. }, Ok(Answer { value: None, .. }))
        );
        self.has_ended = !is_to_run;
        if self.has_ended && answer.is_ok() {
            self.warn_of_repeat(question.key());
            if let Question::LoadStep { name } = &*question {
                for (counter, nth) in Counts::load(self.job, name).boxed().await?.0 {
                    self.line.with(|state| state.count_wait(&counter, nth));
                }
            }
        }
        answer
    }

    /// Does a step's work.
    pub async fn run<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut enclosing = ENCLOSING.try_with(Vec::clone).unwrap_or_default();
        enclosing.push(self.id);
        let result = ENCLOSING.scope(enclosing, work).await;
        self.has_ended = result.is_err();
        result
    }

    async fn answer(&self, question: &Arc<Question>) -> Result<Answer, Failure> {
        loop {
            let Some(reply) = self.ask_driver(question).await else {
                return match question.ask(self.job).boxed().await? {
                    Reply::Ready(answer) => Ok(answer),
                    Reply::Waiting(waits) => Err(self.suspend(waits, question)),
                };
            };
            match reply? {
                Reply::Ready(_) if self.line.with(|state| state.withdrawn.remove(&self.id)) => {
                    continue;
                }
                Reply::Ready(answer) => return Ok(answer),
                Reply::Waiting(_) => {}
            }
            let idle = self.line.with(|state| {
                let idle = state
                    .idle
                    .as_ref()
                    .filter(|idle| idle.turns.contains(&self.id))?;
                let waits = idle.waits.clone();
                let is_alone = idle.turns.len() == 1;
                state.parked = (!is_alone).then(|| waits.clone());
                Some((waits, is_alone, state.closed.clone()))
            });
            if let Some((waits, is_alone, closed)) = idle {
                if !is_alone {
                    // Only a wait in a task of its own outlives the handler, and gets past this.
                    self.line.driver.wake();
                    closed.cancelled().await;
                }
                return Err(self.suspend(waits, question));
            }
        }
    }

    /// `None` if there is no driver: in middleware, in a chunk, or once the handler has ended.
    async fn ask_driver(&self, question: &Arc<Question>) -> Option<Result<Reply>> {
        let (reply, mut answer) = oneshot::channel();
        let polls = self.line.with(|state| {
            self.line.is_driven.load(SeqCst).then(|| {
                state.idle = None;
                state.running.remove(&self.id);
                state.inbox.push(Request {
                    turn: self.id,
                    question: Arc::clone(question),
                    enclosing: ENCLOSING.try_with(Vec::clone).unwrap_or_default(),
                    reply,
                });
                state.polls
            })
        })?;
        self.line.driver.wake();
        let answer = match tokio::time::timeout(BLOCKED_AFTER, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                if self.line.with(|state| state.polls) == polls {
                    self.line.close();
                }
                answer.await
            }
        };
        if question.is_wait() {
            // A wait that is pinned outside a loop may get this in the poll that begins the next
            // round. Its rivals get that poll to ask in, and the driver one to take the reply back.
            skip_a_poll().await;
        }
        (self.line).with(|state| state.unread.take_if(|turn| *turn == self.id));
        answer.ok()
    }

    fn suspend(&self, waits: Waits, question: &Question) -> Failure {
        self.line.with(|state| {
            let (all, key) = state.suspended.get_or_insert_default();
            all.add(&waits);
            *key = question.key();
            state.just_suspended = true;
        });
        waits.suspension()
    }

    fn warn_of_repeat(&self, key: String) {
        let is_first_repeat = self.line.with(|state| {
            let is_repeat = !state.has_warned && !state.ended.insert(key.clone());
            state.has_warned |= is_repeat;
            is_repeat
        });
        if is_first_repeat {
            let (what, name) = key.split_once(' ').unwrap_or_default();
            log!(
                WARN,
                "the name {name:?} is used for more than one {what} of this job, so each gets the \
                 result of the first; give each a name of its own"
            );
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.line.with(|state| {
            state.open -= 1;
            state.waits_in_steps.remove(&self.id);
            state.running.remove(&self.id);
            state.unread.take_if(|turn| *turn == self.id);
            state.has_dropped |= !self.has_ended;
            state.idle = None;
        });
        self.line.driver.wake();
    }
}

/// Unlike tokio's `yield_now`, this is ready at the task's very next poll, inside any combinator.
async fn skip_a_poll() {
    let mut has_skipped = false;
    let skip = poll_fn(|cx| {
        if std::mem::replace(&mut has_skipped, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    });
    skip.await;
}
