//! Asks before a change that is large or cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use tokio::task::block_in_place;

use crate::exit::wrong_call;
use crate::output;

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Confirm {
    /// `change` completes "This will ...".
    pub fn ask(&self, change: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(wrong_call(format!(
                "this would {change}, and there is no terminal to ask on\nhint: pass --yes"
            )));
        }
        write!(
            io::stderr(),
            "This will {}. Go on? [y/N] ",
            output::escape(change)
        )?;
        let mut answer = String::new();
        block_in_place(|| io::stdin().read_line(&mut answer))?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed");
        }
        Ok(())
    }
}
