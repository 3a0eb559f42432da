//! What a master sends at sign-in: keys in PEM, its part of a key exchange, sealed messages and whole answers.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use syndic_relay::choice::Choice;
use syndic_relay::salt::crypto::{
    Crypticle, EncryptionAlgorithm, KeyType, PrivateKey, PublicKey, SigningAlgorithm, Suite,
    SymmetricAlgorithm,
};
use syndic_relay::salt::inquiry::Inquiry;
use syndic_relay::salt::msgpack::{Bin, MapBuilder, Value};
use syndic_relay::salt::signin::{Answer, Credentials, SignIn};

const SIGNING: SigningAlgorithm = SigningAlgorithm::Ed25519;

static KEYS: LazyLock<Vec<PrivateKey>> =
    LazyLock::new(|| KeyType::ALL.iter().map(|&kind| PrivateKey::generate(kind, 2048).unwrap()).collect());

#[derive(Arbitrary, Debug)]
enum Input<'a> {
    /// A real key file, with `bytes` written over it from `at` on.
    Key {
        key: u8,
        is_private: bool,
        at: u16,
        bytes: &'a [u8],
    },
    /// An answer that the master has signed throughout, so that each check of its fields is reached.
    Exchange {
        algorithm: u8,
        length: u16,
        part: &'a [u8],
        wrapped: [&'a [u8]; 2],
    },
    Sealed {
        is_gcm: bool,
        bytes: &'a [u8],
    },
    Reply(&'a [u8]),
}

libfuzzer_sys::fuzz_target!(|input: Input| match input {
    Input::Key { key, is_private, at, bytes } =>
        read_key(&KEYS[usize::from(key) % KEYS.len()], is_private, at, bytes),
    Input::Exchange { algorithm, length, part, wrapped } => {
        let exchanges: Vec<_> =
            EncryptionAlgorithm::ALL.iter().filter(|it| it.oaep_hash().is_none()).collect();
        // The right lengths are too long to be hit by chance.
        let length = [32, 1088, 1120, 1568].get(usize::from(length % 8)).copied().unwrap_or(length % 2000);
        let part: Vec<u8> = part.iter().chain(&[0]).cycle().take(length.into()).copied().collect();
        answer_exchange(*exchanges[usize::from(algorithm) % exchanges.len()], &part, wrapped);
    }
    Input::Sealed { is_gcm, bytes } => open_sealed(is_gcm, bytes),
    Input::Reply(bytes) => {
        let credentials = credentials(EncryptionAlgorithm::X25519);
        assert!(SignIn::new(&credentials).unwrap().read(bytes).is_err(), "it has guessed the nonce");
        let mut inquiry = Inquiry::new("relay", credentials.suite, None);
        (0..30).find_map(|_| inquiry.read(bytes)).expect("an inquiry ends").to_string();
    }
});

fn read_key(key: &PrivateKey, is_private: bool, at: u16, bytes: &[u8]) {
    let mut pem = if is_private { key.to_pem().unwrap() } else { key.public().unwrap().pem().into() };
    let at = usize::from(at) % pem.len();
    pem.splice(at..pem.len().min(at + bytes.len()), bytes.iter().copied());
    let public = if is_private {
        PrivateKey::from_pem(&pem).and_then(|key| key.public())
    } else {
        PublicKey::from_pem(&pem)
    };
    if let Ok(public) = public {
        assert_eq!(PublicKey::from_pem(public.pem().as_bytes()).unwrap(), public);
        assert!(
            !public.verifies(b"job", bytes, public.key_type().signing()) || public != key.public().unwrap()
        );
    }
}

fn credentials(encryption: EncryptionAlgorithm) -> Credentials {
    let key = &KEYS[KeyType::Ed25519 as usize];
    let suite = Suite { encryption, signing: SIGNING, ..Suite::default() };
    Credentials::new("relay", key.clone(), key.public().unwrap().pem(), suite).unwrap()
}

fn answer_exchange(algorithm: EncryptionAlgorithm, part: &[u8], wrapped: [&[u8]; 2]) {
    let (credentials, master) = (credentials(algorithm), &KEYS[KeyType::Ed25519 as usize]);
    let attempt = SignIn::new(&credentials).unwrap();
    let request = attempt.request();
    let nonce = Value::parse(&request).unwrap().get("load").unwrap().get("nonce").unwrap().as_str().unwrap();

    let hashes = wrapped.map(|key| match algorithm {
        EncryptionAlgorithm::MlKem1024 => openssl::sha::sha384(key).to_vec(),
        _ => openssl::sha::sha256(key).to_vec(),
    });
    let mut signed = vec![algorithm.as_str().as_bytes(), b"relay", nonce.as_bytes(), part];
    signed.extend(part.get(32..).filter(|_| algorithm == EncryptionAlgorithm::X25519MlKem768));
    signed.extend(hashes.iter().map(Vec::as_slice));
    let signature = master.sign(&signed.join(&b"||"[..]), SIGNING).unwrap();

    let mut load = MapBuilder::new();
    load.put("nonce", nonce).put("pub_key", master.public().unwrap().pem()).put("publish_port", 4505);
    load.put("master_ephemeral", Bin(part)).put("master_ephemeral_sig", Bin(&signature));
    let load = load.put("aes_wrap", Bin(wrapped[0])).put("session_wrap", Bin(wrapped[1])).finish();
    let reply = MapBuilder::new()
        .put("load", Bin(&load))
        .put("sig", Bin(&master.sign(&load, SIGNING).unwrap()))
        .finish();
    match attempt.read(&reply) {
        Ok(Answer::Accepted(_) | Answer::Denied(..)) => panic!("it has guessed the secret"),
        Err(error) => assert!(error.to_string().contains("do not open"), "{error}"),
    }
}

fn open_sealed(is_gcm: bool, bytes: &[u8]) {
    let (cipher, digits) = if is_gcm { (SymmetricAlgorithm::Gcm, 43) } else { (SymmetricAlgorithm::Cbc, 75) };
    _ = Crypticle::new(bytes, cipher);
    let key = Crypticle::new(format!("{}=", "A".repeat(digits)).as_bytes(), cipher).unwrap();
    assert_eq!(key.open(bytes), None);
    let mut sealed = Vec::new();
    key.seal(&[bytes], &mut sealed);
    assert_eq!((sealed.len(), key.open(&sealed)), (key.sealed_len(&[bytes]), Some(bytes.into())));
}
