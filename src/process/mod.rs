//! The daemon as a Unix process.

mod account;
mod detach;
pub mod disk;
pub mod exit;
mod instance;
pub mod logging;
pub mod systemd;

use std::io;
use std::path::PathBuf;

use nix::sys::signal::{SigSet, Signal};
use tracing::warn;

use crate::config::Settings;
pub use account::Account;
use instance::Instance;

/// The running daemon's locks and pid file. Dropping it writes out the log and releases them.
pub struct Process {
    _instance: Instance,
}

impl Process {
    /// Detaches if asked, takes the locks, switches user and starts the log. No thread may be running yet.
    pub fn start(settings: &Settings, background: bool) -> Result<Self, StartError> {
        let process = &settings.process;
        let account = process.user.as_deref().map(Account::find).transpose()?.flatten();
        // SIGHUP waits until the relay can reload.
        let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGXFSZ]).thread_block();
        let mut instance = Instance::claim(&settings.config_dir)?;
        if background {
            detach::detach().map_err(StartError::Detach)?;
        }
        let pid_written = instance.write_pid(&process.pidfile)?;
        if let Some(account) = account {
            hand_over(&account, settings);
            account.switch()?;
        }
        logging::start(process, settings.relay.log_format);
        if let Err(error) = pid_written {
            warn!("Cannot write the pid file {}: {error}", process.pidfile.display());
        }
        for note in &settings.notes {
            warn!("{note}");
        }
        Ok(Self { _instance: instance })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        logging::flush();
    }
}

/// Lets SIGHUP through, once it has a handler.
pub fn take_hang_ups() {
    let _ = SigSet::from(Signal::SIGHUP).thread_unblock();
}

/// Gives the user what only root could make. What fails here is reported by whatever then needs it.
fn hand_over(account: &Account, settings: &Settings) {
    let _ = account.adopt_keys(&settings.link.pki_dir, &settings.key_file());
    let _ = account.adopt_dir(&settings.state_dirs()[0], 0o700);
    if let Some(dir) = &settings.relay.spool_dir {
        let _ = account.adopt_dir(dir, 0o700);
    }
    if settings.process.syslog.is_none() {
        let _ = account.adopt_log(&settings.process.log_file);
    }
}

/// Why the daemon cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another relay is already running with {0}; stop it first")]
    SecondInstance(PathBuf),
    #[error(
        "salt-syndic is still running as process {0}; stop it first, or each job would be sent down twice"
    )]
    StockRunning(u32),
    #[error("The user is not available. {0:?} does not exist; mend -u, `syndic_user` or the master's `user`")]
    NoSuchUser(String),
    #[error("cannot switch to the user {0:?}: {1}; start as root or as that user, or choose another with -u")]
    Switch(String, io::Error),
    #[error("cannot go into the background: {0}")]
    Detach(io::Error),
}

impl StartError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NoSuchUser(_) | Self::Switch(..) => exit::NO_USER,
            _ => exit::FAILURE,
        }
    }
}
