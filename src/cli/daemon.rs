//! `salt-syndic`'s flags, and the life of the daemon's process.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::{ConfigDir, config_dir};
use crate::choice::Choice;
use crate::config::{self, FlagOverrides, LogLevel};
use crate::process::Process;

const VERSION: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Run as this user, in place of syndic_user or the master's user
    #[arg(short, long, value_hint = clap::ValueHint::Username)]
    user: Option<String>,
    /// Go into the background once started
    #[arg(short, long)]
    daemon: bool,
    /// The pid file, in place of syndic_pidfile
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// The least level to log on standard error, in place of log_level
    #[arg(short, long, value_name = "LEVEL", value_parser = level())]
    log_level: Option<LogLevel>,
    /// The log file or syslog address, in place of syndic_log_file
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// The least level to log in the file, in place of log_level_logfile
    #[arg(long, value_name = "LEVEL", value_parser = level())]
    log_file_level: Option<LogLevel>,
    /// Accepted for salt-syndic's sake; the relay is always one process
    #[arg(long)]
    disable_keepalive: bool,
    /// Print the version
    #[arg(long)]
    version: bool,
    /// Print the versions of the relay, OpenSSL and the system
    #[arg(short = 'V', long)]
    versions_report: bool,
}

pub fn run(args: Args) -> ExitCode {
    if args.versions_report {
        return super::print(versions_report());
    }
    if args.version {
        return super::print(format!("{VERSION}\n"));
    }
    let Args { user, pid_file, log_file, log_level, log_file_level, .. } = args;
    let flags = FlagOverrides { user, pid_file, log_file, log_level, log_file_level };
    let settings = match config::load_with(&args.config_dir.path, flags.clone()) {
        Ok(settings) => settings,
        Err(problems) => return config_dir::report(problems),
    };
    let _process = match Process::start(&settings, args.daemon) {
        Ok(process) => process,
        Err(error) => return super::fail(error.exit_code(), error),
    };
    crate::daemon::run(&settings, &flags)
}

fn level() -> impl TypedValueParser<Value = LogLevel> {
    PossibleValuesParser::new(LogLevel::ALL.iter().map(|level| level.as_str()))
        .map(|word| LogLevel::from_word(&word).unwrap_or_default())
}

fn versions_report() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    format!("{VERSION}\n{}\n{os} {} {arch}\n", openssl::version::version(), kernel.trim())
}
