//! Whether the relay's id is its alone.

use super::Finding;
use crate::config::Settings;
use crate::lower::host_minion::is_attached_above;
use crate::lower::job_cache::relays_on_file;
use crate::status::Status;

pub const GIVE_OWN_ID: &str = "set `id` under syndic_relay, and accept the new key above";

/// `running` is the status of the relay, if one answers.
pub fn examine(settings: &Settings, running: Option<&Status>) -> Vec<Finding> {
    let (id, mut findings) = (&settings.id, Vec::new());
    let mut warn = |detail: String| findings.push(Finding::warning("id", detail, GIVE_OWN_ID));
    let is_minion_below = settings.lower.pki_dir.join("minions").join(id).exists();
    let is_relay_below = relays_on_file(&settings.lower.cachedir).contains(id);
    let has_minion = match is_attached_above(settings).filter(|_| !settings.has_own_id()) {
        Some(true) => Some("an upper master"),
        _ if is_minion_below && !is_relay_below => Some("the lower master"),
        _ => None,
    };
    if let Some(master) = has_minion {
        warn(format!(
            "a minion of {master} also has the id {id}, so callers above cannot tell the two apart and do not see \
             when that minion is dead"
        ));
    }
    if is_relay_below {
        warn(format!("a relay or syndic under the lower master has used the id {id} too"));
    }
    if let Some(status) = running.filter(|status| status.id_clashes > 0) {
        let count = status.id_clashes;
        warn(format!(
            "another relay seems to have the id {id}: callers asked {count} times for it without this one's doing"
        ));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "id",
            format_args!("nothing shows that a minion or another relay has the id {id}"),
        ));
    }
    findings
}
