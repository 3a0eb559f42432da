//! The master's half of the cryptography, for unit tests.

use std::rc::Rc;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::rsa::{Padding, Rsa};

use super::crypto::{Crypticle, KeyType, PrivateKey, PublicKey, Suite};
use super::msgpack::{Bin, MapBuilder, Value};
use super::signin::{Credentials, Session};

pub static RELAY_KEY: LazyLock<PrivateKey> = LazyLock::new(rsa_key);
pub static MASTER_KEY: LazyLock<PrivateKey> = LazyLock::new(rsa_key);
pub static OTHER_KEY: LazyLock<PrivateKey> = LazyLock::new(rsa_key);

fn rsa_key() -> PrivateKey {
    PrivateKey::generate(KeyType::Rsa, 2048).unwrap()
}

pub fn credentials() -> Credentials {
    Credentials::new("relay", RELAY_KEY.clone(), RELAY_KEY.public().unwrap().pem(), Suite::default()).unwrap()
}

fn key_string(number: u8) -> String {
    BASE64_STANDARD.encode([number; 56])
}

pub fn crypticle(number: u8) -> Crypticle {
    Crypticle::new(key_string(number).as_bytes(), Default::default()).unwrap()
}

pub fn seal(key: &Crypticle, plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::new();
    key.seal(&[plain], &mut sealed);
    sealed
}

pub fn sign(key: &PrivateKey, message: &[u8]) -> Vec<u8> {
    key.sign(message, Default::default()).unwrap()
}

fn encrypt(key: &PublicKey, plain: &[u8]) -> Vec<u8> {
    let key = Rsa::public_key_from_pem(key.pem().as_bytes()).unwrap();
    let mut out = vec![0; key.size() as usize];
    key.public_encrypt(plain, &mut out, Padding::PKCS1_OAEP).unwrap();
    out
}

/// What a master with `master_key` grants when its shared key is `aes`.
pub fn session(master_key: &PrivateKey, aes: u8) -> Session {
    let key = Rc::new(crypticle(aes));
    let master_key = master_key.public().unwrap();
    Session { master_key, endorsement: None, publish_port: 1, publications: key.clone(), requests: key }
}

/// The start of the load that answers the sign-in `request`.
pub fn answer_to(request: &[u8]) -> MapBuilder {
    let nonce = Value::parse(request).unwrap().get("load").unwrap().get("nonce").unwrap();
    MapBuilder::new().put("nonce", nonce).clone()
}

/// The load with which [`MASTER_KEY`] accepts the sign-in `request`.
pub fn acceptance(request: &[u8], aes: u8, session: Option<u8>, publish_port: u16) -> MapBuilder {
    let secret = |number| encrypt(&RELAY_KEY.public().unwrap(), key_string(number).as_bytes());
    let digest = hex::encode(openssl::sha::sha256(key_string(aes).as_bytes()));
    let mut load = answer_to(request);
    load.put("pub_key", MASTER_KEY.public().unwrap().pem()).put("publish_port", u32::from(publish_port));
    load.put("aes", Bin(&secret(aes))).put("sig", Bin(&MASTER_KEY.sign_token(digest.as_bytes()).unwrap()));
    load.put_some("session", session.map(secret).as_deref().map(Bin));
    load
}

/// `load` in an envelope, signed if there is a signer.
pub fn envelope(enc: &str, load: &[u8], signer: Option<&PrivateKey>) -> Vec<u8> {
    let signature = signer.map(|key| sign(key, load));
    MapBuilder::new()
        .put("enc", enc)
        .put("load", Bin(load))
        .put_some("sig", signature.as_deref().map(Bin))
        .finish()
}

/// A job under the shared key `aes`.
pub fn publication(aes: u8, serial: Option<u32>, signer: Option<&PrivateKey>) -> Vec<u8> {
    let load = MapBuilder::new().put("fun", "test.ping").put_some("serial", serial).finish();
    envelope("aes", &seal(&crypticle(aes), &load), signer)
}
