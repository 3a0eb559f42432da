//! `doctor`: what is wrong between the masters, and how to mend it.

use std::process::ExitCode;

use super::{ConfigDir, admin_address};
use crate::admin::client;
use crate::doctor;
use crate::process::exit;

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if no check failed, and 1 if one did. It is safe beside a running relay.")]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the settings in force after the checks; the JSON always has them
    #[arg(long)]
    settings: bool,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> ExitCode {
    let report =
        doctor::examine(&args.config_dir.path, |settings| client::status(&admin_address::of(settings)?).ok());
    let printed =
        super::print(if args.json { format!("{:#}\n", report.json()) } else { report.text(args.settings) });
    let has_failed = report.failures() > 0 || (args.strict && report.warnings() > 0);
    if has_failed { ExitCode::from(exit::FAILURE) } else { printed }
}
