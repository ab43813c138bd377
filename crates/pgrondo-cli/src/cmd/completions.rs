use anyhow::Result;
use clap::CommandFactory;

use crate::{Cli, output};

/// Print the script that completes pgrondo's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo completions bash > ~/.local/share/bash-completion/completions/pgrondo
  pgrondo completions zsh > ~/.zfunc/_pgrondo
  pgrondo completions fish > ~/.config/fish/completions/pgrondo.fish")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<()> {
    // The generator panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "pgrondo", &mut script);
    output::line(String::from_utf8(script)?.trim_end())
}
