//! What sign-ins, requests and publishes have in common: the protocol version, and a master's replies in the clear.

use super::msgpack::Value;

/// The version of Salt's request protocol. Masters that know only version 2 accept it too.
pub const VERSION: u32 = 3;

/// The start of what a master says outside any encryption when it fails.
pub fn clear_text(reply: Value) -> Option<String> {
    let text = reply.get("msg").or_else(|| reply.get("error")).unwrap_or(reply).as_str()?;
    Some(text.chars().take(200).collect())
}

/// Whether a member of a master cluster asks to be tried again, since the cluster is not ready.
pub fn is_cluster_retry(reply: Value) -> bool {
    reply.get("load").and_then(|load| load.get("cluster_retry")).is_some_and(Value::is_truthy)
}
