//! Salt's symmetric cryptography straight from the libraries, with none of the relay's code.

use std::hint::black_box;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::symm::{Cipher, Crypter, Mode};
use syndic_relay::salt::crypto::SymmetricAlgorithm;

use crate::Result;

const AES_KEY: [u8; 24] = [7; 24];
const HMAC_KEY: [u8; 32] = [8; 32];
const GCM_KEY: [u8; 32] = [9; 32];

const BLOCK: usize = 16;
const MAC: usize = 32;

/// The key as a master hands it out.
pub fn key_string(cipher: SymmetricAlgorithm) -> String {
    BASE64_STANDARD.encode(match cipher {
        SymmetricAlgorithm::Cbc => [&AES_KEY[..], &HMAC_KEY].concat(),
        SymmetricAlgorithm::Gcm => GCM_KEY.into(),
    })
}

/// Runs AES-192-CBC and HMAC-SHA256 over `bytes` at their best: as one message, in pieces that stay in the
/// processor's cache.
pub fn floor(bytes: usize) -> Result {
    const PIECE: usize = 16 << 10;
    let (plain, mut sealed) = ([1; PIECE], [0; PIECE + BLOCK]);
    let mut aes = Crypter::new(Cipher::aes_192_cbc(), Mode::Encrypt, &AES_KEY, Some(&[0; BLOCK]))?;
    let hmac_key = PKey::hmac(&HMAC_KEY)?;
    let mut hmac = Signer::new(MessageDigest::sha256(), &hmac_key)?;
    for done in (0..bytes).step_by(PIECE) {
        let length = aes.update(&plain[..PIECE.min(bytes - done)], &mut sealed)?;
        hmac.update(&sealed[..length])?;
    }
    black_box(hmac.sign_to_vec()?);
    Ok(())
}

/// Decrypts GCM where it lies, and CBC into `buffer`. The HMAC is left unchecked, to save its time.
pub fn decrypt<'a>(
    cipher: SymmetricAlgorithm,
    sealed: &'a mut [u8],
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8]> {
    if cipher == SymmetricAlgorithm::Gcm {
        let (nonce, rest) = sealed.split_at_mut(NONCE_LEN);
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &GCM_KEY)?);
        return Ok(key.open_in_place(Nonce::try_assume_unique_for_key(nonce)?, Aad::empty(), rest)?);
    }
    let (iv, ciphertext) = sealed[..sealed.len() - MAC].split_at(BLOCK);
    buffer.resize(buffer.len().max(ciphertext.len() + 2 * BLOCK), 0);
    let mut aes = Crypter::new(Cipher::aes_192_cbc(), Mode::Decrypt, &AES_KEY, Some(iv))?;
    let mut length = aes.update(ciphertext, buffer)?;
    length += aes.finalize(&mut buffer[length..])?;
    Ok(&buffer[..length])
}
