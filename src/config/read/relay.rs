//! The `syndic_relay` map. Unlike Salt's files around it, it allows no unknown key.

use std::path::PathBuf;
use std::time::Duration;

use super::value::Size;
use super::{Section, policy};
use crate::config::yaml::Yaml;
use crate::config::{OnViolation, RelaySettings, UpperMaster};

pub const KEY: &str = "syndic_relay";

pub fn read(master: &Section, minion: &Section, uppers: &[UpperMaster]) -> RelaySettings {
    let default = RelaySettings::default();
    let own = master.inside(KEY);
    let size = |key, least, default| own.at_least(key, Size(least), Size(default)).0;
    let heartbeat = own.get("heartbeat_interval", default.heartbeat_interval.unwrap_or_default());
    let relay = RelaySettings {
        queue_max_bytes: size("queue_max_bytes", 1 << 10, default.queue_max_bytes),
        state_dir: own.get("state_dir", default.state_dir),
        spool_dir: own.get("spool_dir", default.spool_dir),
        spool_max_bytes: size("spool_max_bytes", 1 << 10, default.spool_max_bytes as usize) as u64,
        admin_listen: own.get("admin_listen", default.admin_listen),
        on_violation: own.get("on_violation", default.on_violation),
        annotate: own.get("annotate", default.annotate),
        keep_cli_waiting: own.get("keep_cli_waiting", default.keep_cli_waiting),
        jobs_allow: policy::read(&own, uppers),
        forward_user: own.get("forward_user", default.forward_user),
        allow_limited_user_options: own.get("allow_limited_user_options", default.allow_limited_user_options),
        allow_unsigned_jobs: own.get("allow_unsigned_jobs", default.allow_unsigned_jobs),
        forward_runner_data: own.get("forward_runner_data", default.forward_runner_data),
        events_include: own.get("events_include", default.events_include),
        events_exclude: own.get("events_exclude", default.events_exclude),
        inventory_grains: own.get("inventory_grains", default.inventory_grains),
        inventory_relays: own.get("inventory_relays", default.inventory_relays),
        requests_in_flight: own.at_least("requests_in_flight", 1, default.requests_in_flight),
        batch_max_bytes: size("batch_max_bytes", 1 << 10, default.batch_max_bytes),
        batch_max_items: own.at_least("batch_max_items", 1, default.batch_max_items),
        request_timeout: own.at_least("request_timeout", Duration::from_secs(1), default.request_timeout),
        drain_timeout: own.get("drain_timeout", default.drain_timeout),
        heartbeat_interval: Some(heartbeat).filter(|interval| !interval.is_zero()),
        job_table_max_bytes: size("job_table_max_bytes", 1 << 10, default.job_table_max_bytes),
        log_format: own.get("log_format", default.log_format),
    };
    for (key, dir) in [("state_dir", &relay.state_dir), ("spool_dir", &relay.spool_dir)] {
        if dir.as_deref().is_some_and(|dir| dir.is_relative()) {
            own.problem(key, "is a relative path", "start it with /");
        }
    }
    if relay.on_violation == OnViolation::Quarantine && own.read::<PathBuf>("spool_dir").is_none() {
        own.problem("on_violation", "is quarantine, which keeps returns in files", "set `spool_dir` too");
    }
    check_keys(&own, master, minion);
    relay
}

fn check_keys(own: &Section, master: &Section, minion: &Section) {
    let known = own.listed();
    for key in own.keys().filter(|key| !known.iter().any(|name| name == key)) {
        let nearest = known
            .iter()
            .map(|name| (strsim::jaro_winkler(key, name), name))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let cure = match nearest {
            _ if key.starts_with("syndic_") => "Salt's own settings go at the top level, not indented".into(),
            Some((likeness, name)) if likeness > 0.75 => format!("did you mean `{name}`?"),
            _ => format!("the settings are {}", known.join(", ")),
        };
        own.problem(key, format!("is not a setting of `{KEY}`"), cure);
    }
    for key in known.iter().filter(|key| own.node(key).is_some_and(|node| node.value == Yaml::Null)) {
        own.note(key, "has no value, so its default applies", "give it one or remove it");
    }
    if minion.node(KEY).is_some() {
        minion.problem(KEY, "is in the minion's config", "move it to the master's");
    }
    // A master has an `id` of its own.
    for key in master.keys().filter(|key| ![KEY, "id"].contains(key)) {
        if known.iter().any(|name| name == key) {
            master.note(key, "has no effect at the top level", format!("indent it under `{KEY}`"));
        } else if strsim::damerau_levenshtein(key, KEY) <= 2 {
            master.note(key, "is read by nothing", format!("did you mean `{KEY}`?"));
        }
    }
}
