//! Typed reading of a map's keys. A bad value becomes a problem and reading goes on with the default.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::value::Setting;
use crate::config::problem::Findings;
use crate::config::yaml::{Map, Node, Yaml};
use crate::config::{InForce, SettingSource, paths};

/// A map of the config from which settings are read by key. It notes each value and each fault.
#[derive(Clone)]
pub struct Section<'a> {
    /// The first that has a key decides.
    maps: Vec<&'a Map>,
    /// Put before a key where the settings in force are listed.
    prefix: String,
    pub findings: &'a Findings,
}

impl<'a> Section<'a> {
    pub fn new(maps: &[&'a Map], prefix: &str, findings: &'a Findings) -> Self {
        Self { maps: maps.to_vec(), prefix: prefix.into(), findings }
    }

    /// The map under `key`, or an empty one.
    pub fn inside(&self, key: &str) -> Self {
        let map = match self.node(key).map(|node| &node.value) {
            Some(Yaml::Map(map)) => Some(map),
            Some(other) if other.is_truthy() => {
                self.problem(
                    key,
                    format!("is {}", other.describe()),
                    "it must be a map of indented settings",
                );
                None
            }
            _ => None,
        };
        Self::new(map.as_slice(), &format!("{}{key}.", self.prefix), self.findings)
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.maps.iter().find_map(|map| map.get(key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.maps.iter().flat_map(|map| &map.0).map(|(key, _)| key.as_str())
    }

    pub fn is_truthy(&self, key: &str) -> bool {
        self.node(key).is_some_and(|node| node.value.is_truthy())
    }

    pub fn origin(&self, key: &str) -> SettingSource {
        self.node(key).map_or(SettingSource::Default, Node::origin)
    }

    /// The value, if one is set and is good.
    pub fn read<T: Setting>(&self, key: &str) -> Option<T> {
        let value = &self.node(key)?.value;
        if uses_sdb(value) {
            self.problem(key, "is an sdb:// value, which only Salt can look up", "write the value itself");
            return None;
        }
        let parsed = T::parse(value);
        if parsed.is_none() && *value != Yaml::Null {
            self.problem(key, format!("is {}", value.describe()), format!("it must be {}", T::expected()));
        }
        parsed
    }

    /// The value or `default`, listed among the settings in force.
    pub fn get<T: Setting>(&self, key: &str, default: T) -> T {
        self.show(key, self.read(key).unwrap_or(default))
    }

    /// A number that may not be below `least`.
    pub fn at_least<T: Setting + PartialOrd>(&self, key: &str, least: T, default: T) -> T {
        let value = self.get(key, default);
        if value < least {
            self.problem(key, "is too small", format!("it must be at least {}", least.to_json()));
        }
        value
    }

    /// A path with `root` before it.
    pub fn path(&self, key: &str, root: &Path, default: PathBuf) -> PathBuf {
        self.show(key, paths::under_root(root, self.read(key).unwrap_or(default)))
    }

    /// Lists `value` among the settings in force, as coming from `key`.
    pub fn show<T: Setting>(&self, key: &str, value: T) -> T {
        self.list(key, value.to_json(), self.origin(key));
        value
    }

    pub fn list(&self, key: &str, value: Json, origin: SettingSource) {
        self.findings.in_force.borrow_mut().push(InForce {
            name: format!("{}{key}", self.prefix),
            value,
            origin,
        });
    }

    /// The keys of this section that have been listed so far.
    pub fn listed(&self) -> Vec<String> {
        let in_force = self.findings.in_force.borrow();
        in_force
            .iter()
            .filter_map(|setting| setting.name.strip_prefix(&self.prefix))
            .map(String::from)
            .collect()
    }

    /// `what` continues a sentence that begins with the key.
    pub fn problem(&self, key: &str, what: impl AsRef<str>, cure: impl Into<String>) {
        self.findings.problem(self.origin(key), format!("`{key}` {}", what.as_ref()), cure);
    }

    pub fn note(&self, key: &str, what: impl AsRef<str>, cure: impl Into<String>) {
        self.findings.note(self.origin(key), format!("`{key}` {}", what.as_ref()), cure);
    }
}

fn uses_sdb(value: &Yaml) -> bool {
    match value {
        Yaml::Text(text) => text.starts_with("sdb://"),
        Yaml::List(items) => items.iter().any(|item| uses_sdb(&item.value)),
        Yaml::Map(map) => map.0.iter().any(|(_, node)| uses_sdb(&node.value)),
        _ => false,
    }
}
