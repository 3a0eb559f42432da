//! `man` and `completions`: help that is made from the command line's own definition.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use super::Cli;
use crate::process::exit;

#[derive(clap::Args)]
pub struct ManArgs {
    /// The folder for syndic-relay.1 and a page for each command
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

pub fn man(ManArgs { dir }: ManArgs) -> ExitCode {
    // The version goes in the footer; `--version` is our own flag, since clap's would take `-V` too.
    let command = Cli::command().version(env!("CARGO_PKG_VERSION")).disable_version_flag(true);
    match std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => super::fail(exit::FAILURE, format!("cannot write to {}: {error}", dir.display())),
    }
}

pub fn completions(args: CompletionsArgs) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    super::print(script)
}
