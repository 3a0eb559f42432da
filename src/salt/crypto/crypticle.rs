//! Salt's symmetric encryption of jobs and requests. With either cipher the plaintext starts with `pickle::`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::algorithms::SymmetricAlgorithm;
use super::cbc::Cbc;
use super::gcm::Gcm;

const MARK: &[u8] = b"pickle::";

/// One key, ready for use.
pub struct Crypticle {
    key: Vec<u8>,
    cipher: Cipher,
}

/// The cipher that a key is for.
enum Cipher {
    Cbc(Cbc),
    Gcm(Gcm),
}

/// Why a master's text gives no key.
#[derive(Debug, PartialEq, Eq)]
pub enum BadKeyString {
    NotAKey,
    /// Its length shows that it is for this cipher, and not for the one asked for.
    For(SymmetricAlgorithm),
}

impl Crypticle {
    /// Takes a key as masters hand it out, in base64.
    pub fn new(key_string: &[u8], algorithm: SymmetricAlgorithm) -> Result<Self, BadKeyString> {
        let key = BASE64_STANDARD.decode(key_string.trim_ascii()).map_err(|_| BadKeyString::NotAKey)?;
        let (found, cipher) = match (key[..].try_into(), key[..].try_into()) {
            (Ok(key), _) => (SymmetricAlgorithm::Gcm, Cipher::Gcm(Gcm::new(key))),
            (_, Ok(key)) => {
                (SymmetricAlgorithm::Cbc, Cipher::Cbc(Cbc::new(key).map_err(|_| BadKeyString::NotAKey)?))
            }
            _ => return Err(BadKeyString::NotAKey),
        };
        if found == algorithm { Ok(Self { key, cipher }) } else { Err(BadKeyString::For(found)) }
    }

    /// Tells keys apart, and is safe to store: it is part of the key's SHA-256.
    pub fn id(&self) -> u64 {
        u64::from_le_bytes(*openssl::sha::sha256(&self.key).first_chunk().expect("a digest has 32 bytes"))
    }

    /// How many bytes [`seal`](Self::seal) appends for `parts`.
    pub fn sealed_len(&self, parts: &[&[u8]]) -> usize {
        let plain = MARK.len() + parts.iter().map(|part| part.len()).sum::<usize>();
        match self.cipher {
            Cipher::Cbc(_) => Cbc::sealed_len(plain),
            Cipher::Gcm(_) => Gcm::sealed_len(plain),
        }
    }

    /// Encrypts `parts`, as one plaintext, onto the end of `out`.
    pub fn seal(&self, parts: &[&[u8]], out: &mut Vec<u8>) {
        out.reserve_exact(self.sealed_len(parts));
        let parts = [MARK].into_iter().chain(parts.iter().copied());
        match &self.cipher {
            Cipher::Cbc(cbc) => cbc.seal(parts, out).expect("a cipher that took its key takes any plaintext"),
            Cipher::Gcm(gcm) => gcm.seal(parts, out),
        }
    }

    /// The plaintext after its mark; none if the message was altered or is under another key.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut plain = match &self.cipher {
            Cipher::Cbc(cbc) => cbc.open(sealed)?,
            Cipher::Gcm(gcm) => gcm.open(sealed, b"")?,
        };
        plain.starts_with(MARK).then(|| {
            plain.drain(..MARK.len());
            plain
        })
    }
}

impl PartialEq for Crypticle {
    fn eq(&self, other: &Self) -> bool {
        self.key.len() == other.key.len() && openssl::memcmp::eq(&self.key, &other.key)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use openssl::symm;

    use super::*;
    use crate::salt::testing::seal;

    const KEY_LENGTHS: [(SymmetricAlgorithm, usize); 2] =
        [(SymmetricAlgorithm::Cbc, 56), (SymmetricAlgorithm::Gcm, 32)];

    fn new(key: &[u8], algorithm: SymmetricAlgorithm) -> Result<Crypticle, BadKeyString> {
        Crypticle::new(BASE64_STANDARD.encode(key).as_bytes(), algorithm)
    }

    #[test]
    fn another_library_opens_gcm_and_no_nonce_repeats() {
        let key = new(&[7; 32], SymmetricAlgorithm::Gcm).unwrap();
        let sealed = seal(&key, b"job");
        let ((nonce, ciphertext), tag) =
            (sealed[..sealed.len() - 16].split_at(12), &sealed[sealed.len() - 16..]);
        let opened =
            symm::decrypt_aead(symm::Cipher::aes_256_gcm(), &[7; 32], Some(nonce), b"", ciphertext, tag);
        assert_eq!(opened.unwrap(), b"pickle::job");
        let nonces: HashSet<_> = (0..1000).map(|_| seal(&key, b"job")[..12].to_vec()).collect();
        assert_eq!(nonces.len(), 1000);
    }

    #[test]
    fn an_altered_cut_or_foreign_message_does_not_open() {
        for (algorithm, length) in KEY_LENGTHS {
            let [key, other] = [1, 2].map(|byte| new(&vec![byte; length], algorithm).unwrap());
            let sealed = seal(&key, b"job");
            assert_eq!(sealed.len(), key.sealed_len(&[b"job"]));
            assert_eq!((key.open(&sealed), other.open(&sealed)), (Some(b"job".into()), None));
            for at in 0..sealed.len() {
                let mut altered = sealed.clone();
                altered[at] ^= 1;
                assert_eq!((key.open(&altered), key.open(&sealed[..at])), (None, None));
            }
        }
    }

    #[test]
    fn a_key_for_the_other_cipher_is_refused_and_names_it() {
        for ((theirs, length), (ours, _)) in KEY_LENGTHS.into_iter().zip(KEY_LENGTHS.into_iter().rev()) {
            assert_eq!(new(&vec![1; length], ours).err(), Some(BadKeyString::For(theirs)));
            assert_eq!(new(&[1; 24], ours).err(), Some(BadKeyString::NotAKey));
        }
    }
}
