//! The named database that a command is running in. When it runs in several at once, what it prints
//! and asks comes here and not to the terminal, so that the commands need not know of each other.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

tokio::task_local! {
    static SCOPE: Rc<Scope>;
}

struct Scope {
    name: String,
    /// `None` if it is the only one.
    questions: Option<mpsc::UnboundedSender<Question>>,
    transcript: RefCell<Transcript>,
}

#[derive(Default)]
pub struct Transcript {
    pub printed: Vec<Printed>,
    /// What it would have printed as JSON, for the totals.
    pub facts: Option<Box<RawValue>>,
}

pub enum Printed {
    Line(String),
    Table {
        headings: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    Remark(String),
}

pub struct Question {
    pub database: String,
    /// Completes "This will ...".
    pub change: String,
    pub answer: oneshot::Sender<bool>,
}

pub async fn run_in<T>(
    name: &str,
    questions: Option<mpsc::UnboundedSender<Question>>,
    command: impl Future<Output = T>,
) -> (T, Transcript) {
    let scope = Rc::new(Scope {
        name: name.to_owned(),
        questions,
        transcript: RefCell::default(),
    });
    let outcome = SCOPE.scope(scope.clone(), command).await;
    (outcome, scope.transcript.take())
}

pub fn name() -> Option<String> {
    SCOPE.try_with(|scope| scope.name.clone()).ok()
}

fn one_of_several() -> Option<Rc<Scope>> {
    let scope = SCOPE.try_with(Rc::clone).ok();
    scope.filter(|scope| scope.questions.is_some())
}

pub fn is_one_of_several() -> bool {
    one_of_several().is_some()
}

/// False, with nothing written, if the command has the terminal to itself.
pub fn record(write: impl FnOnce(&mut Transcript)) -> bool {
    let written = one_of_several().map(|scope| write(&mut scope.transcript.borrow_mut()));
    written.is_some()
}

/// `None` if the command has the terminal to itself.
pub async fn ask(change: &str) -> Option<bool> {
    let (scope, (answer, answered)) = (one_of_several()?, oneshot::channel());
    let _ = scope.questions.as_ref()?.send(Question {
        database: scope.name.clone(),
        change: change.to_owned(),
        answer,
    });
    Some(answered.await.unwrap_or(false))
}
