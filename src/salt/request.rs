//! An encrypted request to an upper master, and what became of it.

use std::time::SystemTime;

use super::body::Body;
use super::crypto::Crypticle;
use super::envelope::{VERSION, clear_text, is_cluster_retry};
use super::msgpack::{Bin, Kind, MapBuilder, Pack, Value, map_header};
use super::signin::Credentials;

/// What is said of a master that declines [`Request::probe`].
pub const DEMANDS_SIGNATURES: &str = "it has require_minion_sign_messages, and would discard every relayed \
                                      return; turn that off there and restart it";

/// What the relay asks of an upper master. Sealing adds `cmd`, `id`, `nonce`, `ts` and `tok`.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    pub command: &'static str,
    /// How many key and value pairs `body` holds.
    pub fields: u32,
    pub body: Body,
}

/// What became of a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The master's handler ran to its end.
    Done,
    /// The handler answered false. Only [`Request::probe`] gets that.
    Declined,
    /// The handler failed part of the way through.
    Raised,
    /// The master takes other requests but cannot decode this one, and never will.
    Undecodable,
    /// The master did nothing with it, so sending it again repeats nothing.
    NotProcessed(String),
    /// It was lost in flight, so sending it again may repeat it.
    Unknown(String),
    /// The master had it, but did not answer in time or failed outside the handler. What it holds may be the
    /// cause, and sending it again may repeat it.
    Unfinished(String),
}

/// A master's reply to a sealed request.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Settled(Outcome),
    /// Not processed: the key is stale, our own key is gone, `ts` is too old, or the load cannot be decoded.
    BadLoad,
    /// Under another key, as when the key rotated while the handler ran.
    OtherKey,
}

impl Request {
    /// A return with nothing in it, which no master fires or stores. It shows that requests get through. A master
    /// with `require_minion_sign_messages` declines it, though it acknowledges the relayed returns that it discards.
    pub fn probe() -> Self {
        Self { command: "_return", fields: 0, body: Body::default() }
    }

    /// The message to send. The body is read once, as it is encrypted into its place in the envelope.
    pub fn seal(&self, us: &Credentials, key: &Crypticle, nonce: &str, now: SystemTime) -> Vec<u8> {
        let ts = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let mut own = MapBuilder::new();
        own.put("cmd", self.command).put("id", &us.id).put("nonce", nonce).put("ts", ts);
        own.put("tok", Bin(&us.tok));
        let (own_fields, own) = own.into_parts();
        let mut header = Vec::new();
        map_header(self.fields as usize + own_fields as usize, &mut header);
        // Our fields come last, since the last of two equal keys wins.
        let load = [vec![&header[..]], self.body.parts(), vec![&own]].concat();

        let mut envelope = MapBuilder::new();
        envelope.put("enc", "aes").put("version", VERSION).put("id", &us.id);
        envelope.put("enc_algo", us.suite.encryption.as_str()).put("sig_algo", us.suite.signing.as_str());
        let (fields, envelope) = envelope.into_parts();
        let mut out = Vec::new();
        map_header(fields as usize + 1, &mut out);
        out.extend_from_slice(&envelope);
        "load".pack(&mut out);
        rmp::encode::write_bin_len(&mut out, key.sealed_len(&load) as u32).expect("a Vec takes every write");
        key.seal(&load, &mut out);
        out
    }
}

