//! The `-c` flag, for every command that reads Salt's config.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::config::{self, Problems, Settings};
use crate::process::exit;

#[derive(clap::Args)]
pub struct ConfigDir {
    /// The folder that holds Salt's master and minion files
    #[arg(short = 'c', long = "config-dir", alias = "config", value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(env = "SALT_CONFIG_DIR", hide_env_values = true, default_value = config::DEFAULT_DIR)]
    #[arg(value_parser = OsStringValueParser::new().map(default_if_empty))]
    pub path: PathBuf,
}

impl ConfigDir {
    /// Loads the settings, or prints what is wrong with them and gives exit code 1.
    pub fn load(&self) -> Result<Settings, ExitCode> {
        config::load(&self.path).map_err(report)
    }
}

/// Prints each problem on standard error and gives exit code 1.
pub fn report(problems: Problems) -> ExitCode {
    for problem in &problems.0 {
        super::fail(exit::FAILURE, problem);
    }
    ExitCode::from(exit::FAILURE)
}

/// To Salt an empty variable is an unset one.
fn default_if_empty(dir: OsString) -> PathBuf {
    if dir.is_empty() { config::DEFAULT_DIR.into() } else { dir.into() }
}
