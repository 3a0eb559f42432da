//! Asking the lower master to publish a job.

use super::envelope::{VERSION, clear_text, is_cluster_retry};
use super::msgpack::{MapBuilder, Pack, Raw, Value, map_header};

/// Salt's name for the refusal of a key.
pub const AUTHENTICATION_ERROR: &str = "AuthenticationError";
/// Salt's name for the refusal of a user or a function.
pub const AUTHORIZATION_ERROR: &str = "AuthorizationError";

/// The key in a publish's `kwargs` that names the upper master. The lower master stores it with the job, which
/// is how a route outlives the relay.
pub const ORIGIN_KEY: &str = "_relay_origin";

/// The key beside it that names the relay. A later run tells its own jobs by it from those of another daemon.
pub const RELAY_KEY: &str = "_relay_id";

/// The function with which a caller asks minions whether they are still running its job.
pub const FIND_JOB: &str = "saltutil.find_job";

/// A job for the lower master.
#[derive(Clone, PartialEq, Eq)]
pub struct Publish {
    /// How many key and value pairs `body` holds.
    pub fields: u32,
    /// Each field of the load but `cmd` and `key`.
    pub body: Vec<u8>,
    /// Whether `auth_list` limits the job. The master enforces that only under the key of its own user.
    pub restricted: bool,
}

/// What became of a [`Publish`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Published {
    Accepted {
        minions: Vec<String>,
    },
    /// No minion matches the target, and nothing was sent.
    NoMatch,
    /// `name` is Salt's for the error, such as `AuthorizationError`.
    Refused {
        name: String,
        message: String,
    },
    /// The job was surely not published, and may be tried again.
    Unreachable(String),
    /// The job may have been published.
    Unknown(String),
}

impl Publish {
    /// The packed load, without `cmd` and `key`.
    pub fn load(&self) -> Vec<u8> {
        let mut load = Vec::with_capacity(self.body.len() + 8);
        map_header(self.fields as usize, &mut load);
        load.extend_from_slice(&self.body);
        load
    }

    /// The message to send, with the text of one of the master's key files.
    pub fn message(&self, key: &str) -> Vec<u8> {
        let mut load = Vec::with_capacity(self.body.len() + 128);
        map_header(self.fields as usize + 2, &mut load);
        load.extend_from_slice(&self.body);
        ["cmd", "publish", "key", key].iter().for_each(|text| text.pack(&mut load));
        MapBuilder::new().put("enc", "clear").put("version", VERSION).put("load", Raw(&load)).finish()
    }
}

/// A request that a master only echoes.
pub fn ping_message() -> Vec<u8> {
    MapBuilder::new()
        .put("enc", "clear")
        .put("version", VERSION)
        .put("load", MapBuilder::new().put("cmd", "ping"))
        .finish()
}

impl Published {
    pub fn read(reply: &[u8]) -> Self {
        let Ok(reply) = Value::parse(reply) else { return Self::Unknown("the reply is not msgpack".into()) };
        let text = |value: Value| value.as_str().map(String::from);
        if let Some(error) = reply.get("error") {
            return Self::Refused {
                name: error.get("name").and_then(text).unwrap_or_else(|| "PublishError".into()),
                message: text(error.get("message").unwrap_or(error)).unwrap_or_default(),
            };
        }
        if is_cluster_retry(reply) {
            return Self::Unreachable("the master's cluster is not ready".into());
        }
        match reply.get("load").and_then(|load| load.get("jid").zip(load.get("minions"))) {
            Some((jid, _)) if jid.is_nil() => Self::NoMatch,
            Some((_, minions)) => Self::Accepted { minions: minions.items().filter_map(text).collect() },
            None => match clear_text(reply) {
                Some(message) if message.starts_with("bad load") => Self::refused("PublishError", message),
                Some(message) => Self::Unknown(format!("the master said \"{message}\"")),
                None => Self::Unknown("the reply is of no known form".into()),
            },
        }
    }

    pub fn refused(name: &str, message: String) -> Self {
        Self::Refused { name: name.into(), message }
    }

    pub fn is_refused_as(&self, error: &str) -> bool {
        matches!(self, Self::Refused { name, .. } if name == error)
    }
}

/// Leaves the body out, since payloads stay out of logs.
impl std::fmt::Debug for Publish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a job of {} bytes", self.body.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::salt::msgpack::testing::from_json;

    #[test]
    fn each_reply_of_a_master_has_its_meaning() {
        let read = |reply| Published::read(&from_json(&reply));
        let accepted = Published::Accepted { minions: vec!["web1".into()] };
        assert_eq!(read(json!({"load": {"jid": "1", "minions": ["web1"], "missing": []}})), accepted);
        assert_eq!(read(json!({"load": {"jid": null, "minions": [], "error": "none"}})), Published::NoMatch);
        let refused = Published::refused(AUTHORIZATION_ERROR, "no".into());
        assert_eq!(read(json!({"error": {"name": "AuthorizationError", "message": "no"}})), refused);
        assert_eq!(read(json!({"error": "no jid"})), Published::refused("PublishError", "no jid".into()));
        assert!(read(json!("bad load")).is_refused_as("PublishError"));
        assert!(matches!(read(json!({"load": {"cluster_retry": true}})), Published::Unreachable(_)));
        assert!(matches!(read(json!("Some exception handling minion payload")), Published::Unknown(_)));
    }
}
