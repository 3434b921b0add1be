//! The command line: one file a subcommand, parsing and printing only.

mod completions;
pub mod flags;
mod policy;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Confine a program to its workspace.
#[derive(Parser)]
#[command(name = "sandbox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write, check, show and trust policies
    Policy(policy::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Policy(args) => policy::main(args),
        Command::Completions(args) => completions::main(args),
    }
}
