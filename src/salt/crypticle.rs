//! Salt's symmetric encryption.
//!
//! A message is a 16-byte IV, AES-192-CBC with PKCS#7 padding, then HMAC-SHA256 of both. The plaintext starts with
//! `pickle::`.

use std::cell::RefCell;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;
use openssl::hash::{DigestBytes, Hasher, MessageDigest};

const AES_KEY: usize = 24;
const MAC: usize = 32;
const BLOCK: usize = 16;
const MARK: &[u8] = b"pickle::";

/// So much is encrypted at a time, and signed while it is still in the processor's nearest cache.
const PIECE: usize = 16 << 10;

/// One key, with its key schedules and HMAC states made once.
pub struct Crypticle {
    key: Vec<u8>,
    encrypt: RefCell<CipherCtx>,
    decrypt: RefCell<CipherCtx>,
    /// SHA-256 after the inner and the outer key block of HMAC. OpenSSL 3's own HMAC looks its algorithm up anew for
    /// each message, which makes a return of a 100-minion job cost a fifth more in `scripts/bench`.
    keyed: [Hasher; 2],
}

impl Crypticle {
    /// Takes a key as masters hand it out: base64 of the AES key and the HMAC key.
    pub fn new(key_string: &[u8]) -> Option<Self> {
        let key = BASE64_STANDARD.decode(key_string.trim_ascii()).ok()?;
        (key.len() == AES_KEY + MAC).then(|| Self::from_key(key).ok())?
    }

    fn from_key(key: Vec<u8>) -> Result<Self, ErrorStack> {
        let (aes, hmac) = key.split_at(AES_KEY);
        let (mut encrypt, mut decrypt) = (CipherCtx::new()?, CipherCtx::new()?);
        encrypt.encrypt_init(Some(Cipher::aes_192_cbc()), Some(aes), None)?;
        decrypt.decrypt_init(Some(Cipher::aes_192_cbc()), Some(aes), None)?;
        let keyed = |pad: u8| {
            let mut block = [pad; 64];
            block.iter_mut().zip(hmac).for_each(|(byte, key)| *byte ^= key);
            let mut hasher = Hasher::new(MessageDigest::sha256())?;
            hasher.update(&block).map(|()| hasher)
        };
        let keyed = [keyed(0x36)?, keyed(0x5c)?];
        Ok(Self { key, encrypt: encrypt.into(), decrypt: decrypt.into(), keyed })
    }

    /// Tells keys apart, and is safe to store: it is part of the key's SHA-256.
    pub fn id(&self) -> u64 {
        u64::from_le_bytes(*openssl::sha::sha256(&self.key).first_chunk().expect("a digest has 32 bytes"))
    }

    /// How many bytes [`seal`](Self::seal) appends for a plaintext of `plain` bytes.
    pub fn sealed_len(plain: usize) -> usize {
        BLOCK + ((MARK.len() + plain) / BLOCK + 1) * BLOCK + MAC
    }

    /// Encrypts `parts`, as one plaintext, straight onto the end of `out`.
    pub fn seal(&self, parts: &[&[u8]], out: &mut Vec<u8>) {
        self.try_seal(parts, out).expect("a cipher that took its key takes any plaintext");
    }

    fn try_seal(&self, parts: &[&[u8]], out: &mut Vec<u8>) -> Result<(), ErrorStack> {
        let start = out.len();
        out.reserve_exact(Self::sealed_len(parts.iter().map(|part| part.len()).sum()));
        let iv = random::<BLOCK>();
        out.extend_from_slice(&iv);
        let mut cipher = self.encrypt.borrow_mut();
        cipher.encrypt_init(None, None, Some(&iv))?;
        let (mut inner, mut signed) = (self.keyed[0].clone(), start);
        for piece in [MARK].iter().chain(parts).flat_map(|part| part.chunks(PIECE)) {
            cipher.cipher_update_vec(piece, out)?;
            inner.update(&out[signed..])?;
            signed = out.len();
        }
        cipher.cipher_final_vec(out)?;
        let mac = self.mac(inner, &out[signed..])?;
        out.extend_from_slice(&mac);
        Ok(())
    }

    /// The plaintext after its mark; none if the message was altered or is under another key.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (signed, mac) = sealed.split_last_chunk::<MAC>()?;
        if !openssl::memcmp::eq(&self.mac(self.keyed[0].clone(), signed).ok()?, mac) {
            return None;
        }
        let (iv, ciphertext) = signed.split_at_checked(BLOCK)?;
        let mut plain = Vec::with_capacity(signed.len());
        let mut cipher = self.decrypt.borrow_mut();
        cipher.decrypt_init(None, None, Some(iv)).ok()?;
        cipher.cipher_update_vec(ciphertext, &mut plain).ok()?;
        cipher.cipher_final_vec(&mut plain).ok()?;
        plain.starts_with(MARK).then(|| {
            plain.drain(..MARK.len());
            plain
        })
    }

    /// The HMAC of what `inner` has had, and then `rest`.
    fn mac(&self, mut inner: Hasher, rest: &[u8]) -> Result<DigestBytes, ErrorStack> {
        let mut outer = self.keyed[1].clone();
        inner.update(rest)?;
        outer.update(&inner.finish()?)?;
        outer.finish()
    }
}

impl PartialEq for Crypticle {
    fn eq(&self, other: &Self) -> bool {
        openssl::memcmp::eq(&self.key, &other.key)
    }
}

/// What ties a reply to its request: 32 random hex digits.
pub fn nonce() -> String {
    hex::encode(random::<16>())
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has a source of randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use openssl::{pkey::PKey, sign::Signer, symm};

    use super::*;
    use crate::salt::testing::{crypticle, seal};

    #[test]
    fn a_sealed_message_is_plain_aes_cbc_and_hmac_at_each_length() {
        let key: Vec<u8> = (0..56).collect();
        let crypticle = Crypticle::new(BASE64_STANDARD.encode(&key).as_bytes()).unwrap();
        let hmac_key = PKey::hmac(&key[24..]).unwrap();
        for length in (0..50).chain([3 * PIECE, 5 * PIECE + 1]) {
            let plain = vec![7; length];
            let mut sealed = Vec::new();
            crypticle.seal(&[&plain[..length / 3], &plain[length / 3..]], &mut sealed);
            assert_eq!(sealed.len(), Crypticle::sealed_len(length));

            let (signed, mac) = sealed.split_at(sealed.len() - 32);
            let mut signer = Signer::new(MessageDigest::sha256(), &hmac_key).unwrap();
            assert_eq!(signer.sign_oneshot_to_vec(signed).unwrap(), mac);
            let (iv, ciphertext) = signed.split_at(16);
            let opened = symm::decrypt(symm::Cipher::aes_192_cbc(), &key[..24], Some(iv), ciphertext);
            assert_eq!(opened.unwrap(), [b"pickle::", &plain[..]].concat());
            assert_eq!(crypticle.open(&sealed), Some(plain));
        }
    }

    #[test]
    fn an_altered_cut_or_foreign_message_does_not_open() {
        let sealed = seal(&crypticle(1), b"job");
        assert_eq!(crypticle(2).open(&sealed), None);
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert_eq!(crypticle(1).open(&altered), None);
            assert_eq!(crypticle(1).open(&sealed[..at]), None);
        }
    }
}
