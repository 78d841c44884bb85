//! The `tickgate` command: `xargs` with a rate limit, retries and resume.

mod args;
mod console;
mod copy;
mod failed;
mod fault;
mod feed;
mod files;
mod job;
mod joblog;
mod limits;
mod lines;
mod os;
mod output;
mod programs;
mod records;
mod results;
mod run;
mod share;
mod template;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use args::{Action, Cli};
use fault::Fault;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let ending = match cli.action {
        Some(Action::Completions { shell }) => completions(shell),
        Some(Action::Wait(args)) => share::wait(&args),
        Some(Action::Status(args)) => share::status(&args),
        None if cli.run.command.is_empty() && cli.run.shell.is_none() => copy::copy(&cli.run),
        None => run::run(&cli.run),
    };
    ending.map_or_else(Fault::report, |()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Fault> {
    // The generator panics if it cannot write, so it is given a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tickgate", &mut script);
    io::stdout().write_all(&script).map_err(Fault::output)
}
