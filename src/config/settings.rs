//! The settings in force, checked once so that the rest of the relay can trust them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{LinkSettings, LowerSettings, ProcessSettings, RelaySettings, paths};

/// Everything the relay takes from Salt's `master` and `minion` files.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder given with `-c`.
    pub config_dir: PathBuf,
    /// The name under which the relay signs in to upper masters.
    pub id: String,
    /// The name by which upper callers target all that is below the relay.
    pub site: String,
    /// The id of a minion that reads the same files. It is the relay's too, unless `syndic_relay.id` differs.
    pub minion_id: String,
    /// That minion's `cachedir`.
    pub minion_cachedir: PathBuf,
    pub master_id: Option<String>,
    /// `syndic_master`, in the configured order: never empty, and no two with one name.
    pub uppers: Vec<UpperMaster>,
    pub failover: Failover,
    pub mode: Mode,
    pub forward_all_events: bool,
    pub legacy_startup_events: bool,
    pub link: LinkSettings,
    pub lower: LowerSettings,
    pub process: ProcessSettings,
    pub relay: RelaySettings,
    /// What the operator should hear at start: settings that are not honoured, files that were skipped.
    pub notes: Vec<String>,
    /// Each setting as it was read at the start, with its value and where it came from.
    pub origins: Vec<InForce>,
}

impl Settings {
    /// Whether the relay has an id and key that no minion shares.
    pub fn has_own_id(&self) -> bool {
        self.id != self.minion_id
    }

    /// The relay's private key. The public one is beside it, ending in `.pub`.
    pub fn key_file(&self) -> PathBuf {
        match self.has_own_id() {
            true => self.link.pki_dir.join(format!("syndic-relay.{}.pem", paths::file_name_for(&self.id))),
            false => self.link.pki_dir.join("minion.pem"),
        }
    }

    /// The folders that may hold the relay's bookmark, the best first. The others serve where the first cannot be
    /// made: without root, or in a container that can write only to its volumes.
    pub fn state_dirs(&self) -> Vec<PathBuf> {
        let usual = [
            Some(self.process.root_dir.join("var/lib")),
            Some(self.link.pki_dir.clone()),
            self.relay.spool_dir.clone(),
        ];
        let bases = match &self.relay.state_dir {
            Some(chosen) => vec![chosen.clone()],
            None => usual.into_iter().flatten().map(|dir| dir.join("syndic-relay")).collect(),
        };
        bases.into_iter().map(|base| base.join(paths::file_name_for(&self.id))).collect()
    }

    /// The `cachedir` that `salt-syndic` would use.
    pub fn syndic_cachedir(&self) -> PathBuf {
        paths::under_root(&self.process.root_dir, &self.lower.cachedir)
    }

    /// Defaults for unit tests: the id `relay`, one upper master on loopback, and every path under `root`.
    ///
    /// Both masters are on port 1, where nothing listens, so a test that forgets to set a port reaches no
    /// real master.
    pub fn for_tests(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        Self {
            config_dir: root.join("etc/salt"),
            id: "relay".into(),
            site: "relay".into(),
            minion_id: "relay".into(),
            minion_cachedir: root.join("var/cache/salt/minion"),
            master_id: None,
            uppers: vec![UpperMaster { name: "127.0.0.1".into(), host: "127.0.0.1".into(), port: 1 }],
            failover: Failover::default(),
            mode: Mode::default(),
            forward_all_events: false,
            legacy_startup_events: true,
            link: LinkSettings::under(root),
            lower: LowerSettings { ret_port: 1, ..LowerSettings::under(root) },
            process: ProcessSettings::under(root),
            relay: RelaySettings::default(),
            notes: Vec::new(),
            origins: Vec::new(),
        }
    }
}

/// One entry of `syndic_master`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpperMaster {
    /// The entry as it was written, which is what a return's `master_id` is compared with.
    pub name: String,
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The request port.
    pub port: u16,
}

choice! {
    /// `syndic_failover`: which upper master gets a return that belongs to none of them.
    Failover { #[default] Random = "random", Ordered = "ordered" }
}

choice! {
    /// `syndic_mode`.
    Mode { #[default] Sync = "sync", Cluster = "cluster" }
}

/// One line of the `config` subcommand.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct InForce {
    /// The key. `lower.` marks one that describes the lower master, `syndic_relay.` one of the relay's own.
    pub name: String,
    pub value: serde_json::Value,
    pub origin: SettingSource,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SettingSource {
    Default,
    File { path: String, line: usize },
    Flag { flag: &'static str },
    HostName,
}

impl fmt::Display for SettingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{path}:{line}"),
            Self::Flag { flag } => f.write_str(flag),
            Self::HostName => f.write_str("host name"),
        }
    }
}
