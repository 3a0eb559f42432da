//! Signing in to a master: the request, and the checks on its answer.
//!
//! Whether the master's key is the right one is for the caller to decide. No `token` is sent: the signature over
//! the nonce already proves that the master holds its key, and a master with `auth_mode: 2` fails on one.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::error::ErrorStack;

use super::crypticle::{Crypticle, nonce};
use super::envelope::{VERSION, clear_text};
use super::msgpack::{Bin, Fields, MapBuilder, Value};
use super::rsa::{Hash, PrivateKey, PublicKey};

/// Who we are to a master.
pub struct Credentials {
    pub id: String,
    pub key: PrivateKey,
    /// A master compares keys as text.
    public_pem: String,
    /// The proof of our key that goes into each request. It never changes.
    pub(super) tok: Vec<u8>,
    pub encryption: Hash,
    pub signing: Hash,
    pub autosign_grains: Vec<(String, String)>,
}

impl Credentials {
    /// Starts with Salt's default algorithms and no grains.
    pub fn new(id: &str, key: PrivateKey, public_pem: &str) -> Result<Self, ErrorStack> {
        Ok(Self {
            id: id.into(),
            tok: key.sign_x931(b"salt")?,
            key,
            public_pem: public_pem.trim().lines().collect::<Vec<_>>().join("\n"),
            encryption: Hash::Sha1,
            signing: Hash::Sha1,
            autosign_grains: Vec::new(),
        })
    }

    /// The body of the message that names us on a `tcp` publish connection.
    pub fn introduction(&self, session: &Session) -> Vec<u8> {
        let load = MapBuilder::new().put("id", &self.id).put("tok", Bin(&self.tok)).finish();
        let mut sealed = Vec::new();
        session.publications.seal(&[&load], &mut sealed);
        MapBuilder::new().put("enc", "aes").put("version", VERSION).put("load", Bin(&sealed)).finish()
    }
}

/// One attempt to sign in.
pub struct SignIn<'a> {
    credentials: &'a Credentials,
    nonce: String,
}

/// A master's answer to a sign-in.
pub enum Answer {
    Accepted(Session),
    /// The answer carries no key, so only a pinned one can show who gave it.
    Denied(Denial, Signed),
}

/// Why a master does not let the relay in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Pending,
    Rejected,
    /// The master has reached `max_minions`.
    Full,
}

/// What a master grants.
pub struct Session {
    /// The key that signed the answer.
    pub master_key: PublicKey,
    /// That key as it was sent, with the signature of `master_sign_pubkey`.
    pub endorsement: Option<Signed>,
    pub publish_port: u16,
    /// The key that all of the master's minions share.
    pub publications: Rc<Crypticle>,
    /// Our own key, or the shared one with a master that gives none.
    pub requests: Rc<Crypticle>,
}

/// A message with a signature that has yet to be checked against a trusted key.
#[derive(Clone)]
pub struct Signed {
    message: Vec<u8>,
    signature: Vec<u8>,
    hash: Hash,
}

impl Signed {
    pub fn is_by(&self, key: &PublicKey) -> bool {
        key.verifies(&self.message, &self.signature, self.hash)
    }
}

