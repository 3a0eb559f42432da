//! Salt's uses of RSA: OAEP, PKCS#1 v1.5 signatures, bare X9.31 signatures and fingerprints.

use openssl::encrypt::Decrypter;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::{PKey, Private, Public};
use openssl::rsa::{Padding, Rsa};
use openssl::sign::{Signer, Verifier};

/// OpenSSL's `RSA_X931_PADDING`, which the bindings do not name.
const X931: i32 = 5;

/// The hash of an encryption or signing algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha1,
    Sha224,
}

impl Hash {
    pub fn encryption_name(self) -> &'static str {
        match self {
            Self::Sha1 => "OAEP-SHA1",
            Self::Sha224 => "OAEP-SHA224",
        }
    }

    pub fn signing_name(self) -> &'static str {
        match self {
            Self::Sha1 => "PKCS1v15-SHA1",
            Self::Sha224 => "PKCS1v15-SHA224",
        }
    }

    pub fn from_signing_name(name: &str) -> Option<Self> {
        [Self::Sha1, Self::Sha224].into_iter().find(|hash| hash.signing_name() == name)
    }

    pub(super) fn digest(self) -> MessageDigest {
        match self {
            Self::Sha1 => MessageDigest::sha1(),
            Self::Sha224 => MessageDigest::sha224(),
        }
    }
}

/// An RSA private key: the relay's own.
#[derive(Clone)]
pub struct PrivateKey(pub(super) PKey<Private>);

impl PrivateKey {
    pub fn generate(bits: u32) -> Result<Self, ErrorStack> {
        PKey::from_rsa(Rsa::generate(bits)?).map(Self)
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, ErrorStack> {
        // Without a passphrase OpenSSL would ask the terminal for one.
        PKey::from_rsa(Rsa::private_key_from_pem_passphrase(pem, b"")?).map(Self)
    }

    /// PKCS#1, as Salt writes it.
    pub fn to_pem(&self) -> Result<Vec<u8>, ErrorStack> {
        self.0.rsa()?.private_key_to_pem()
    }

    pub fn public(&self) -> Result<PublicKey, ErrorStack> {
        PublicKey::from_pem(&self.0.public_key_to_pem()?)
    }

    pub fn decrypt(&self, ciphertext: &[u8], hash: Hash) -> Result<Vec<u8>, ErrorStack> {
        let mut decrypter = Decrypter::new(&self.0)?;
        decrypter.set_rsa_padding(Padding::PKCS1_OAEP)?;
        decrypter.set_rsa_oaep_md(hash.digest())?;
        decrypter.set_rsa_mgf1_md(hash.digest())?;
        let mut plain = vec![0; self.0.size()];
        let length = decrypter.decrypt(ciphertext, &mut plain)?;
        plain.truncate(length);
        Ok(plain)
    }

    /// A PKCS#1 v1.5 signature over SHA-256.
    pub fn sign_sha256(&self, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        Signer::new(MessageDigest::sha256(), &self.0)?.sign_oneshot_to_vec(message)
    }

    /// Signs `message` itself, with no hash.
    pub fn sign_x931(&self, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let mut signature = vec![0; self.0.size()];
        self.0.rsa()?.private_encrypt(message, &mut signature, Padding::from_raw(X931))?;
        Ok(signature)
    }
}

/// An RSA public key, with the PEM text from which Salt takes its fingerprint.
#[derive(Clone, Debug)]
pub struct PublicKey {
    pub(super) key: PKey<Public>,
    pem: String,
}

impl PublicKey {
    pub fn from_pem(pem: &[u8]) -> Result<Self, ErrorStack> {
        let rsa = Rsa::public_key_from_pem(pem).or_else(|_| Rsa::public_key_from_pem_pkcs1(pem))?;
        let pem = String::from_utf8_lossy(&rsa.public_key_to_pem()?).into_owned();
        Ok(Self { key: PKey::from_rsa(rsa)?, pem })
    }

    /// SubjectPublicKeyInfo, with a final newline.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Checks a PKCS#1 v1.5 signature.
    pub fn verifies(&self, message: &[u8], signature: &[u8], hash: Hash) -> bool {
        self.verifies_over(hash.digest(), message, signature)
    }

    pub fn verifies_sha256(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verifies_over(MessageDigest::sha256(), message, signature)
    }

    fn verifies_over(&self, digest: MessageDigest, message: &[u8], signature: &[u8]) -> bool {
        Verifier::new(digest, &self.key)
            .and_then(|mut verifier| verifier.verify_oneshot(signature, message))
            .unwrap_or(false)
    }

    pub fn verifies_x931(&self, message: &[u8], signature: &[u8]) -> bool {
        let mut signed = vec![0; self.key.size()];
        self.key
            .rsa()
            .and_then(|rsa| rsa.public_decrypt(signature, &mut signed, Padding::from_raw(X931)))
            .is_ok_and(|length| signed[..length] == *message)
    }

    /// The fingerprints that `salt-key` prints: up to 3007 that of the base64 lines, and from 3008 that of the
    /// whole file, which may or may not end in a newline.
    pub fn fingerprints(&self, digest: MessageDigest) -> [String; 3] {
        let base64: String = self.pem.split_inclusive('\n').filter(|line| !line.starts_with('-')).collect();
        [&base64, &self.pem, self.pem.trim_end()].map(|text: &str| {
            let sum = hash(digest, text.as_bytes()).map(|sum| sum.to_vec()).unwrap_or_default();
            sum.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
        })
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.pem == other.pem
    }
}
