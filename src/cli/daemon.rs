//! `salt-syndic`'s flags, and the life of the daemon's process.

use std::process::ExitCode;

use super::ConfigDir;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
}

pub fn run(args: Args) -> ExitCode {
    args.config_dir.load().err().unwrap_or(ExitCode::SUCCESS)
}
