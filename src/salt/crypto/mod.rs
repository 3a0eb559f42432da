//! Salt's cryptography, put together from two libraries. No primitive is written here.
//!
//! OpenSSL does RSA and AES-CBC. AWS-LC does what Salt 3008.7 has added: AES-GCM, Ed25519, ML-DSA, X25519 and ML-KEM.

mod algorithms;
mod cbc;
mod crypticle;
mod exchange;
mod gcm;
mod keys;
mod random;
mod rsa;

pub use algorithms::{EncryptionAlgorithm, KeyType, SigningAlgorithm, Suite, SymmetricAlgorithm};
pub use crypticle::{BadKeyString, Crypticle};
pub use exchange::{BadExchange, Exchange, Parties};
pub use keys::{CryptoError, PrivateKey, PublicKey};
pub use random::nonce;
