//! Salt's cryptography, put together from two libraries. No primitive is written here.
//!
//! OpenSSL does RSA and AES-CBC. AWS-LC does what Salt 3008.7 has added: AES-GCM, Ed25519, ML-DSA, X25519 and ML-KEM.

mod algorithms;
mod cbc;
mod crypticle;
mod exchange;
mod gcm;
mod keys;
mod rsa;

use std::cell::RefCell;

pub use algorithms::{EncryptionAlgorithm, KeyType, SigningAlgorithm, Suite, SymmetricAlgorithm};
pub use crypticle::{BadKeyString, Crypticle};
pub use exchange::{BadExchange, Exchange, Parties};
pub use keys::{CryptoError, PrivateKey, PublicKey};

/// What ties a reply to its request: 32 random hex digits.
pub fn nonce() -> String {
    hex::encode(random::<16>())
}

/// For nonces and IVs. A call into OpenSSL's generator costs the same for a few hundred bytes as for one.
fn random<const N: usize>() -> [u8; N] {
    const DRAWN_AT_ONCE: usize = 1024;
    thread_local!(static UNUSED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    UNUSED.with_borrow_mut(|unused| {
        if unused.len() < N {
            unused.resize(DRAWN_AT_ONCE, 0);
            openssl::rand::rand_bytes(unused).expect("the system has a source of randomness");
        }
        let bytes = *unused.last_chunk().expect("it has just been filled");
        unused.truncate(unused.len() - N);
        bytes
    })
}
