//! The commands, one to a file. Each has its `Args` and a `run`.

mod batches;
mod citus;
mod completions;
mod config;
mod cron;
mod dead;
mod dev;
mod doctor;
mod enqueue;
mod explain;
mod grant;
mod held_keys;
mod import;
mod jobs;
mod kinds;
mod migrate;
mod publish;
mod queues;
mod rate_limits;
mod run;
mod serve;
mod subscriptions;
mod upkeep;
mod workers;

use anyhow::Result;

use crate::globals::Globals;

#[derive(clap::Subcommand)]
pub enum Command {
    Dev(dev::Args),
    Migrate(migrate::Args),
    Citus(citus::Args),
    Import(import::Args),
    Run(Box<run::Args>),
    Serve(serve::Args),
    Enqueue(Box<enqueue::Args>),
    Publish(Box<publish::Args>),
    Jobs(Box<jobs::Args>),
    Explain(explain::Args),
    Queues(queues::Args),
    Kinds(kinds::Args),
    RateLimits(rate_limits::Args),
    Cron(cron::Args),
    Subscriptions(subscriptions::Args),
    Dead(Box<dead::Args>),
    Batches(batches::Args),
    Workers(workers::Args),
    Config(config::Args),
    Upkeep(upkeep::Args),
    Doctor(doctor::Args),
    Bench(crate::bench::Args),
    Grant(grant::Args),
    Completions(completions::Args),
}

impl Command {
    /// Whether it runs jobs of its own making, some of which are meant to fail.
    pub fn has_own_workload(&self) -> bool {
        matches!(
            self,
            Self::Bench(_) | Self::Dev(dev::Args { demo: true, .. })
        )
    }

    pub async fn run(self, globals: &Globals) -> Result<()> {
        match self {
            Self::Dev(args) => dev::run(args, globals).await,
            Self::Migrate(args) => migrate::run(args, globals).await,
            Self::Citus(args) => citus::run(args, globals).await,
            Self::Import(args) => import::run(args, globals).await,
            Self::Run(args) => run::run(*args, globals).await,
            Self::Serve(args) => serve::run(args, globals).await,
            Self::Enqueue(args) => enqueue::run(*args, globals).await,
            Self::Publish(args) => publish::run(*args, globals).await,
            Self::Jobs(args) => jobs::run(*args, globals).await,
            Self::Explain(args) => explain::run(args, globals).await,
            Self::Queues(args) => queues::run(args, globals).await,
            Self::Kinds(args) => kinds::run(args, globals).await,
            Self::RateLimits(args) => rate_limits::run(args, globals).await,
            Self::Cron(args) => cron::run(args, globals).await,
            Self::Subscriptions(args) => subscriptions::run(args, globals).await,
            Self::Dead(args) => dead::run(*args, globals).await,
            Self::Batches(args) => batches::run(args, globals).await,
            Self::Workers(args) => workers::run(args, globals).await,
            Self::Config(args) => config::run(args, globals).await,
            Self::Upkeep(args) => upkeep::run(args, globals).await,
            Self::Doctor(args) => doctor::run(args, globals).await,
            Self::Bench(args) => crate::bench::run(args, globals).await,
            Self::Grant(args) => grant::run(args, globals).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}
