//! What `replay` and `quarantine send` share.

use std::process::ExitCode;
use std::time::Duration;

use crate::config::{LogLevel, Settings};
use crate::daemon::{ReturnSender, Stalled};
use crate::process::{exit, logging};

#[derive(clap::Args)]
pub struct Sending {
    /// Give up after this long without progress
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Sending {
    /// Does `work` with the links up and their warnings on standard error.
    pub fn run<T>(
        &self,
        settings: &Settings,
        work: impl AsyncFnOnce(&ReturnSender) -> Result<T, Stalled>,
    ) -> Result<T, ExitCode> {
        logging::start_console(LogLevel::Warning);
        let done = ReturnSender::run(settings, Duration::from_secs(self.timeout.into()), work);
        logging::flush();
        done.map_err(|error| super::fail(exit::FAILURE, error))
    }
}
