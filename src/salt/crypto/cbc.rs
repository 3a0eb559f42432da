//! Salt's default cipher: a 16-byte IV, AES-192-CBC with PKCS#7 padding, then HMAC-SHA256 of both.

use std::cell::RefCell;

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;
use openssl::hash::{DigestBytes, Hasher, MessageDigest};

use super::random::random;

/// The AES key, then the HMAC key.
pub const KEY_BYTES: usize = AES_KEY + MAC;
const AES_KEY: usize = 24;
const MAC: usize = 32;
const BLOCK: usize = 16;

/// So much is encrypted at a time, and signed while it is still in the processor's nearest cache.
const PIECE: usize = 16 << 10;

/// One key, with its key schedules and HMAC states made once.
pub struct Cbc {
    encrypt: RefCell<CipherCtx>,
    decrypt: RefCell<CipherCtx>,
    /// SHA-256 after the inner and the outer key block of HMAC. OpenSSL 3's own HMAC looks its algorithm up anew for
    /// each message, which makes a return of a 100-minion job cost a fifth more in `scripts/bench`.
    keyed: [Hasher; 2],
}

impl Cbc {
    pub fn new(key: &[u8; KEY_BYTES]) -> Result<Self, ErrorStack> {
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
        Ok(Self { encrypt: encrypt.into(), decrypt: decrypt.into(), keyed })
    }

    pub fn sealed_len(plain: usize) -> usize {
        BLOCK + (plain / BLOCK + 1) * BLOCK + MAC
    }

    /// Encrypts `parts`, as one plaintext, straight onto the end of `out`.
    pub fn seal<'a>(
        &self,
        parts: impl Iterator<Item = &'a [u8]>,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorStack> {
        let start = out.len();
        let iv = random::<BLOCK>();
        out.extend_from_slice(&iv);
        let mut cipher = self.encrypt.borrow_mut();
        cipher.encrypt_init(None, None, Some(&iv))?;
        let (mut inner, mut signed) = (self.keyed[0].clone(), start);
        for piece in parts.flat_map(|part| part.chunks(PIECE)) {
            cipher.cipher_update_vec(piece, out)?;
            inner.update(&out[signed..])?;
            signed = out.len();
        }
        cipher.cipher_final_vec(out)?;
        let mac = self.mac(inner, &out[signed..])?;
        out.extend_from_slice(&mac);
        Ok(())
    }

    /// None if the message was altered or is under another key.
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
        Some(plain)
    }

    /// The HMAC of what `inner` has had, and then `rest`.
    fn mac(&self, mut inner: Hasher, rest: &[u8]) -> Result<DigestBytes, ErrorStack> {
        let mut outer = self.keyed[1].clone();
        inner.update(rest)?;
        outer.update(&inner.finish()?)?;
        outer.finish()
    }
}

#[cfg(test)]
mod tests {
    use openssl::{pkey::PKey, sign::Signer, symm};

    use super::*;

    #[test]
    fn a_sealed_message_is_plain_aes_cbc_and_hmac_at_each_length() {
        let key = std::array::from_fn(|at| at as u8);
        let cbc = Cbc::new(&key).unwrap();
        let hmac_key = PKey::hmac(&key[24..]).unwrap();
        for length in (0..50).chain([3 * PIECE, 5 * PIECE + 1]) {
            let plain = vec![7; length];
            let mut sealed = Vec::new();
            cbc.seal([&plain[..length / 3], &plain[length / 3..]].into_iter(), &mut sealed).unwrap();
            assert_eq!(sealed.len(), Cbc::sealed_len(length));

            let (signed, mac) = sealed.split_at(sealed.len() - 32);
            let mut signer = Signer::new(MessageDigest::sha256(), &hmac_key).unwrap();
            assert_eq!(signer.sign_oneshot_to_vec(signed).unwrap(), mac);
            let (iv, ciphertext) = signed.split_at(16);
            let opened = symm::decrypt(symm::Cipher::aes_192_cbc(), &key[..24], Some(iv), ciphertext);
            assert_eq!(opened.unwrap(), plain);
            assert_eq!(cbc.open(&sealed), Some(plain));
        }
    }
}
