//! Salt's symmetric cryptography straight from OpenSSL, with none of the relay's code.

use std::hint::black_box;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::symm::{Cipher, Crypter, Mode};

use crate::Result;

/// The AES key, then the HMAC key.
pub const KEY: [u8; 56] = [7; 56];

const AES_KEY: usize = 24;
const BLOCK: usize = 16;
const MAC: usize = 32;

/// Runs AES-192-CBC and HMAC-SHA256 over `bytes` at their best: as one message, in pieces that stay in the
/// processor's cache.
pub fn floor(bytes: usize) -> Result {
    const PIECE: usize = 16 << 10;
    let (plain, mut sealed) = ([1; PIECE], [0; PIECE + BLOCK]);
    let mut aes = Crypter::new(Cipher::aes_192_cbc(), Mode::Encrypt, &KEY[..AES_KEY], Some(&[0; BLOCK]))?;
    let hmac_key = PKey::hmac(&KEY[AES_KEY..])?;
    let mut hmac = Signer::new(MessageDigest::sha256(), &hmac_key)?;
    for done in (0..bytes).step_by(PIECE) {
        let length = aes.update(&plain[..PIECE.min(bytes - done)], &mut sealed)?;
        hmac.update(&sealed[..length])?;
    }
    black_box(hmac.sign_to_vec()?);
    Ok(())
}

/// Decrypts into `buffer`, and leaves the signature unchecked to save its time.
pub fn decrypt<'a>(sealed: &[u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let (iv, ciphertext) = sealed[..sealed.len() - MAC].split_at(BLOCK);
    buffer.resize(buffer.len().max(ciphertext.len() + 2 * BLOCK), 0);
    let mut aes = Crypter::new(Cipher::aes_192_cbc(), Mode::Decrypt, &KEY[..AES_KEY], Some(iv))?;
    let mut length = aes.update(ciphertext, buffer)?;
    length += aes.finalize(&mut buffer[length..])?;
    Ok(&buffer[..length])
}
