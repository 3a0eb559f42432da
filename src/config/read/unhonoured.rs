//! Names the Salt settings that would change `salt-syndic` but do not change the relay.

use std::path::PathBuf;

use super::Section;
use crate::config::yaml::Yaml;
use crate::config::{SettingSource, files};

const RETRIES: &str = "the relay tries for ever, pausing between `recon_default` and `recon_max`";
const RESENDS: &str = "the relay resends after a lost connection or `syndic_relay.request_timeout`";
const LOG_LAYOUT: &str = "lines have Salt's default layout, or `syndic_relay.log_format: json`";
const LOG_ROTATION: &str = "use logrotate, for which the package has a rule";
const LOG_HANDLERS: &str = "point `syndic_log_file` at syslog, or ship the log file";

/// Keys of the minion side, each with Salt's default and with what the relay does instead.
const MINION: &[(&str, &str, &str)] = &[
    ("master_type", "str", "the relay connects to every master in `syndic_master`"),
    ("open_mode", "False", "the relay always checks an upper master's key against the pinned one"),
    ("minion_sign_messages", "False", "an upper master does not check a syndic's own signature"),
    ("fips_mode", "False", "turn FIPS on in OpenSSL's own configuration"),
    ("disable_aes_with_tls", "False", "the relay keeps AES inside TLS, which masters accept"),
    ("syndic_retries", "3", RESENDS),
    ("return_retry_timer", "5", RESENDS),
    ("return_retry_timer_max", "10", RESENDS),
    ("return_retry_tries", "3", RESENDS),
    ("request_channel_timeout", "60", RESENDS),
    ("request_channel_tries", "3", RESENDS),
    ("auth_tries", "7", RETRIES),
    ("auth_retries", "0", RETRIES),
    ("auth_safemode", "False", RETRIES),
    ("master_tries", "1", RETRIES),
    ("random_reauth_delay", "10", RETRIES),
    ("retry_dns", "30", RETRIES),
    ("retry_dns_count", "None", RETRIES),
    ("tcp_authentication_retries", "5", RETRIES),
    ("tcp_reconnect_backoff", "1", RETRIES),
    ("log_fmt_console", "[%(levelname)-8s] %(message)s", LOG_LAYOUT),
    ("log_fmt_logfile", "None", LOG_LAYOUT),
    ("log_datefmt", "%H:%M:%S", LOG_LAYOUT),
    ("log_datefmt_logfile", "%Y-%m-%d %H:%M:%S", LOG_LAYOUT),
    ("log_rotate_max_bytes", "0", LOG_ROTATION),
    ("log_rotate_backup_count", "0", LOG_ROTATION),
    ("log_granular_levels", "None", "one level applies to the whole relay"),
];

/// Likewise, for keys that either side may set.
const EITHER: &[(&str, &str, &str)] = &[
    ("syndic_event_forward_timeout", "0.5", "the relay sends at once, with no timer"),
    ("syndic_jid_forward_cache_hwm", "100", "`syndic_relay.job_table_max_bytes` bounds what is remembered"),
    ("fluent_handler", "None", LOG_HANDLERS),
    ("logstash_udp_handler", "None", LOG_HANDLERS),
    ("logstash_zmq_handler", "None", LOG_HANDLERS),
    ("log4mongo", "None", LOG_HANDLERS),
    ("sentry_handler", "None", LOG_HANDLERS),
];

/// Checks that look as if they were on when written in the master file, where a minion default hides them.
const MASKED: [&str; 2] = ["syndic_finger", "verify_master_pubkey_sign"];

pub fn note(either: &Section, master: &Section, minion: &Section) {
    for (side, table) in [(minion, MINION), (either, EITHER)] {
        for (key, default, instead) in table {
            if side.node(key).is_some_and(|node| differs(&node.value, default)) {
                side.note(key, "does not apply to the relay", *instead);
            }
        }
    }
    if minion.node("metrics").is_some_and(|node| is_enabled(&node.value)) {
        minion.note(
            "metrics",
            "does not apply to the relay",
            "it serves its own on `syndic_relay.admin_listen`",
        );
    }
    for key in MASKED.into_iter().filter(|key| master.is_truthy(key) && minion.node(key).is_none()) {
        master.note(
            key,
            "has no effect in the master's config, as with salt-syndic",
            "move it to the minion's",
        );
    }
    if let Some(origin) = saltfile() {
        either.findings.note(origin, "the relay does not read a Saltfile", "pass these options as flags");
    }
}

fn differs(value: &Yaml, default: &str) -> bool {
    value.to_text().map_or(value.is_truthy(), |text| text != default)
}

fn is_enabled(value: &Yaml) -> bool {
    match value {
        Yaml::Map(map) => map.get("enabled").is_some_and(|node| node.value.is_truthy()),
        other => other.is_truthy(),
    }
}

/// The `salt-syndic` section of the Saltfile that Salt would read.
fn saltfile() -> Option<SettingSource> {
    let places = [
        std::env::var_os("SALT_SALTFILE").map(PathBuf::from),
        Some("Saltfile".into()),
        std::env::home_dir().map(|home| home.join(".salt/Saltfile")),
    ];
    let path = places.into_iter().flatten().find(|path| path.is_file())?;
    Some(files::optional(&path)?.get("salt-syndic")?.origin())
}
