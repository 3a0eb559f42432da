//! The `-c` flag, for every command that reads Salt's config.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::{self, Problems, Settings};
use crate::process::exit;

#[derive(clap::Args)]
pub struct ConfigDir {
    /// The folder that holds Salt's master and minion files
    #[arg(short = 'c', long = "config-dir", value_name = "DIR")]
    #[arg(env = "SALT_CONFIG_DIR", default_value = "/etc/salt", value_hint = clap::ValueHint::DirPath)]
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
