//! Statements whose answers the proxy is to lose.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::wait::wait_until;

/// Lies in wait for one statement. See [`Proxy::drop_answer_to`](crate::Proxy::drop_answer_to).
#[derive(Clone)]
pub struct Trap {
    text: String,
    pub(crate) afterwards: Afterwards,
    sprung: Arc<AtomicBool>,
}

/// What becomes of a connection once its answer was thrown away.
#[derive(Clone, Copy)]
pub(crate) enum Afterwards {
    Close,
    Mute,
}

impl Trap {
    /// Waits until the server has answered the statement, and the answer was thrown away.
    pub async fn sprung(&self) {
        let what = format!("an answer to a statement with {:?}", self.text);
        wait_until(&what, async || self.sprung.load(Ordering::SeqCst)).await;
    }

    pub(crate) fn spring(&self) {
        self.sprung.store(true, Ordering::SeqCst);
    }
}

/// The traps that no statement has met yet, shared by a proxy and its links.
#[derive(Clone, Default)]
pub(crate) struct Traps(Arc<Mutex<Vec<Trap>>>);

impl Traps {
    pub(crate) fn set(&self, text: &str, afterwards: Afterwards) -> Trap {
        let trap = Trap {
            text: text.to_owned(),
            afterwards,
            sprung: Arc::default(),
        };
        self.0.lock().unwrap().push(trap.clone());
        trap
    }

    pub(crate) fn take_for(&self, statements: &[String]) -> Option<Trap> {
        let mut traps = self.0.lock().unwrap();
        let is_run = |trap: &Trap| statements.iter().any(|text| text.contains(&trap.text));
        let index = traps.iter().position(is_run)?;
        Some(traps.remove(index))
    }
}
