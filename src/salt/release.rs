//! Tells a 3008 master from an earlier one. No master says its release to a minion.
//!
//! Asked for a login token that does not exist, a master before 3008 answers with an empty map, and a later one
//! with nil. The later one also logs a warning, which has the name below in it.

use super::envelope::VERSION;
use super::msgpack::{Kind, MapBuilder, Value};

/// Real tokens are hex digits, so this is never one.
const NO_TOKEN: &str = "syndic-relay-release-check";

pub fn question() -> Vec<u8> {
    let mut load = MapBuilder::new();
    load.put("cmd", "get_token").put("token", NO_TOKEN);
    MapBuilder::new().put("enc", "clear").put("version", VERSION).put("load", load).finish()
}

/// None for a reply that is neither.
pub fn is_3008(reply: &[u8]) -> Option<bool> {
    let reply = Value::parse(reply).ok()?;
    (reply.is_nil() || (reply.kind() == Kind::Map && reply.is_empty())).then(|| reply.is_nil())
}
