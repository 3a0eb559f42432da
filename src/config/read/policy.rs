//! `jobs_allow`. Its default allows everything, so no slip in it may fall back to that.

use glob::Pattern;
use serde_json::Value as Json;

use super::Section;
use super::value::Setting;
use crate::config::policy::{KEY, OTHER_MASTERS};
use crate::config::yaml::Yaml;
use crate::config::{JobPolicy, UpperMaster};

pub fn read(own: &Section, uppers: &[UpperMaster]) -> JobPolicy {
    let (lists, shown) = match own.node(KEY).map(|node| &node.value) {
        None => {
            own.list(KEY, Json::Null, own.origin(KEY));
            check_none_was_meant(own);
            return JobPolicy::Unlimited;
        }
        Some(Yaml::Map(_)) => {
            let each = own.inside(KEY);
            let lists: Vec<_> =
                each.keys().map(|name| (name.to_owned(), of_master(&each, name, uppers))).collect();
            let shown = lists.iter().map(|(name, globs)| (name.clone(), globs.to_json())).collect();
            (lists, Json::Object(shown))
        }
        Some(_) => {
            let globs = globs(own, KEY);
            let shown = globs.to_json();
            (vec![(OTHER_MASTERS.into(), globs)], shown)
        }
    };
    own.list(KEY, shown, own.origin(KEY));
    JobPolicy::Lists(lists)
}

fn of_master(each: &Section, name: &str, uppers: &[UpperMaster]) -> Vec<Pattern> {
    if name != OTHER_MASTERS && uppers.iter().all(|upper| upper.name != name) {
        let cure = format!("write it as `syndic_master` has it, or '{OTHER_MASTERS}' for all the others");
        each.problem(name, format!("is under `{KEY}`, but is no upper master"), cure);
    }
    globs(each, name)
}

fn globs(section: &Section, key: &str) -> Vec<Pattern> {
    if section.node(key).is_some_and(|node| node.value == Yaml::Null) {
        section.problem(key, "has no value", "list the functions that may run, or write [] for none");
    }
    let globs: Vec<Pattern> = section.read(key).unwrap_or_default();
    let is_foreign = |letter: char| !letter.is_alphanumeric() && !"._-*?[]!".contains(letter);
    if let Some(glob) = globs.iter().find(|glob| glob.as_str().contains(is_foreign)) {
        let what = format!("has {:?}, which is no function's name", glob.as_str());
        section.problem(key, what, "write several as a YAML list, and a glob in straight quotes");
    }
    globs
}

/// A policy can be lost with a skipped file, a replaced block or a wrong indent.
fn check_none_was_meant(own: &Section) {
    for origin in own.findings.policy_mentions.borrow().iter() {
        let what = format!("this `{KEY}` is not in force, so every function could run");
        let cure = "put it under the one `syndic_relay` of the master's config, in a file of valid YAML";
        own.findings.problem(origin.clone(), what, cure);
    }
}
