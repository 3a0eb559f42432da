//! The command line. With no subcommand it is `salt-syndic`'s, and runs the daemon.
//!
//! Each subcommand is a module with an `Args` and a `run(Args) -> ExitCode`.

mod admin_address;
mod captures;
mod check;
mod config;
mod config_dir;
mod daemon;
mod doctor;
mod fleet;
mod health;
mod manual;
mod moment;
mod quarantine;
mod replay;
mod sending;
mod status;
mod tap;
mod verify;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};

use crate::escape::Escaped;
use crate::process::exit;
use config_dir::ConfigDir;

/// Carries Salt jobs down from upper masters, and whole returns and events up.
///
/// With no command it runs in place of salt-syndic, with the same files, keys and flags.
#[derive(Parser)]
#[command(name = "syndic-relay", args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(flatten)]
    daemon: daemon::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Hold saved events to the return contract
    Check(check::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the settings in force, with the file that each came from
    Config(config::Args),
    /// Check the config, the keys and the way to each master, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// On an upper master: show every site below it, as a table, or as a page with metrics
    Fleet(fleet::Args),
    /// Exit 0 if the running relay is ready, and 1 if not
    Health(health::Args),
    /// Write the man pages into a folder
    Man(manual::ManArgs),
    /// List, show, send or drop the returns that on_violation: quarantine held back
    Quarantine(quarantine::Args),
    /// Send returns up again from the lower master's job cache
    Replay(replay::Args),
    /// Show the links, backlog, recent jobs and violations of the running relay, or one job
    Status(status::Args),
    /// Print a master's event bus as it happens
    Tap(tap::Args),
    /// Compare captures from two tiers, and report lost, repeated and altered returns
    Verify(verify::Args),
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            if let (ErrorKind::UnknownArgument, Some(ContextValue::String(word))) =
                (error.kind(), error.get(ContextKind::InvalidArg))
                && word.starts_with('-')
            {
                // Scripts look for the words of salt-syndic.
                fail(exit::USAGE, format_args!("no such option: {word}"));
            }
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { exit::USAGE } else { 0 });
        }
    };
    let Some(command) = cli.command else { return daemon::run(cli.daemon) };
    match command {
        Command::Check(args) => check::run(args),
        Command::Completions(args) => manual::completions(args),
        Command::Config(args) => config::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Fleet(args) => fleet::run(args),
        Command::Health(args) => health::run(args),
        Command::Man(args) => manual::man(args),
        Command::Quarantine(args) => quarantine::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Status(args) => status::run(args),
        Command::Tap(args) => tap::run(args),
        Command::Verify(args) => verify::run(args),
    }
}

/// Prints one line on standard error and gives `code` back, for `return fail(..)`.
fn fail(code: u8, message: impl Display) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {}", Escaped(message));
    ExitCode::from(code)
}

/// Writes a command's whole output. A reader that stops early, as `head` does, is no failure.
fn print(output: impl AsRef<[u8]>) -> ExitCode {
    match std::io::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => fail(exit::FAILURE, error),
        _ => ExitCode::SUCCESS,
    }
}
