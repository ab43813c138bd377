//! One command in several databases at once.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pgrondo::Database;
use pgrondo::many::Installations;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::reach::{Call, Reach};
use super::report::{self, Ended};
use super::scope::{self, Question};
use crate::globals::Globals;
use crate::progress::Progress;
use crate::{confirm, output, words};

/// The databases may share a server, and its connections. So they start in turns, but one that is
/// slow gives its turn up and goes on beside the others.
const AT_ONCE: usize = 16;
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub async fn run(
    call: &Call<'_>,
    globals: &Globals,
    command: &impl AsyncFn(&Globals) -> Result<()>,
) -> Result<()> {
    let (patience, turns) = (globals.patience(), Semaphore::new(AT_ONCE));
    let (asks, mut questions) = mpsc::unbounded_channel();
    let installations = Installations::default();
    let in_one = async |database: &Database| -> Result<()> {
        let claim = installations.claim(database.name(), database.client());
        within(patience, async { anyhow::Ok(claim.await?) }).await?;
        database.client().pool().discard_idle();
        let mut globals = globals.clone();
        globals.named = vec![database.clone()];
        match call.reach() {
            Reach::Read => within(patience, command(&globals)).await,
            _ => command(&globals).await,
        }
    };
    let start = async |index: usize| {
        let database = &globals.named[index];
        let span = tracing::info_span!("in", database = database.name());
        let work = scope::run_in(database.name(), Some(asks.clone()), in_one(database));
        let (outcome, transcript) = in_turn(&turns, work.instrument(span)).await;
        (index, Ended::new(database.name(), outcome, transcript))
    };
    let mut running: FuturesUnordered<_> = (0..globals.named.len()).map(&start).collect();
    let mut ended: Vec<Option<Ended>> = globals.named.iter().map(|_| None).collect();

    // Results and questions wait for each other until a little after a silent database is given up.
    let longest_wait = patience + LONGEST_TURN;
    let (mut overdue, mut is_overdue) = (pin!(sleep(longest_wait)), false);
    let (mut asked, progress) = (Vec::new(), Progress::spinner());
    while !running.is_empty() {
        progress.set_message(format!("waiting for {}", awaited(globals, &ended, &asked)));
        tokio::select! {
            Some((index, end)) = running.next() => ended[index] = Some(end),
            Some(question) = questions.recv() => asked.push(question),
            () = &mut overdue, if !is_overdue && call.reach() == Reach::Finish => {
                is_overdue = true;
                let awaited = awaited(globals, &ended, &asked);
                progress.suspend(|| output::remark(format_args!("Still waiting for {awaited}.")));
            }
        }
        if is_overdue && !globals.json && !running.is_empty() {
            // The changes go on even if nobody reads of them.
            let _ = progress.suspend(|| report::print_new(ended.iter_mut().flatten()));
        }
        if !asked.is_empty() && (is_overdue || asked.len() == running.len()) {
            let asked = std::mem::take(&mut asked);
            progress.suspend(|| ask(asked, ended.iter().flatten()));
            overdue.as_mut().reset(Instant::now() + longest_wait);
            is_overdue = false;
        }
    }
    drop(progress);
    let ended = ended.into_iter().flatten().collect();
    report::conclude(ended, call.sum(), globals.json)
}

async fn within(patience: Duration, work: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(patience, work).await.unwrap_or_else(|_| {
        Err(anyhow!(
            "there was no answer within {}\nhint: --patience waits longer",
            words::roughly(patience)
        ))
    })
}

async fn in_turn<T>(turns: &Semaphore, work: impl Future<Output = T>) -> T {
    let (turn, mut work) = (turns.acquire().await, Box::pin(work));
    if let Ok(outcome) = timeout(LONGEST_TURN, &mut work).await {
        return outcome;
    }
    drop(turn);
    work.await
}

/// The names of those that have neither ended nor asked.
fn awaited(globals: &Globals, ended: &[Option<Ended>], asked: &[Question]) -> String {
    let running = (globals.named.iter().zip(ended)).filter(|(_, end)| end.is_none());
    let names = running.map(|(database, _)| database.name());
    let silent = names.filter(|name| !asked.iter().any(|question| question.database == *name));
    silent.collect::<Vec<_>>().join(", ")
}

/// One question for them all, which also names those that the change will not reach.
fn ask<'a>(mut questions: Vec<Question>, ended: impl Iterator<Item = &'a Ended>) {
    for end in ended {
        if let Err(error) = &end.outcome {
            let why = format!("{error:#}");
            let why = why.lines().next().unwrap_or_default();
            output::remark(format_args!("{} is left out: {why}", end.database));
        }
    }
    questions.sort_by(|a, b| a.database.cmp(&b.database));
    let describe = |it: &Question| {
        let change = output::escape(&it.change);
        format!("In {} this will {change}.\n", it.database)
    };
    let text: String = questions.iter().map(describe).collect();
    let agreed = confirm::prompt(&text).unwrap_or(false);
    for question in questions {
        let _ = question.answer.send(agreed);
    }
}
