//! Salt's uses of RSA: OAEP, PKCS#1 v1.5 and PSS signatures, and bare X9.31 signatures.

use openssl::encrypt::Decrypter;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private, Public};
use openssl::rsa::Padding;
use openssl::sign::{RsaPssSaltlen, Signer, Verifier};

/// OpenSSL's `RSA_X931_PADDING`, which the bindings do not name.
const X931: i32 = 5;

pub fn decrypt(key: &PKey<Private>, ciphertext: &[u8], hash: MessageDigest) -> Result<Vec<u8>, ErrorStack> {
    let mut decrypter = Decrypter::new(key)?;
    decrypter.set_rsa_padding(Padding::PKCS1_OAEP)?;
    decrypter.set_rsa_oaep_md(hash)?;
    decrypter.set_rsa_mgf1_md(hash)?;
    let mut plain = vec![0; key.size()];
    let length = decrypter.decrypt(ciphertext, &mut plain)?;
    plain.truncate(length);
    Ok(plain)
}

pub fn sign(
    key: &PKey<Private>,
    message: &[u8],
    hash: MessageDigest,
    is_pss: bool,
) -> Result<Vec<u8>, ErrorStack> {
    let mut signer = Signer::new(hash, key)?;
    if is_pss {
        signer.set_rsa_padding(Padding::PKCS1_PSS)?;
        signer.set_rsa_pss_saltlen(RsaPssSaltlen::MAXIMUM_LENGTH)?;
    }
    signer.sign_oneshot_to_vec(message)
}

pub fn verify(
    key: &PKey<Public>,
    message: &[u8],
    signature: &[u8],
    hash: MessageDigest,
    is_pss: bool,
) -> Result<bool, ErrorStack> {
    let mut verifier = Verifier::new(hash, key)?;
    if is_pss {
        verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
        verifier.set_rsa_pss_saltlen(RsaPssSaltlen::MAXIMUM_LENGTH)?;
    }
    verifier.verify_oneshot(signature, message)
}

/// Signs `message` itself, with no hash.
pub fn sign_x931(key: &PKey<Private>, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let mut signature = vec![0; key.size()];
    key.rsa()?.private_encrypt(message, &mut signature, Padding::from_raw(X931))?;
    Ok(signature)
}

pub fn verifies_x931(key: &PKey<Public>, message: &[u8], signature: &[u8]) -> bool {
    let mut signed = vec![0; key.size()];
    key.rsa()
        .and_then(|rsa| rsa.public_decrypt(signature, &mut signed, Padding::from_raw(X931)))
        .is_ok_and(|length| signed[..length] == *message)
}
