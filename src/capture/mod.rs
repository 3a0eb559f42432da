//! Saved events: writing them as `tap` does, reading them back, and comparing two tiers.
//!
//! A capture of format 1 has one event a line, `{"v":1,"tag":...,"data":...}`, with the data in the exact form of
//! [`json`]. Each line carries the version, so that captures can be cut, filtered and joined.

pub mod json;
mod lines;
mod reader;
#[cfg(test)]
mod tests;
pub mod verify;

pub use reader::{CaptureError, CaptureFault, MAX_EVENT_BYTES, Reader, SavedEvent};

use std::fmt::Write;

use serde_json::Value as Json;

use crate::escape::{Escaped, is_unsafe};
use crate::salt::event::Event;
use json::Form;

pub const VERSION: u64 = 1;

const TEXT_KEYS: &str = "only a key that is not text could fail";

/// One line of a capture, with its line end.
pub fn json_line(event: &Event) -> String {
    let data = json::from_msgpack(event.fields.as_value(), Form::Exact);
    let (tag, data) = (Json::from(event.tag), serde_json::to_string(&data).expect(TEXT_KEYS));
    for_terminal(&format!(r#"{{"v":{VERSION},"tag":{tag},"data":{data}}}"#))
}

/// An event for people, laid out as `salt-run state.event pretty=True` does it.
pub fn text(event: &Event) -> String {
    let data = json::from_msgpack(event.fields.as_value(), Form::Plain);
    format!(
        "{}\t{}",
        Escaped(event.tag),
        for_terminal(&serde_json::to_string_pretty(&data).expect(TEXT_KEYS))
    )
}

/// The same JSON and a line end, with escapes for the control characters that JSON lets through.
pub fn for_terminal(json: &str) -> String {
    let mut safe = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if c != '\n' && is_unsafe(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}
