//! Signing in to a master: the request, and the checks on its answer.
//!
//! Whether the master's key is the right one is for the caller to decide. No `token` is sent: the signature over
//! the nonce already proves that the master holds its key, and a master with `auth_mode: 2` fails on one.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::crypto::{
    BadExchange, BadKeyString, Crypticle, CryptoError, Exchange, Parties, PrivateKey, PublicKey,
    SigningAlgorithm, Suite, SymmetricAlgorithm, nonce,
};
use super::envelope::{VERSION, clear_text};
use super::msgpack::{Bin, Fields, MapBuilder, Value};

/// Who we are to a master.
pub struct Credentials {
    pub id: String,
    pub key: PrivateKey,
    /// A master compares keys as text.
    public_pem: String,
    /// The proof of our key that goes into each request. It never changes.
    pub(super) tok: Vec<u8>,
    pub suite: Suite,
    pub autosign_grains: Vec<(String, String)>,
}

impl Credentials {
    /// Starts with no grains.
    pub fn new(id: &str, key: PrivateKey, public_pem: &str, suite: Suite) -> Result<Self, CryptoError> {
        Ok(Self {
            id: id.into(),
            tok: key.sign_token(b"salt")?,
            key,
            public_pem: public_pem.trim().lines().collect::<Vec<_>>().join("\n"),
            suite,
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
    /// With an `encryption_algorithm` that is a key exchange: our side, and our signature on it.
    exchange: Option<(Exchange, Vec<u8>)>,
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
    algorithm: SigningAlgorithm,
}

impl Signed {
    pub fn is_by(&self, key: &PublicKey) -> bool {
        key.verifies(&self.message, &self.signature, self.algorithm)
    }
}

/// Why a master's answer to a sign-in cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnswer {
    /// An [`Inquiry`](super::inquiry::Inquiry) may find out more.
    #[error("the master refuses the relay's encryption_algorithm or signing_algorithm")]
    Algorithm,
    #[error(
        "the master has symmetric_algorithm: {theirs}, and the relay has {ours}; set the same in the minion file"
    )]
    Cipher { ours: SymmetricAlgorithm, theirs: SymmetricAlgorithm },
    #[error("the master answered the sign-in with \"{0}\"")]
    Unexpected(String),
    #[error("the answer to the sign-in has no valid `{0}`")]
    Field(&'static str),
    #[error("the answer to the sign-in has the nonce of another request")]
    Nonce,
    #[error("the answer to the sign-in fails its {0} signature")]
    Signature(&'static str),
    #[error("the keys in the answer to the sign-in do not open with encryption_algorithm: {0}")]
    Secret(&'static str),
}

impl BadAnswer {
    /// Whether the master may have other algorithms than `ours`. The oldest releases ignore the choice, and answer
    /// with the defaults.
    pub fn may_come_of(&self, ours: Suite) -> bool {
        match self {
            Self::Algorithm => true,
            Self::Cipher { .. } | Self::Nonce => false,
            _ => (ours.signing, ours.encryption) != Default::default(),
        }
    }
}

impl<'a> SignIn<'a> {
    pub fn new(credentials: &'a Credentials) -> Result<Self, CryptoError> {
        let (Credentials { id, key, suite, .. }, nonce) = (credentials, nonce());
        let exchange = match Exchange::begin(suite.encryption, id, &nonce)? {
            Some(exchange) => {
                Some(exchange.sign_offer(key, suite.signing).map(|signature| (exchange, signature))?)
            }
            None => None,
        };
        Ok(Self { credentials, nonce, exchange })
    }

    pub fn request(&self) -> Vec<u8> {
        let us = self.credentials;
        let mut grains = MapBuilder::new();
        for (name, value) in &us.autosign_grains {
            grains.put(name, value);
        }
        let mut load = MapBuilder::new();
        load.put("cmd", "_auth").put("id", &us.id).put("nonce", &self.nonce).put("pub", &us.public_pem);
        load.put("enc_algo", us.suite.encryption.as_str()).put("sig_algo", us.suite.signing.as_str());
        if let Some((exchange, signature)) = &self.exchange {
            load.put("minion_ephemeral", Bin(&exchange.offer)).put("minion_ephemeral_sig", Bin(signature));
        }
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
        let reply = Value::parse(reply).map_err(|_| BadAnswer::Field("load"))?;
        let bytes = |key| reply.get(key)?.as_bytes().map(<[u8]>::to_vec);
        if let (Some(message), Some(signature)) = (bytes("load"), bytes("sig")) {
            return Ok(Signed { message, signature, algorithm: self.credentials.suite.signing });
        }
        Err(match reply.get("load").and_then(|load| load.get("ret")?.as_str()) {
            Some("bad enc algo" | "bad sig algo") => BadAnswer::Algorithm,
            _ => clear_text(reply).map_or(BadAnswer::Field("sig"), BadAnswer::Unexpected),
        })
    }

    fn session(&self, load: &Fields, signed: &Signed) -> Result<Session, BadAnswer> {
        let suite = self.credentials.suite;
        let pem = bytes_of(load, "pub_key")?;
        let master_key = PublicKey::from_pem(pem).map_err(|_| BadAnswer::Field("pub_key"))?;
        if !signed.is_by(&master_key) {
            return Err(BadAnswer::Signature(suite.signing.as_str()));
        }
        let (aes, session) = match &self.exchange {
            Some((exchange, _)) => self.keys_by_exchange(exchange, load, &master_key)?,
            None => self.keys_by_rsa(load, &master_key)?,
        };
        let crypticle = |key, text: &[u8]| match Crypticle::new(text, suite.symmetric) {
            Ok(crypticle) => Ok(Rc::new(crypticle)),
            Err(BadKeyString::For(theirs)) => Err(BadAnswer::Cipher { ours: suite.symmetric, theirs }),
            Err(BadKeyString::NotAKey) => Err(BadAnswer::Field(key)),
        };
        let publications = crypticle("aes", &aes)?;
        let requests = session.map_or(Ok(publications.clone()), |text| crypticle("session", &text))?;
        let endorsement = bytes_of(load, "pub_sig").ok().map(|text| Signed {
            message: pem.to_vec(),
            signature: BASE64_STANDARD.decode(text.trim_ascii()).unwrap_or_default(),
            algorithm: suite.signing,
        });
        // A quoted port in the master's config arrives as text.
        let port = |port: Value| port.as_i64().or_else(|| port.as_str()?.parse().ok())?.try_into().ok();
        let publish_port = load.get("publish_port").and_then(port).ok_or(BadAnswer::Field("publish_port"))?;
        Ok(Session { master_key, endorsement, publish_port, publications, requests })
    }

    fn keys_by_rsa(&self, load: &Fields, master_key: &PublicKey) -> Result<KeyStrings, BadAnswer> {
        let Credentials { key, suite, .. } = self.credentials;
        let open = |field| {
            let sealed = bytes_of(load, field)?;
            let opened = suite.encryption.oaep_hash().and_then(|hash| key.decrypt(sealed, hash).ok());
            opened.ok_or(BadAnswer::Secret(suite.encryption.as_str()))
        };
        let aes = open("aes")?;
        if !master_key
            .verifies_token(hex::encode(openssl::sha::sha256(&aes)).as_bytes(), bytes_of(load, "sig")?)
        {
            return Err(BadAnswer::Signature("X9.31"));
        }
        Ok((aes, load.get("session").map(|_| open("session")).transpose()?))
    }

    fn keys_by_exchange(
        &self,
        exchange: &Exchange,
        load: &Fields,
        master_key: &PublicKey,
    ) -> Result<KeyStrings, BadAnswer> {
        let Credentials { public_pem, suite, .. } = self.credentials;
        let parties = Parties {
            master_key,
            signing: suite.signing,
            master_pem: bytes_of(load, "pub_key")?,
            relay_pem: public_pem.as_bytes(),
        };
        let (answer, signature) =
            (bytes_of(load, "master_ephemeral")?, bytes_of(load, "master_ephemeral_sig")?);
        let wrapped = [bytes_of(load, "aes_wrap")?, bytes_of(load, "session_wrap")?];
        match exchange.finish(answer, signature, wrapped, &parties) {
            Ok([aes, session]) => Ok((aes, Some(session))),
            Err(BadExchange::Signature) => Err(BadAnswer::Signature("key exchange")),
            Err(BadExchange::Secret) => Err(BadAnswer::Secret(suite.encryption.as_str())),
        }
    }
}

/// The texts of the shared key and, if the master gives one, of our own.
type KeyStrings = (Vec<u8>, Option<Vec<u8>>);

fn bytes_of<'a>(load: &Fields<'a>, key: &'static str) -> Result<&'a [u8], BadAnswer> {
    load.get(key).and_then(Value::as_bytes).ok_or(BadAnswer::Field(key))
}

#[cfg(test)]
mod tests;
