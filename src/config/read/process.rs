//! The account, pid file and log, from flags or files.

use std::path::{Path, PathBuf};

use super::Section;
use super::value::Setting;
use crate::choice::Choice;
use crate::config::{LogLevel, ProcessSettings, SettingSource, Syslog, paths};

/// The flags that outrank the files. Their paths start from the working directory, not from `root_dir`.
#[derive(Clone, Default)]
pub struct FlagOverrides {
    pub user: Option<String>,
    pub pid_file: Option<PathBuf>,
    pub log_file: Option<PathBuf>,
    pub log_level: Option<LogLevel>,
    pub log_file_level: Option<LogLevel>,
}

pub fn read(
    either: &Section,
    master: &Section,
    minion: &Section,
    root: &Path,
    flags: FlagOverrides,
) -> ProcessSettings {
    let default = ProcessSettings::under(Path::new("/"));
    let (user_side, user_key) =
        if either.is_truthy("syndic_user") { (either, "syndic_user") } else { (master, "user") };
    let user = flagged(either, "syndic_user", "--user", flags.user.map(Some))
        .unwrap_or_else(|| from(user_side, user_key, "syndic_user", user_side.read(user_key)));
    let pidfile = flagged(either, "syndic_pidfile", "--pid-file", flags.pid_file.map(paths::absolute))
        .unwrap_or_else(|| either.path("syndic_pidfile", root, default.pidfile));
    let (log_file, syslog) = log_file(either, root, flags.log_file, default.log_file);

    let configured = level(master, "log_level").unwrap_or(default.log_level);
    let log_level = flagged(master, "log_level", "--log-level", flags.log_level)
        .unwrap_or_else(|| master.show("log_level", configured));
    let log_level_logfile = flagged(minion, "log_level_logfile", "--log-file-level", flags.log_file_level)
        .unwrap_or_else(|| match level(minion, "log_level_logfile") {
            Some(level) => minion.show("log_level_logfile", level),
            None => from(master, "log_level", "log_level_logfile", configured),
        });
    ProcessSettings { user, root_dir: root.into(), pidfile, log_file, syslog, log_level, log_level_logfile }
}

/// Lists a flag's value, if it was given, as the setting `key`.
fn flagged<T: Setting>(side: &Section, key: &str, flag: &'static str, value: Option<T>) -> Option<T> {
    value.inspect(|value| side.list(key, value.to_json(), SettingSource::Flag { flag }))
}

/// Lists the setting `name` as having come from `key`.
fn from<T: Setting>(side: &Section, key: &str, name: &str, value: T) -> T {
    side.list(name, value.to_json(), side.origin(key));
    value
}

fn log_file(
    either: &Section,
    root: &Path,
    flag: Option<PathBuf>,
    default: PathBuf,
) -> (PathBuf, Option<Syslog>) {
    const KEY: &str = "syndic_log_file";
    let is_url = |path: &Path| path.to_string_lossy().contains("://");
    let (path, origin) = match flag {
        Some(url) if is_url(&url) => (url, SettingSource::Flag { flag: "--log-file" }),
        Some(path) => (paths::absolute(path), SettingSource::Flag { flag: "--log-file" }),
        None => match either.read(KEY).unwrap_or(default) {
            url if is_url(&url) => (url, either.origin(KEY)),
            path => (paths::under_root(root, path), either.origin(KEY)),
        },
    };
    let syslog = Syslog::parse(&path.to_string_lossy());
    if is_url(&path) && syslog.is_none() {
        let cure =
            "write file:///dev/log, udp://host:port or tcp://host:port, with an optional /LOG_FACILITY";
        either.findings.problem(origin.clone(), format!("{} is not a syslog address", path.display()), cure);
    }
    either.list(KEY, path.to_json(), origin);
    (path, syslog)
}

/// Salt starts with a level that it does not know, so the relay does too.
fn level(side: &Section, key: &str) -> Option<LogLevel> {
    let word = side.read::<Option<String>>(key)??;
    let level = LogLevel::from_word(&word);
    if level.is_none() {
        side.note(
            key,
            format!("is {word:?}, which is ignored"),
            format!("it must be {}", LogLevel::expected()),
        );
    }
    level
}
