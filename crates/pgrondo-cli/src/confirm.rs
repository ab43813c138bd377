//! Asks before a change that is large or cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use tokio::task::block_in_place;

use crate::exit::wrong_call;
use crate::many::scope;
use crate::output;

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Confirm {
    /// `change` completes "This will ...".
    pub async fn ask(&self, change: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(wrong_call(format!(
                "this would {change}, and there is no terminal to ask on\nhint: pass --yes"
            )));
        }
        let agreed = match scope::ask(change).await {
            Some(agreed) => agreed,
            None => prompt(&format!("This will {}. ", output::escape(change)))?,
        };
        if !agreed {
            bail!("nothing was changed");
        }
        Ok(())
    }
}

/// `text` is printed as it is, before the question.
pub fn prompt(text: &str) -> io::Result<bool> {
    write!(io::stderr(), "{text}Go on? [y/N] ")?;
    let mut answer = String::new();
    block_in_place(|| io::stdin().read_line(&mut answer))?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
