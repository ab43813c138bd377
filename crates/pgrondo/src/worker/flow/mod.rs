//! Makes a handler's steps and waits safe under `join!` and `select!`.
//!
//! A handler's steps and waits do not call the database themselves. Each puts a question in its
//! attempt's [`Line`], and a driver that is polled by turns with the handler answers them:
//!
//! - It hands out one answer at a time, so the first to come is the one that wins a `select!`.
//!   Where that could matter it stores the order, and later runs get their answers in that order.
//! - A wait that is not over stays pending for as long as a step runs beside it.
//! - Once nothing is left but waits, the job is parked. A single wait returns the suspension for
//!   the handler to pass on. With several, any that returned would win a `select!` without having
//!   ended, so the handler is dropped instead.

mod counts;
mod driver;
mod line;
mod order;
mod polling;
mod question;

pub(super) use line::{Line, Turn};
pub(super) use polling::drive;
pub(super) use question::Question;
