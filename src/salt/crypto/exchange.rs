//! The key exchanges by which a master hands over its symmetric keys without RSA.
//!
//! The relay sends public keys that it has made for this sign-in alone: an X25519 key, an ML-KEM key, or one after
//! the other. The master answers with its own X25519 key, an ML-KEM ciphertext, or both. From the secrets that both
//! sides then share, HKDF makes the AES-GCM key under which the symmetric keys come. Each side signs its part.

use aws_lc_rs::agreement::{self, UnparsedPublicKey, X25519};
use aws_lc_rs::digest::{self, SHA256, SHA384};
use aws_lc_rs::hkdf::{HKDF_SHA256, HKDF_SHA384, Salt};
use aws_lc_rs::kem::{DecapsulationKey, ML_KEM_768, ML_KEM_1024};

use super::algorithms::{EncryptionAlgorithm, SigningAlgorithm};
use super::gcm::{self, Gcm};
use super::keys::{CryptoError, PrivateKey, PublicKey};

const X25519_BYTES: usize = 32;
const SEPARATOR: &[u8] = b"||";

/// The relay's side of one exchange.
pub struct Exchange {
    algorithm: EncryptionAlgorithm,
    id: String,
    nonce: String,
    x25519: Option<agreement::PrivateKey>,
    ml_kem: Option<DecapsulationKey>,
    /// The public halves, for the sign-in's `minion_ephemeral`.
    pub offer: Vec<u8>,
}

/// The lasting keys of both sides, to which the exchange is bound.
pub struct Parties<'a> {
    pub master_key: &'a PublicKey,
    pub signing: SigningAlgorithm,
    /// The texts of both public keys, exactly as they were sent.
    pub master_pem: &'a [u8],
    pub relay_pem: &'a [u8],
}

/// Why the master's part of an exchange gives no keys.
#[derive(Debug, PartialEq, Eq)]
pub enum BadExchange {
    Signature,
    Secret,
}

impl Exchange {
    /// None if the algorithm is no key exchange. `id` and `nonce` are those of the sign-in.
    pub fn begin(algorithm: EncryptionAlgorithm, id: &str, nonce: &str) -> Result<Option<Self>, CryptoError> {
        let (has_x25519, ml_kem) = match algorithm {
            EncryptionAlgorithm::X25519 => (true, None),
            EncryptionAlgorithm::X25519MlKem768 => (true, Some(&ML_KEM_768)),
            EncryptionAlgorithm::MlKem768 => (false, Some(&ML_KEM_768)),
            EncryptionAlgorithm::MlKem1024 => (false, Some(&ML_KEM_1024)),
            _ => return Ok(None),
        };
        let x25519 = has_x25519.then(|| agreement::PrivateKey::generate(&X25519)).transpose()?;
        let ml_kem = ml_kem.map(DecapsulationKey::generate).transpose()?;
        let mut offer = Vec::new();
        if let Some(key) = &x25519 {
            offer.extend_from_slice(key.compute_public_key()?.as_ref());
        }
        if let Some(key) = &ml_kem {
            offer.extend_from_slice(key.encapsulation_key()?.key_bytes()?.as_ref());
        }
        Ok(Some(Self { algorithm, id: id.into(), nonce: nonce.into(), x25519, ml_kem, offer }))
    }

    pub fn sign_offer(&self, key: &PrivateKey, signing: SigningAlgorithm) -> Result<Vec<u8>, CryptoError> {
        key.sign(&self.transcript(&self.offer, None), signing)
    }

    /// Opens `wrapped`, the master's shared key and the relay's own. `answer` is the master's part.
    pub fn finish(
        &self,
        answer: &[u8],
        signature: &[u8],
        wrapped: [&[u8]; 2],
        parties: &Parties,
    ) -> Result<[Vec<u8>; 2], BadExchange> {
        let x25519_bytes = if self.x25519.is_some() { X25519_BYTES } else { 0 };
        let (point, ciphertext) = answer.split_at_checked(x25519_bytes).ok_or(BadExchange::Secret)?;
        // The hybrid alone names its ML-KEM ciphertext a second time.
        let hybrid = (self.algorithm == EncryptionAlgorithm::X25519MlKem768).then_some(ciphertext);
        let transcript = self.transcript(answer, hybrid);
        let signed = [&transcript[..], &self.hash(wrapped[0]), &self.hash(wrapped[1])].join(SEPARATOR);
        if !parties.master_key.verifies(&signed, signature, parties.signing) {
            return Err(BadExchange::Signature);
        }
        let secret = self.shared_secret(point, ciphertext).ok_or(BadExchange::Secret)?;
        let key = self.wrapping_key(&secret, parties, hybrid).ok_or(BadExchange::Secret)?;
        let open = |wrapped| key.open(wrapped, &transcript).ok_or(BadExchange::Secret);
        Ok([open(wrapped[0])?, open(wrapped[1])?])
    }

    fn shared_secret(&self, point: &[u8], ciphertext: &[u8]) -> Option<Vec<u8>> {
        let mut secret =
            match &self.x25519 {
                Some(key) => agreement::agree(key, UnparsedPublicKey::new(&X25519, point), (), |secret| {
                    Ok(secret.to_vec())
                })
                .ok()?,
                None => Vec::new(),
            };
        match &self.ml_kem {
            Some(key) => secret.extend_from_slice(key.decapsulate(ciphertext.into()).ok()?.as_ref()),
            None if !ciphertext.is_empty() => return None,
            None => {}
        }
        Some(secret)
    }

    fn wrapping_key(&self, secret: &[u8], parties: &Parties, hybrid: Option<&[u8]>) -> Option<Gcm> {
        let label = format!("salt-auth {} v1", self.algorithm);
        let named = [&label, &self.id, &self.nonce].map(|text| text.as_bytes().to_vec());
        let hashed =
            [parties.master_pem, parties.relay_pem].into_iter().chain(hybrid).map(|part| self.hash(part));
        let info = named.into_iter().chain(hashed).collect::<Vec<_>>().join(SEPARATOR);
        let hkdf = if self.has_sha384() { HKDF_SHA384 } else { HKDF_SHA256 };
        let mut key = [0; gcm::KEY_BYTES];
        Salt::none(hkdf)
            .extract(secret)
            .expand(&[&info], &aws_lc_rs::aead::AES_256_GCM)
            .ok()?
            .fill(&mut key)
            .ok()?;
        Some(Gcm::new(&key))
    }

    /// What binds one side's `part` to this sign-in.
    fn transcript(&self, part: &[u8], hybrid: Option<&[u8]>) -> Vec<u8> {
        let fields = [self.algorithm.as_str().as_bytes(), self.id.as_bytes(), self.nonce.as_bytes(), part];
        fields.into_iter().chain(hybrid).collect::<Vec<_>>().join(SEPARATOR)
    }

    fn hash(&self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(if self.has_sha384() { &SHA384 } else { &SHA256 }, bytes).as_ref().into()
    }

    fn has_sha384(&self) -> bool {
        self.algorithm == EncryptionAlgorithm::MlKem1024
    }
}
