//! `redlock-proxy generate`: the man pages and shell completions, made from the flags.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::flags::Cli;

pub fn main(folder: &Path) -> Result<ExitCode> {
    write_all(folder).with_context(|| format!("cannot write into {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_all(folder: &Path) -> io::Result<()> {
    let (pages, completions) = (folder.join("man"), folder.join("completions"));
    fs::create_dir_all(&pages)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(Cli::command(), &pages)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        let name = env!("CARGO_PKG_NAME");
        let file = clap_complete::generate_to(shell, &mut Cli::command(), name, &completions)?;
        if shell == Shell::Bash {
            // clap_complete spells the hyphen in two ways, and so completes no subcommand's flags.
            let script = fs::read_to_string(&file)?;
            fs::write(
                &file,
                script.replace("redlock__subcmd__proxy", "redlock__proxy"),
            )?;
        }
    }
    Ok(())
}
