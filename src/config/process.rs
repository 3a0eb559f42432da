//! The account, pid file and log of the daemon.

use std::path::{Path, PathBuf};

use super::Syslog;

/// What the daemon needs to know before it relays anything: whom to run as, and where to log.
#[derive(Clone, Debug)]
pub struct ProcessSettings {
    /// The account to run as. `None` stays with the one that started the relay.
    pub user: Option<String>,
    /// The minion file's `root_dir`, under which a syndic keeps its own files.
    pub root_dir: PathBuf,
    pub pidfile: PathBuf,
    pub log_file: PathBuf,
    /// Set when `log_file` is a syslog address and not a file.
    pub syslog: Option<Syslog>,
    /// The level on standard error.
    pub log_level: LogLevel,
    pub log_level_logfile: LogLevel,
}

impl ProcessSettings {
    /// Salt's defaults, with `root` as `root_dir`.
    pub fn under(root: &Path) -> Self {
        Self {
            user: None,
            root_dir: root.into(),
            pidfile: root.join("var/run/salt-syndic.pid"),
            log_file: root.join("var/log/salt/syndic"),
            syslog: None,
            log_level: LogLevel::default(),
            log_level_logfile: LogLevel::default(),
        }
    }
}

choice! {
    /// Salt's log levels, the most talkative first.
    LogLevel {
        All = "all", Garbage = "garbage", Trace = "trace", Debug = "debug", Profile = "profile", Info = "info",
        #[default] Warning = "warning", Error = "error", Critical = "critical", Quiet = "quiet",
    }
}
