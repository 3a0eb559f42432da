//! The requests that publish a job below: an upper master's, or one of the relay's own.

use super::site_terms::SiteTerms;
use crate::config::{Allowance, Settings};
use crate::inventory::{ASK_FUNCTION, Ask};
use crate::relay::callers::Poll;
use crate::relay::jobs::Publication;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{MapBuilder, Raw, Value};
use crate::salt::publish::{FIND_JOB, ORIGIN_KEY, Publish, RELAY_KEY};
use crate::salt::trace::{PARENT_KEY, STATE_KEY, TraceParent};

/// Keys that a publication has at its top level and that a master takes among the `kwargs`.
const OPTIONS: [&str; 7] = ["metadata", "delimiter", "ret_config", "start_event", "master_id", "id", "user"];

/// Options that can write files as root, and so would widen an ACL.
const POWERFUL_OPTIONS: [&str; 3] = ["ret_kwargs", "module_executors", "executor_opts"];

/// A returner runs code that no function's name shows, and sends results wherever its config says.
const RETURNER_OPTIONS: [&str; 2] = ["ret", "ret_config"];

/// `origin` is the upper master's name.
pub fn for_lower_master(
    job: &Publication,
    origin: &str,
    allowance: Allowance,
    settings: &Settings,
) -> Publish {
    let fields = job.fields();
    let stays_above = |key: &str| {
        allowance.is_limited() && (POWERFUL_OPTIONS.contains(&key) || RETURNER_OPTIONS.contains(&key))
    };
    let get = |key| fields.get(key).filter(|_| !stays_above(key));
    for key in POWERFUL_OPTIONS.into_iter().chain(RETURNER_OPTIONS) {
        if stays_above(key) && fields.get(key).is_some_and(Value::is_truthy) {
            tracing::warn!("Left {key} out of job {}: it could widen jobs_allow", job.jid);
        }
    }
    // An empty list would also lift the limits that the lower master itself puts on this user.
    let auth_list = get("auth_list").filter(|rules| rules.is_truthy());
    let site = SiteTerms::new(&settings.site);
    let mut kwargs = MapBuilder::new();
    kwargs.put(ORIGIN_KEY, origin).put(RELAY_KEY, &settings.id);
    kwargs.put_some("auth_list", auth_list.map(|rules| site.rules_for_here(rules)).as_deref().map(Raw));
    for key in OPTIONS {
        kwargs.put_some(key, get(key));
    }
    for (key, value) in POWERFUL_OPTIONS.into_iter().filter_map(|key| Some((key, get(key)?))) {
        if auth_list.is_none() || settings.relay.allow_limited_user_options {
            kwargs.put(key, value);
        } else if value.is_truthy() {
            let jid = &job.jid;
            tracing::warn!(
                "Left {key} out of job {jid}: its user has an ACL, and allow_limited_user_options is off"
            );
        }
    }

    let user = if settings.relay.forward_user { fields.text("user") } else { None };
    let mut load = MapBuilder::new();
    load.put("jid", &job.jid).put("user", user.unwrap_or(&settings.lower.user));
    match site.target_for_here(fields.as_value()) {
        Some((target, kind)) => load.put("tgt", target).put("tgt_type", kind),
        None => load.put("tgt", get("tgt")).put("tgt_type", fields.text("tgt_type").unwrap_or("glob")),
    };
    load.put("fun", get("fun"))
        .put("arg", Raw(get("arg").map_or(b"\x90", Value::raw)))
        .put("to", job.timeout().as_secs().saturating_sub(1).max(1))
        .put("kwargs", kwargs);
    if let Some(parent) = TraceParent::of(&fields) {
        load.put(PARENT_KEY, parent).put_some(STATE_KEY, fields.text(STATE_KEY));
    }
    match &settings.lower.ext_job_cache {
        Some(cache) => {
            load.put("ret", returners_with(get("ret").and_then(Value::as_str).unwrap_or_default(), cache))
        }
        None => load.put("ret", Raw(get("ret").map_or(b"\xa0", Value::raw))),
    };
    let (fields, body) = load.into_parts();
    Publish { fields, body, restricted: auth_list.is_some() }
}

/// It goes under the user of the job that it is about, as a caller's own question would.
pub fn for_poll(poll: &Poll, origin: &str, settings: &Settings) -> Publish {
    let user = poll.user.as_ref().filter(|_| settings.relay.forward_user);
    let mut load = MapBuilder::new();
    load.put("jid", &poll.jid).put("user", user.unwrap_or(&settings.lower.user));
    load.put("tgt", &poll.minions).put("fun", FIND_JOB).put("arg", [&poll.about]);
    own_job(load, origin, settings)
}

/// It targets no minion. A master with `order_masters` gives it to its relays all the same.
pub fn for_asks(jid: &Jid, asks: Vec<Ask>, origin: &str, settings: &Settings) -> Publish {
    let mut load = MapBuilder::new();
    load.put("jid", jid).put("user", &settings.lower.user);
    load.put("tgt", [""; 0]).put("fun", ASK_FUNCTION).put("arg", [Raw(&Ask::argument(asks))]);
    own_job(load, origin, settings)
}

fn own_job(mut load: MapBuilder, origin: &str, settings: &Settings) -> Publish {
    let mut kwargs = MapBuilder::new();
    kwargs.put(ORIGIN_KEY, origin).put(RELAY_KEY, &settings.id).put("nocache", true);
    load.put("tgt_type", "list").put("ret", "").put("kwargs", kwargs);
    let (fields, body) = load.into_parts();
    Publish { fields, body, restricted: false }
}

/// Minions write to a master's `ext_job_cache` only because its clients add that to each job's returners.
fn returners_with(named: &str, ext_job_cache: &str) -> String {
    let others = named.split(',').filter(|name| !name.is_empty() && *name != ext_job_cache);
    others.chain([ext_job_cache]).collect::<Vec<_>>().join(",")
}
