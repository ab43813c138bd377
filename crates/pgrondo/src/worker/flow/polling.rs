//! Polls a handler and its driver by turns, and says what becomes of a handler that waits.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use super::driver::Driver;
use super::line::Line;
use crate::worker::failure::{Failure, FailureKind};
use crate::worker::source::LeasedJob;

type Handler<'a, T> = Pin<&'a mut (dyn Future<Output = Result<T, Failure>> + Send)>;

struct Closing<'a>(&'a Line);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Runs a handler. One that has no steps or waits never gets a driver.
pub async fn drive<T>(
    line: &Line,
    job: &LeasedJob,
    mut handler: Handler<'_, T>,
) -> Result<T, Failure> {
    line.is_driven.store(true, SeqCst);
    let _closing = Closing(line);
    let ended_plainly = poll_fn(|cx| match handler.as_mut().poll(cx) {
        Poll::Ready(ended) => Poll::Ready(Some(ended)),
        Poll::Pending => {
            line.driver.register(cx.waker());
            match line.is_used.load(SeqCst) {
                true => Poll::Ready(None),
                false => Poll::Pending,
            }
        }
    });
    match ended_plainly.await {
        Some(ended) => ended,
        None => Box::pin(alternate(line, job, handler)).await,
    }
}

async fn alternate<T>(
    line: &Line,
    job: &LeasedJob,
    mut handler: Handler<'_, T>,
) -> Result<T, Failure> {
    let mut driver = Driver::new(line, job);
    let ended = {
        let mut driving = pin!(driver.run());
        let both = poll_fn(|cx| {
            line.driver.register(cx.waker());
            line.with(|state| state.just_suspended = false);
            if let Poll::Ready(ended) = handler.as_mut().poll(cx) {
                return Poll::Ready(Ok(ended));
            }
            match reason_to_drop(line) {
                Some(failure) => Poll::Ready(Err(failure)),
                None => driving.as_mut().poll(cx).map(|error| Err(error.into())),
            }
        });
        both.await?
    };
    let ended = judge(line, ended);
    if let Err(failure) = ended {
        driver.finish().await;
        return Err(failure);
    }
    ended
}

fn reason_to_drop(line: &Line) -> Option<Failure> {
    line.with(|state| {
        state.polls += 1;
        match &state.suspended {
            // A branch of `join!` may begin a step later on. Only what follows from the suspension
            // itself comes in the same poll, and that is acting as if the wait were over.
            Some((_, key)) if state.just_suspended && !state.inbox.is_empty() => {
                Some(ignored(key).into())
            }
            suspended => {
                let mut waits = state.parked.take()?;
                suspended.iter().for_each(|(earlier, _)| waits.add(earlier));
                Some(waits.suspension())
            }
        }
    })
}

fn ignored(key: &str) -> String {
    format!(
        "the handler went on though its wait ({key}) is not over: pass that wait's error on with \
         `?`, and race it in `select!` only against steps and other waits"
    )
}

/// A handler that was given a suspension must return it, in whatever error it has wrapped it.
fn judge<T>(line: &Line, ended: Result<T, Failure>) -> Result<T, Failure> {
    let Some((waits, key)) = line.with(|state| state.suspended.take()) else {
        return ended;
    };
    let suspension = waits.suspension();
    Err(match ended {
        // Another attempt would only repeat what it did by mistake.
        Ok(_) => Failure::fatal(ignored(&key)),
        Err(failure) if failure.kind() == FailureKind::Suspension => suspension,
        Err(failure)
            if failure
                .error()
                .is_some_and(|text| text.contains(&suspension.to_string())) =>
        {
            suspension
        }
        Err(failure) => failure,
    })
}
