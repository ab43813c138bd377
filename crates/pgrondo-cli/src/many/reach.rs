//! What each command does when there are several databases.

use clap::ArgMatches;
use pgrondo::JobName;
use pgrondo::many::Sum;

use crate::id::Id;

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// It needs no database, or finds its own.
    Own,
    /// It is handed them all.
    Whole,
    /// It needs one to be named.
    One,
    /// It runs in each, and one that takes too long is given up on.
    Read,
    /// It runs in each to its end, since a change that is given up on has no known result.
    Finish,
}

/// The command as clap matched it.
pub struct Call<'a> {
    path: Vec<&'a str>,
    args: &'a ArgMatches,
}

impl<'a> Call<'a> {
    pub fn new(mut args: &'a ArgMatches) -> Self {
        let mut path = Vec::new();
        while let Some((name, inner)) = args.subcommand() {
            path.push(name);
            args = inner;
        }
        Self { path, args }
    }

    /// A command that is not listed here runs in one database only.
    pub fn reach(&self) -> Reach {
        match self.path[..] {
            ["dev" | "run" | "citus" | "completions", ..] => Reach::Own,
            ["migrate"] if self.has("sql") => Reach::Own,
            ["serve"] => Reach::Whole,
            // The same unique key in another database belongs to another job.
            ["jobs", "cancel"] if self.has("kind") && self.has("unique_key") => Reach::One,
            ["jobs", "list"] if self.has("all") => Reach::Finish,
            [_, "list"]
            | ["workers", _]
            | ["queues", "keys"]
            | ["cron", "next"]
            | ["config", "get"]
            | ["upkeep", "status"] => Reach::Read,
            ["migrate" | "doctor" | "grant"]
            | ["jobs", "cancel" | "retry" | "move" | "erase"]
            | ["cron", "add" | "pause" | "resume" | "remove"]
            | [
                "queues" | "rate-limits" | "subscriptions" | "dead" | "config" | "upkeep",
                _,
            ] => Reach::Finish,
            _ => Reach::One,
        }
    }

    pub fn sum(&self) -> Option<&'static Sum> {
        Some(match self.path[..] {
            ["queues", "list"] if self.has("totals") => &Sum::TALLY,
            ["queues", "list"] => &Sum::QUEUES,
            ["kinds", "list"] => &Sum::KINDS,
            ["dead", "list"] => &Sum::DEAD_CAUSES,
            ["dead", _] | ["jobs", "cancel" | "retry" | "move" | "erase"] => &Sum::CHANGES,
            ["doctor"] => &Sum::FINDINGS,
            _ => return None,
        })
    }

    fn has(&self, arg: &str) -> bool {
        self.args.value_source(arg) == Some(clap::parser::ValueSource::CommandLine)
    }

    /// Every id in the call, and whether it is in the list of jobs that are to be changed.
    pub fn ids(&self) -> Vec<(&'a JobName, bool)> {
        let args = self.args;
        let of = |arg: &'a clap::Id| {
            let ids = args.try_get_many::<Id>(arg.as_str()).ok().flatten();
            (ids.into_iter().flatten()).map(move |id| (&id.0, arg.as_str() == "ids"))
        };
        args.ids().flat_map(of).collect()
    }
}
