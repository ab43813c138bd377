//! Drives the state machine by hand, for tests that tell a single story.

use super::super::*;
use super::{job, ms};

pub struct Story {
    pub state: State,
    pub now: Time,
    pub shares_clock: bool,
    pub announces_starts: bool,
}

impl Story {
    pub fn new(policy: Policy) -> Self {
        let mut state = State::default();
        let pool = state.add_pool(policy);
        state.handle(Time::ZERO, Event::Gate { pool, open: true });
        let now = Time::ZERO;
        Self {
            state,
            now,
            shares_clock: false,
            announces_starts: false,
        }
    }

    pub fn commands(&mut self) -> Vec<Command> {
        let is_news =
            |it: &Command| !matches!(it, Command::Slots { .. } | Command::ReportDeath { .. });
        self.state.commands.drain(..).filter(is_news).collect()
    }

    pub fn tell(&mut self, event: Event) -> Vec<Command> {
        self.state.handle(self.now, event);
        self.commands()
    }

    /// Sleeps as the loop would, until there is something to do.
    pub fn next(&mut self) -> Vec<Command> {
        loop {
            self.now = self.now.max(self.state.next_turn().expect("a next turn"));
            self.state.turn(self.now);
            let commands = self.commands();
            if !commands.is_empty() {
                return commands;
            }
        }
    }

    pub fn launch(&mut self) -> ChildId {
        match self.next()[..] {
            [Command::Launch { child, .. }] => child,
            ref other => panic!("no launch but {other:?}"),
        }
    }

    pub fn hello(&mut self, child: ChildId) -> Vec<Command> {
        let concurrency = self.state.pools[0].policy.jobs_per_child;
        self.tell(Event::Hello {
            child,
            concurrency,
            ahead: true,
            shares_clock: self.shares_clock,
            announces_starts: self.announces_starts,
        })
    }

    pub fn serving(&mut self) -> ChildId {
        let child = self.launch();
        self.hello(child);
        child
    }

    pub fn give(&mut self, job: Job) -> Vec<Command> {
        self.tell(Event::Job { pool: 0, job })
    }

    pub fn answer(&mut self, child: ChildId, job: JobId, answer: Answer) -> Vec<Command> {
        self.tell(Event::Answer { child, job, answer })
    }

    pub fn exit(&mut self, child: ChildId) -> Vec<Command> {
        let blame = Blame::Jobs;
        self.tell(Event::Exited { child, blame })
    }

    pub fn slots(&self) -> usize {
        self.state.pools[0].slots
    }

    pub fn warm_up(&mut self, child: ChildId) {
        for _ in 0..16 {
            self.give(job(0));
            self.answer(child, 0, Answer::Done);
        }
    }
}

pub fn finish(job: JobId, verdict: Verdict) -> Command {
    Command::Finish { job, verdict }
}

pub fn timed(id: JobId) -> Job {
    Job {
        timeout: Some(ms(1_000)),
        ..job(id)
    }
}
