//! An upper master that signs the relay in, publishes jobs, and only counts and acknowledges returns.

use std::cell::OnceCell;
use std::net::{SocketAddr, TcpListener};
use std::thread;

use memchr::memmem;
use openssl::rsa::{Padding, Rsa};
use syndic_relay::salt::crypto::{Crypticle, KeyType, PrivateKey, SymmetricAlgorithm};
use syndic_relay::salt::msgpack::{Bin, Fields, MapBuilder, Pack, Value};

use crate::burst::numbers_in;
use crate::progress::Progress;
use crate::{Result, cipher, zmtp};

const NONCE_KEY: &[u8] = b"\xa5nonce\xd9\x20";
const NONCE_BYTES: usize = 32;

pub struct Upper {
    cipher: SymmetricAlgorithm,
    publisher: TcpListener,
    subscriber: Option<zmtp::Writer>,
}

impl Upper {
    pub fn listen(requests: SocketAddr, publisher: SocketAddr, cipher: SymmetricAlgorithm) -> Result<Self> {
        let (key, mut buffer) = (PrivateKey::generate(KeyType::Rsa, 2048)?, Vec::new());
        zmtp::serve(TcpListener::bind(requests)?, move |request| {
            let load = Fields::scan(request)?.get("load").ok_or("no load")?;
            let Some(length) = load.as_bytes().map(<[u8]>::len) else {
                return sign_in(load, &key, publisher.port(), cipher);
            };
            // The relay puts the load last.
            let (_, sealed) = request.split_at_mut(request.len() - length);
            acknowledge(cipher::decrypt(cipher, sealed, &mut buffer)?, cipher)
        });
        Ok(Self { cipher, publisher: TcpListener::bind(publisher)?, subscriber: None })
    }

    pub fn connect(&mut self) -> Result {
        let mut subscriber = zmtp::Reader::accept(&self.publisher, "PUB")?;
        self.subscriber = Some(subscriber.writer.clone());
        thread::spawn(move || while subscriber.next().is_ok() {});
        Ok(())
    }

    pub fn publish(&self, job: &MapBuilder) -> Result {
        let envelope = MapBuilder::new()
            .put("enc", "aes")
            .put("load", Bin(&seal(&[&job.finish()], self.cipher)))
            .finish();
        Ok(self.subscriber.as_ref().ok_or("the relay has not connected")?.send(&[&envelope])?)
    }
}

fn acknowledge(load: &[u8], cipher: SymmetricAlgorithm) -> Result<Vec<u8>> {
    let nonce = memmem::rfind(load, NONCE_KEY).ok_or("no nonce")? + NONCE_KEY.len();
    let returns = numbers_in(load)?;
    drop(Progress::wait("the end of the hold", |progress| !progress.is_held)?);
    Progress::update(|progress| progress.note_request(&returns));
    Ok(Bin(&seal(&[&load[nonce..nonce + NONCE_BYTES], b"\xc0"], cipher)).packed())
}

fn seal(parts: &[&[u8]], cipher: SymmetricAlgorithm) -> Vec<u8> {
    thread_local!(static KEY: OnceCell<Crypticle> = const { OnceCell::new() });
    let new = || Crypticle::new(cipher::key_string(cipher).as_bytes(), cipher).unwrap();
    let mut sealed = Vec::new();
    KEY.with(|key| key.get_or_init(new).seal(parts, &mut sealed));
    sealed
}

fn sign_in(
    request: Value,
    key: &PrivateKey,
    publish_port: u16,
    cipher: SymmetricAlgorithm,
) -> Result<Vec<u8>> {
    let relay_key = Rsa::public_key_from_pem(request.get("pub").and_then(Value::as_bytes).ok_or("no key")?)?;
    let aes = cipher::key_string(cipher);
    let mut secret = vec![0; relay_key.size() as usize];
    relay_key.public_encrypt(aes.as_bytes(), &mut secret, Padding::PKCS1_OAEP)?;
    let digest = hex::encode(openssl::sha::sha256(aes.as_bytes()));
    let load = MapBuilder::new()
        .put("nonce", request.get("nonce"))
        .put("pub_key", key.public()?.pem())
        .put("publish_port", u32::from(publish_port))
        .put("aes", Bin(&secret))
        .put("sig", Bin(&key.sign_token(digest.as_bytes())?))
        .finish();
    let signature = key.sign(&load, Default::default())?;
    Ok(MapBuilder::new().put("enc", "clear").put("load", Bin(&load)).put("sig", Bin(&signature)).finish())
}