/// Why a master's answer to a sign-in cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnswer {
    #[error(
        "the master cannot use {0}; set another encryption_algorithm or signing_algorithm in the minion file"
    )]
    Algorithm(&'static str),
    #[error("the master answered the sign-in with \"{0}\"")]
    Unexpected(String),
    #[error("the answer to the sign-in has no valid `{0}`")]
    Field(&'static str),
    #[error("the answer to the sign-in has the nonce of another request")]
    Nonce,
    #[error("the answer to the sign-in fails its {0} signature")]
    Signature(&'static str),
}

impl<'a> SignIn<'a> {
    pub fn new(credentials: &'a Credentials) -> Self {
        Self { credentials, nonce: nonce() }
    }

    pub fn request(&self) -> Vec<u8> {
        let us = self.credentials;
        let mut grains = MapBuilder::new();
        for (name, value) in &us.autosign_grains {
            grains.put(name, value);
        }
        let mut load = MapBuilder::new();
        load.put("cmd", "_auth").put("id", &us.id).put("nonce", &self.nonce).put("pub", &us.public_pem);
        load.put("enc_algo", us.encryption.encryption_name()).put("sig_algo", us.signing.signing_name());
        load.put_some("autosign_grains", (!us.autosign_grains.is_empty()).then_some(grains));
        MapBuilder::new().put("enc", "clear").put("version", VERSION).put("load", load).finish()
    }

    pub fn read(&self, reply: &[u8]) -> Result<Answer, BadAnswer> {
        let signed = self.signed_part(reply)?;
        let load = Fields::scan(&signed.message).map_err(|_| BadAnswer::Field("load"))?;
        if load.text("nonce") != Some(&self.nonce) {
            return Err(BadAnswer::Nonce);
        }
        let denial = match load.get("ret") {
            None => return self.session(&load, &signed).map(Answer::Accepted),
            Some(ret) if ret.as_str() == Some("full") => Denial::Full,
            Some(ret) if ret.is_truthy() => Denial::Pending,
            Some(_) => Denial::Rejected,
        };
        Ok(Answer::Denied(denial, signed))
    }

    fn signed_part(&self, reply: &[u8]) -> Result<Signed, BadAnswer> {
        let us = self.credentials;
        let reply = Value::parse(reply).map_err(|_| BadAnswer::Field("load"))?;
        let bytes = |key| reply.get(key)?.as_bytes().map(<[u8]>::to_vec);
        if let (Some(message), Some(signature)) = (bytes("load"), bytes("sig")) {
            return Ok(Signed { message, signature, hash: us.signing });
        }
        Err(match reply.get("load").and_then(|load| load.get("ret")?.as_str()) {
            Some("bad enc algo") => BadAnswer::Algorithm(us.encryption.encryption_name()),
            Some("bad sig algo") => BadAnswer::Algorithm(us.signing.signing_name()),
            _ => clear_text(reply).map_or(BadAnswer::Field("sig"), BadAnswer::Unexpected),
        })
    }

    fn session(&self, load: &Fields, signed: &Signed) -> Result<Session, BadAnswer> {
        let us = self.credentials;
        let bytes = |key| load.get(key).and_then(Value::as_bytes).ok_or(BadAnswer::Field(key));
        let secret = |key| us.key.decrypt(bytes(key)?, us.encryption).map_err(|_| BadAnswer::Field(key));
        let crypticle = |key, text: &[u8]| Crypticle::new(text).map(Rc::new).ok_or(BadAnswer::Field(key));

        let pem = bytes("pub_key")?;
        let master_key = PublicKey::from_pem(pem).map_err(|_| BadAnswer::Field("pub_key"))?;
        if !signed.is_by(&master_key) {
            return Err(BadAnswer::Signature(us.signing.signing_name()));
        }
        let aes = secret("aes")?;
        if !master_key.verifies_x931(hex::encode(openssl::sha::sha256(&aes)).as_bytes(), bytes("sig")?) {
            return Err(BadAnswer::Signature("X9.31"));
        }
        let publications = crypticle("aes", &aes)?;
        let requests = match load.get("session") {
            Some(_) => crypticle("session", &secret("session")?)?,
            None => publications.clone(),
        };
        let endorsement = bytes("pub_sig").ok().map(|text| Signed {
            message: pem.to_vec(),
            signature: BASE64_STANDARD.decode(text.trim_ascii()).unwrap_or_default(),
            hash: us.signing,
        });
        // A quoted port in the master's config arrives as text.
        let port = |port: Value| port.as_i64().or_else(|| port.as_str()?.parse().ok())?.try_into().ok();
        let publish_port = load.get("publish_port").and_then(port).ok_or(BadAnswer::Field("publish_port"))?;
        Ok(Session { master_key, endorsement, publish_port, publications, requests })
    }
}

#[cfg(test)]
mod tests;