impl Reply {
    pub fn read(reply: &[u8], key: &Crypticle, nonce: &str) -> Self {
        let unknown = |why: &str| Self::Settled(Outcome::Unknown(why.into()));
        let Ok(reply) = Value::parse(reply) else { return unknown("the reply is not msgpack") };
        if let Some(plain) = reply.as_bytes().and_then(|sealed| key.open(sealed)) {
            return match plain.strip_prefix(nonce.as_bytes()).map(Value::parse) {
                None => unknown("the reply has the nonce of another request"),
                // A registration of resources is answered with true.
                Some(Ok(value)) if value.is_nil() || value.as_bool() == Some(true) => {
                    Self::Settled(Outcome::Done)
                }
                Some(Ok(value)) if value.as_bool() == Some(false) => Self::Settled(Outcome::Declined),
                // A version 2 master says this when it no longer holds our key.
                Some(Ok(value)) if value.kind() == Kind::Map && value.is_empty() => Self::BadLoad,
                Some(_) => Self::Settled(Outcome::Raised),
            };
        }
        match clear_text(reply) {
            Some(text) if text.starts_with("bad load") => Self::BadLoad,
            Some(text) => Self::Settled(Outcome::Unfinished(format!("the master said \"{text}\""))),
            None if reply.as_bytes().is_some() => Self::OtherKey,
            None if is_cluster_retry(reply) => {
                Self::Settled(Outcome::NotProcessed("the master's cluster is not ready".into()))
            }
            None => unknown("the reply is of no known form"),
        }
    }
}

/// Leaves the body out, since payloads stay out of logs.
impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} bytes", self.command, self.body.size())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::salt::msgpack::Fields;
    use crate::salt::msgpack::testing::from_json;
    use crate::salt::testing::{RELAY_KEY, credentials, crypticle, seal};

    #[test]
    fn a_sealed_request_holds_its_body_and_our_fields_win() {
        let mut body = MapBuilder::new();
        body.put("events", [1, 2]).put("id", "another");
        let (fields, body) = body.into_parts();
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(9);
        let request = Request { command: "_minion_event", fields, body: body.into() };
        let sealed = request.seal(&credentials(), &crypticle(1), "n", now);

        let envelope = Fields::scan(&sealed).unwrap();
        assert_eq!([envelope.text("enc"), envelope.text("id")], [Some("aes"), Some("relay")]);
        let plain = crypticle(1).open(envelope.get("load").unwrap().as_bytes().unwrap()).unwrap();
        let load = Fields::scan(&plain).unwrap();
        assert_eq!(
            ["cmd", "id", "nonce"].map(|key| load.text(key).unwrap()),
            ["_minion_event", "relay", "n"]
        );
        assert_eq!(load.get("ts").unwrap().as_f64(), Some(9.0));
        assert_eq!(load.get("events").unwrap().raw(), [0x92, 1, 2]);
        let tok = load.get("tok").unwrap().as_bytes().unwrap();
        assert!(RELAY_KEY.public().unwrap().verifies_token(b"salt", tok));
    }

    #[test]
    fn only_a_sealed_nil_with_our_nonce_is_success() {
        let read = |reply: Vec<u8>| Reply::read(&reply, &crypticle(1), "nonce");
        let sealed = |key, plain: &[u8]| read(Bin(&seal(&crypticle(key), plain)).packed());
        let clear = |value| read(from_json(&value));
        assert_eq!(sealed(1, b"nonce\xc0"), Reply::Settled(Outcome::Done));
        assert_eq!(sealed(1, b"nonce\xa0"), Reply::Settled(Outcome::Raised));
        assert_eq!(sealed(1, b"nonce\xc2"), Reply::Settled(Outcome::Declined));
        assert_eq!(sealed(2, b"nonce\xc0"), Reply::OtherKey);
        for reply in [sealed(1, b"nonce\x80"), clear(json!("bad load")), clear(json!({"msg": "bad load"}))] {
            assert_eq!(reply, Reply::BadLoad);
        }
        assert!(matches!(clear(json!({"error": "routing"})), Reply::Settled(Outcome::Unfinished(_))));
        let not_ready = clear(json!({"load": {"cluster_retry": true}}));
        assert!(matches!(not_ready, Reply::Settled(Outcome::NotProcessed(_))), "{not_ready:?}");
        for reply in [sealed(1, b"other\xc0"), clear(json!(null)), read(vec![])] {
            assert!(matches!(reply, Reply::Settled(Outcome::Unknown(_))), "{reply:?}");
        }
    }
}
