//! AES-256-GCM as Salt frames it: a random 12-byte nonce, the ciphertext, and a 16-byte tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::random::random;

pub const KEY_BYTES: usize = 32;
const TAG: usize = 16;

/// One key.
pub struct Gcm(LessSafeKey);

impl Gcm {
    pub fn new(key: &[u8; KEY_BYTES]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has the cipher's length")))
    }

    pub fn sealed_len(plain: usize) -> usize {
        NONCE_LEN + plain + TAG
    }

    /// Encrypts `parts`, as one plaintext, onto the end of `out`.
    pub fn seal<'a>(&self, parts: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        let nonce = random::<NONCE_LEN>();
        out.extend_from_slice(&nonce);
        let start = out.len();
        parts.for_each(|part| out.extend_from_slice(part));
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::empty(), &mut out[start..]);
        out.extend_from_slice(tag.expect("a request is far below GCM's limit of 64 GB").as_ref());
    }

    /// None if the message or `associated` was altered, or is under another key.
    pub fn open(&self, sealed: &[u8], associated: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let (nonce, mut plain) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        let length = self.0.open_in_place(nonce, Aad::from(associated), &mut plain).ok()?.len();
        plain.truncate(length);
        Some(plain)
    }
}
