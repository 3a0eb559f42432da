//! An upper master that signs the relay in, publishes jobs, and only counts and acknowledges returns.

use std::net::{SocketAddr, TcpListener};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::{Padding, Rsa};
use openssl::sign::Signer;
use syndic_relay::salt::crypticle::Crypticle;
use syndic_relay::salt::msgpack::{Bin, Fields, MapBuilder, Pack, Value};
use syndic_relay::salt::rsa::PrivateKey;

use crate::burst::numbers_in;
use crate::progress::Progress;
use crate::{Result, cipher, zmtp};

const NONCE_KEY: &[u8] = b"\xa5nonce\xd9\x20";
const NONCE_BYTES: usize = 32;

thread_local! {
    static CRYPTICLE: Crypticle = Crypticle::new(BASE64_STANDARD.encode(cipher::KEY).as_bytes()).unwrap();
}

pub struct Upper {
    publisher: TcpListener,
    subscriber: Option<zmtp::Writer>,
}

impl Upper {
    pub fn listen(requests: SocketAddr, publisher: SocketAddr) -> Result<Self> {
        let (key, mut buffer) = (PrivateKey::generate(2048)?, Vec::new());
        zmtp::serve(TcpListener::bind(requests)?, move |request| {
            let load = Fields::scan(request)?.get("load").ok_or("no load")?;
            match load.as_bytes() {
                Some(sealed) => acknowledge(cipher::decrypt(sealed, &mut buffer)?),
                None => sign_in(load, &key, publisher.port()),
            }
        });
        Ok(Self { publisher: TcpListener::bind(publisher)?, subscriber: None })
    }

    pub fn connect(&mut self) -> Result {
        let mut subscriber = zmtp::Reader::accept(&self.publisher, "PUB")?;
        self.subscriber = Some(subscriber.writer.clone());
        thread::spawn(move || while subscriber.next().is_ok() {});
        Ok(())
    }

    pub fn publish(&self, job: &MapBuilder) -> Result {
        let envelope = MapBuilder::new().put("enc", "aes").put("load", Bin(&seal(&[&job.finish()]))).finish();
        Ok(self.subscriber.as_ref().ok_or("the relay has not connected")?.send(&[&envelope])?)
    }
}

fn acknowledge(load: &[u8]) -> Result<Vec<u8>> {
    let nonce = memmem::rfind(load, NONCE_KEY).ok_or("no nonce")? + NONCE_KEY.len();
    let returns = numbers_in(load)?;
    drop(Progress::wait("the end of the hold", |progress| !progress.is_held)?);
    Progress::update(|progress| progress.note_request(&returns));
    Ok(Bin(&seal(&[&load[nonce..nonce + NONCE_BYTES], b"\xc0"])).packed())
}

fn seal(parts: &[&[u8]]) -> Vec<u8> {
    let mut sealed = Vec::new();
    CRYPTICLE.with(|key| key.seal(parts, &mut sealed));
    sealed
}

fn sign_in(request: Value, key: &PrivateKey, publish_port: u16) -> Result<Vec<u8>> {
    let relay_key = Rsa::public_key_from_pem(request.get("pub").and_then(Value::as_bytes).ok_or("no key")?)?;
    let aes = BASE64_STANDARD.encode(cipher::KEY);
    let mut secret = vec![0; relay_key.size() as usize];
    relay_key.public_encrypt(aes.as_bytes(), &mut secret, Padding::PKCS1_OAEP)?;
    let digest = hex::encode(openssl::sha::sha256(aes.as_bytes()));
    let load = MapBuilder::new()
        .put("nonce", request.get("nonce"))
        .put("pub_key", key.public()?.pem())
        .put("publish_port", u32::from(publish_port))
        .put("aes", Bin(&secret))
        .put("sig", Bin(&key.sign_x931(digest.as_bytes())?))
        .finish();
    let key = PKey::private_key_from_pem(&key.to_pem()?)?;
    let signature = Signer::new(MessageDigest::sha1(), &key)?.sign_oneshot_to_vec(&load)?;
    Ok(MapBuilder::new().put("enc", "clear").put("load", Bin(&load)).put("sig", Bin(&signature)).finish())
}
