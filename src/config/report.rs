//! The settings in force, for people and for scripts.

use serde_json::{Map, Value, json};

use super::Settings;
use crate::escape::Escaped;

impl Settings {
    /// One line for each setting: its name, its value and where it came from.
    pub fn in_force_text(&self) -> String {
        let line = |setting: &super::InForce| {
            let assignment = format!("{}: {}", setting.name, Escaped(&setting.value));
            format!("{assignment:<60} # {}\n", Escaped(&setting.origin))
        };
        self.origins.iter().map(line).collect()
    }

    /// `{version, settings: {name: {value, origin}}, notes}`.
    pub fn in_force_json(&self) -> Value {
        let entry = |setting: &super::InForce| {
            (setting.name.clone(), json!({"value": setting.value, "origin": setting.origin}))
        };
        let settings: Map<_, _> = self.origins.iter().map(entry).collect();
        json!({"version": 1, "settings": settings, "notes": self.notes})
    }
}
