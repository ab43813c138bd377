//! The commands, one to a file. Each has its `Args` and a `run`.

mod dev;
mod migrate;
mod serve;

use anyhow::Result;

use crate::globals::Globals;

#[derive(clap::Subcommand)]
pub enum Command {
    Dev(dev::Args),
    Migrate(migrate::Args),
    Serve(serve::Args),
}

impl Command {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        match self {
            Self::Dev(args) => dev::run(args, globals).await,
            Self::Migrate(args) => migrate::run(args, globals).await,
            Self::Serve(args) => serve::run(args, globals).await,
        }
    }
}
