//! Runs a command in the databases that it is about. Each command is written for one database, and
//! this runs it in several at once and puts their results together.

mod choice;
mod each;
mod reach;
mod report;
pub mod scope;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};

pub use self::choice::file_names_databases;
use self::reach::{Call, Reach};
use crate::cmd::Command;
use crate::globals::Globals;

pub async fn run(matches: &ArgMatches, mut globals: Globals) -> Result<()> {
    // Running a command uses it up, and its future is large.
    let command = async |globals: &Globals| -> Result<()> {
        Box::pin(Command::from_arg_matches(matches)?.run(globals)).await
    };
    let call = Call::new(matches);
    let (reach, ids) = (call.reach(), call.ids());
    choice::check_sides(&globals)?;
    if reach == Reach::Own {
        return command(&globals).await;
    }
    let has_url_flag = matches.value_source("database_url") == Some(ValueSource::CommandLine);
    let has_named_ids = ids.iter().any(|(id, _)| id.database.is_some());
    globals.named = choice::named(&globals, has_url_flag, has_named_ids).await?;
    if !ids.is_empty() {
        globals.named = choice::of_ids(&ids, &globals)?;
    }
    // The form of the output follows from the call, and not from how many databases the file has.
    let picks = globals.databases.iter().filter(|it| !it.contains('='));
    let names_one = picks.count() == 1 || globals.databases.len() == 1;
    let is_about_one = reach == Reach::One || names_one || !ids.is_empty();
    match &globals.named[..] {
        [only] if is_about_one && reach != Reach::Whole => {
            let (outcome, _) = scope::run_in(only.name(), None, command(&globals)).await;
            outcome.with_context(|| only.name().to_owned())
        }
        [_, ..] if matches!(reach, Reach::Read | Reach::Finish) => {
            each::run(&call, &globals, &command).await
        }
        _ => command(&globals).await,
    }
}
