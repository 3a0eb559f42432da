//! Reads the config again at each SIGHUP.

use std::convert::Infallible;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::driver::Driver;
use crate::config::{self, FlagOverrides, Settings};
use crate::process::logging;

/// `flags` are those of the start, which still outrank the files.
pub async fn at_each(mut hang_up: Signal, driver: &Driver, flags: &FlagOverrides) -> Infallible {
    loop {
        hang_up.recv().await;
        let (dir, flags) = (driver.settings().config_dir.clone(), flags.clone());
        let read =
            spawn_blocking(move || config::load_again(&dir, flags)).await.expect("a panic ends the process");
        let outcome = match read {
            Ok(read) => apply(&read, driver),
            Err(problems) => Err(problems.0.iter().map(ToString::to_string).collect()),
        };
        let mut status = driver.reloads.borrow_mut();
        status.count += 1;
        status.has_failed = outcome.is_err();
        match outcome {
            Ok(needs_restart) => status.needs_restart = needs_restart,
            Err(faults) => {
                faults
                    .iter()
                    .for_each(|fault| tracing::error!("Not reloaded, so the old settings stay: {fault}"));
            }
        }
    }
}

/// Gives the names of the settings that have changed and are not applied, or else what is wrong.
fn apply(read: &Settings, driver: &Driver) -> Result<Vec<String>, Vec<String>> {
    let (next, needs_restart) = driver.settings().reloaded(read);
    driver.reload(next).map_err(|error| vec![format!("{error}; restart the relay")])?;
    let settings = driver.settings();
    logging::set_levels(&settings.process, settings.relay.log_format);
    read.notes.iter().for_each(|note| tracing::warn!("{note}"));
    match needs_restart.is_empty() {
        true => tracing::warn!("Reloaded the settings"),
        false => {
            tracing::warn!("Reloaded the settings, but these need a restart: {}", needs_restart.join(", "))
        }
    }
    Ok(needs_restart)
}
