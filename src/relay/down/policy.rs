//! Holds each job to what its upper master may run here.

use crate::config::{Allowance, Settings};
use crate::relay::ids::UpperId;
use crate::relay::jobs::Publication;
use crate::relay::outbox::Outbox;
use crate::salt::msgpack::Kind;

const LONGEST_NAME: usize = 100;

/// A master that has been taken off the list may only ask about its jobs.
pub fn allowance<'a>(upper: UpperId, settings: &'a Settings, outbox: &Outbox) -> Allowance<'a> {
    match outbox.listed().has(upper) {
        true => settings.relay.jobs_allow.of(outbox.name(upper)),
        false => Allowance::Only(&[]),
    }
}

/// Why the job may not run, if it may not. Each function of a compound job must be allowed.
pub fn objection(job: &Publication, upper: UpperId, settings: &Settings, outbox: &Outbox) -> Option<String> {
    let (allowance, fun) = (allowance(upper, settings, outbox), job.fields().get("fun")?);
    if !allowance.is_limited() {
        return None;
    }
    let functions =
        if fun.kind() == Kind::Array && !fun.is_empty() { fun.items().collect() } else { vec![fun] };
    let mut names = functions.into_iter().map(|function| function.as_str());
    let name = names.find(|name| !name.is_some_and(|name| allowance.covers(name)))?;
    Some(match name {
        _ if !outbox.listed().has(upper) => {
            "this master has been taken out of the site's syndic_master".into()
        }
        Some(name) => {
            format!(
                "the site's jobs_allow does not have {}",
                name.chars().take(LONGEST_NAME).collect::<String>()
            )
        }
        None => "the site has jobs_allow, and the job names no function".into(),
    })
}
