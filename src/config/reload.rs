//! The settings that a running relay can take from its files.

use super::{InForce, SettingSource, Settings};

const RELOADED: [&str; 6] = [
    "syndic_master",
    "log_level",
    "log_level_logfile",
    "syndic_relay.jobs_allow",
    "syndic_relay.events_include",
    "syndic_relay.events_exclude",
];

impl Settings {
    /// These settings with all that can be taken from `read`, and the names of the others that differ there.
    pub fn reloaded(&self, read: &Self) -> (Self, Vec<String>) {
        let mut next = self.clone();
        // A master that stays keeps its link, and so its port.
        let kept = |name| self.uppers.iter().find(|upper| upper.name == name);
        next.uppers =
            read.uppers.iter().map(|upper| kept(upper.name.as_str()).unwrap_or(upper).clone()).collect();
        // A master that is added could not be trusted without its own.
        next.link.fingers = read.link.fingers.clone();
        next.process.log_level = read.process.log_level;
        next.process.log_level_logfile = read.process.log_level_logfile;
        next.relay.jobs_allow = read.relay.jobs_allow.clone();
        next.relay.events_include = read.relay.events_include.clone();
        next.relay.events_exclude = read.relay.events_exclude.clone();

        let is_fixed = |setting: &&InForce| {
            !RELOADED.contains(&setting.name.as_str())
                && !matches!(setting.origin, SettingSource::Flag { .. })
        };
        let is_in = |setting: &InForce, all: &[InForce]| {
            all.iter().any(|other| (&other.name, &other.value) == (&setting.name, &setting.value))
        };
        let all = self.origins.iter().chain(&read.origins).filter(is_fixed);
        let differ = all.filter(|setting| !is_in(setting, &self.origins) || !is_in(setting, &read.origins));
        let mut names: Vec<_> = differ.map(|setting| setting.name.clone()).collect();
        names.sort_unstable();
        names.dedup();
        (next, names)
    }
}
