//! The lower master: its bus, its key, its job cache and whom it refuses.

use std::io::ErrorKind;

use super::Finding;
use crate::config::{LowerSettings, Settings};
use crate::lower::bus::Bus;
use crate::lower::job_cache::JobCache;
use crate::lower::publisher::Publisher;
use crate::salt::msgpack::{MapBuilder, Nil};
use crate::salt::publish::{AUTHORIZATION_ERROR, Publish, Published};

pub async fn examine(settings: &Settings) -> Vec<Finding> {
    let lower = &settings.lower;
    let mut findings = vec![bus(lower).await, key(settings).await];
    findings.push(match JobCache::open(lower).and_then(|cache| cache.holds_returns()) {
        Ok(()) => Finding::ok("lower_job_cache", "missed and trimmed returns can be rebuilt from it"),
        Err(error) => Finding::warning("lower_job_cache", error, ""),
    });
    let refusals = refusals(settings);
    if refusals.is_empty() {
        findings
            .push(Finding::ok("lower_access", "no blacklist or sudo_acl stands in the way of upper users"));
    }
    findings.extend(refusals);
    findings
}

async fn bus(lower: &LowerSettings) -> Finding {
    let Err(error) = Bus::connect(lower).await else {
        return Finding::ok("lower_bus", format_args!("{} can be read", lower.bus));
    };
    let cure = match error.kind() {
        ErrorKind::PermissionDenied => format!("run the relay as {}, the master's user", lower.user),
        _ => "start salt-master, or mend sock_dir and ipc_mode in the master file".into(),
    };
    Finding::failure("lower_bus", format_args!("cannot connect to {}: {error}", lower.bus), cure)
}

/// Offers the master a job that its own `auth_list` forbids. The refusal shows that the key is good and that
/// limits are enforced under it. With no jid the master fires no event for it.
async fn key(settings: &Settings) -> Finding {
    let (lower, publisher) = (&settings.lower, Publisher::new(settings));
    let failure = |detail: &str, cure: &str| Finding::failure("lower_key", detail, cure);
    let right_user = "`user` in the master file must be the account that the master runs as";
    if let Err(error) = publisher.master_key() {
        let cure = format!("start salt-master and run the relay as {}; {right_user}", lower.user);
        return failure(&error.to_string(), &cure);
    }
    let mut job = MapBuilder::new();
    job.put("user", &lower.user).put("tgt", ["syndic-relay-doctor"]).put("tgt_type", "list").put("ret", "");
    job.put("fun", "syndic_relay.doctor").put("arg", Vec::<Nil>::new());
    job.put("kwargs", MapBuilder::new().put("auth_list", ["test.ping"]));
    let (fields, body) = job.into_parts();
    match publisher.publish(&Publish { fields, body, restricted: true }).await {
        // The master applies its blacklist before it looks at the key, and refuses in the same words.
        verdict if verdict.is_refused_as(AUTHORIZATION_ERROR) && is_blacklisted(lower, &lower.user) => {
            Finding::warning(
                "lower_key",
                format_args!("the key cannot be tried, as {} is blacklisted", lower.user),
                "",
            )
        }
        verdict if verdict.is_refused_as(AUTHORIZATION_ERROR) => Finding::ok(
            "lower_key",
            format_args!("the master takes the key of {} and enforces limits", lower.user),
        ),
        Published::Refused { name, message } => failure(&format!("{name}: {message}"), right_user),
        Published::Accepted { .. } | Published::NoMatch => {
            failure("under this key the master ignores the limits of upper users", right_user)
        }
        Published::Unreachable(why) | Published::Unknown(why) => {
            failure(&why, "start salt-master, or mend interface, ret_port and transport in the master file")
        }
    }
}

fn is_blacklisted(lower: &LowerSettings, user: &str) -> bool {
    let matches =
        |rule: &String| rule == ".*" || glob::Pattern::new(rule).is_ok_and(|rule| rule.matches(user));
    lower.blacklisted_users.iter().any(matches)
}

/// The settings under which the lower master refuses jobs that an upper master allowed.
fn refusals(settings: &Settings) -> Vec<Finding> {
    let (lower, forward_user) = (&settings.lower, settings.relay.forward_user);
    let mut findings = Vec::new();
    let mut warn = |detail: String, cure: &str| findings.push(Finding::warning("lower_access", detail, cure));
    let or_hide = |cure: &str| format!("{cure}, or set `forward_user: false` under syndic_relay");
    if forward_user && !lower.blacklisted_users.is_empty() {
        let users = lower.blacklisted_users.join(", ");
        warn(
            format!("publisher_acl_blacklist refuses the jobs of upper users that match {users}"),
            &or_hide("if that is not meant, take them off the list"),
        );
    } else if is_blacklisted(lower, &lower.user) {
        warn(
            format!("publisher_acl_blacklist refuses {}, and so every job", lower.user),
            "take it off the list",
        );
    }
    if !lower.blacklisted_modules.is_empty() {
        let modules = lower.blacklisted_modules.join(", ");
        warn(format!("publisher_acl_blacklist refuses upper jobs that call {modules}"), "");
    }
    if forward_user && lower.sudo_acl && !lower.publisher_acl_users.is_empty() {
        let users = lower.publisher_acl_users.join(", ");
        warn(
            format!("sudo_acl refuses the jobs of upper sudo users other than {users}"),
            &or_hide("add them to publisher_acl"),
        );
    }
    if forward_user && !["root", "salt"].contains(&lower.user.as_str()) {
        warn(
            format!("a master that runs as {0} takes jobs only from root, {0} and sudo users", lower.user),
            &or_hide("run it as root or salt"),
        );
    }
    findings
}
