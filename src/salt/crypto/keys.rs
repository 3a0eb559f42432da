//! The key pairs by which masters and relays know each other, of each `key_type`, in the files that Salt writes.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::signature::{
    ED25519, Ed25519KeyPair, KeyPair, ML_DSA_44, ML_DSA_44_SIGNING, ML_DSA_65, ML_DSA_65_SIGNING, ML_DSA_87,
    ML_DSA_87_SIGNING, ParsedPublicKey, PqdsaKeyPair, PqdsaSigningAlgorithm, VerificationAlgorithm,
};
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::{PKey, Private, Public};
use openssl::rsa::Rsa;
use pem::{EncodeConfig, LineEnding, Pem};

use super::algorithms::{KeyType, SigningAlgorithm};
use super::rsa;

const ML_DSA: [(KeyType, &PqdsaSigningAlgorithm); 3] = [
    (KeyType::MlDsa44, &ML_DSA_44_SIGNING),
    (KeyType::MlDsa65, &ML_DSA_65_SIGNING),
    (KeyType::MlDsa87, &ML_DSA_87_SIGNING),
];

const VERIFIERS: [(KeyType, &dyn VerificationAlgorithm); 4] = [
    (KeyType::Ed25519, &ED25519),
    (KeyType::MlDsa44, &ML_DSA_44),
    (KeyType::MlDsa65, &ML_DSA_65),
    (KeyType::MlDsa87, &ML_DSA_87),
];

/// A private key: the relay's own.
#[derive(Clone)]
pub enum PrivateKey {
    Rsa(PKey<Private>),
    Ed25519(Arc<Ed25519KeyPair>),
    MlDsa(KeyType, Arc<PqdsaKeyPair>),
}

/// Why a key could not be read or used.
#[derive(Debug, thiserror::Error)]
pub enum CryptoError {
    #[error("it is not a key of a type that Salt has")]
    NotAKey,
    #[error("the algorithm is for another type of key")]
    OtherType,
    #[error(transparent)]
    OpenSsl(#[from] openssl::error::ErrorStack),
    #[error("AWS-LC failed")]
    AwsLc(#[from] aws_lc_rs::error::Unspecified),
}

impl PrivateKey {
    /// `bits` counts for RSA only.
    pub fn generate(key_type: KeyType, bits: u32) -> Result<Self, CryptoError> {
        Ok(match ML_DSA.into_iter().find(|(level, _)| *level == key_type) {
            Some((_, algorithm)) => Self::MlDsa(key_type, PqdsaKeyPair::generate(algorithm)?.into()),
            None if key_type == KeyType::Ed25519 => Self::Ed25519(Ed25519KeyPair::generate()?.into()),
            None => Self::Rsa(PKey::from_rsa(Rsa::generate(bits)?)?),
        })
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, CryptoError> {
        // Without a passphrase OpenSSL would ask the terminal for one.
        if let Ok(key) = Rsa::private_key_from_pem_passphrase(pem, b"") {
            return Ok(Self::Rsa(PKey::from_rsa(key)?));
        }
        let der = der_of(pem)?;
        if let Ok(key) = Ed25519KeyPair::from_pkcs8(&der) {
            return Ok(Self::Ed25519(key.into()));
        }
        let read = |(level, algorithm)| {
            Some(Self::MlDsa(level, PqdsaKeyPair::from_pkcs8(algorithm, &der).ok()?.into()))
        };
        ML_DSA.into_iter().find_map(read).ok_or(CryptoError::NotAKey)
    }

    /// As Salt writes it: PKCS#1 for RSA, and PKCS#8 for the others.
    pub fn to_pem(&self) -> Result<Vec<u8>, CryptoError> {
        let der = match self {
            Self::Rsa(key) => return Ok(key.rsa()?.private_key_to_pem()?),
            Self::Ed25519(key) => key.to_pkcs8v1()?,
            Self::MlDsa(_, key) => key.to_pkcs8v1()?,
        };
        Ok(pem_of("PRIVATE KEY", der.as_ref()).into())
    }

    pub fn key_type(&self) -> KeyType {
        match self {
            Self::Rsa(_) => KeyType::Rsa,
            Self::Ed25519(_) => KeyType::Ed25519,
            Self::MlDsa(level, _) => *level,
        }
    }

    pub fn public(&self) -> Result<PublicKey, CryptoError> {
        let der: PublicKeyX509Der = match self {
            Self::Rsa(key) => return PublicKey::from_pem(&key.public_key_to_pem()?),
            Self::Ed25519(key) => key.public_key().as_der()?,
            Self::MlDsa(_, key) => key.public_key().as_der()?,
        };
        PublicKey::from_der(der.as_ref())
    }

    pub fn sign(&self, message: &[u8], algorithm: SigningAlgorithm) -> Result<Vec<u8>, CryptoError> {
        match (self, algorithm.rsa_hash()) {
            (Self::Rsa(key), Some(hash)) => Ok(rsa::sign(key, message, hash, algorithm.is_pss())?),
            (Self::Ed25519(key), _) if algorithm == SigningAlgorithm::Ed25519 => {
                Ok(key.try_sign(message)?.as_ref().into())
            }
            (Self::MlDsa(level, key), _) if *level == algorithm.key_type() => {
                let mut signature = vec![0; key.algorithm().signature_len()];
                key.sign(message, &mut signature)?;
                Ok(signature)
            }
            _ => Err(CryptoError::OtherType),
        }
    }

    /// Salt's signature for a short text: a bare X9.31 one with RSA, and otherwise the type's only kind.
    pub fn sign_token(&self, text: &[u8]) -> Result<Vec<u8>, CryptoError> {
        match self {
            Self::Rsa(key) => Ok(rsa::sign_x931(key, text)?),
            _ => self.sign(text, self.key_type().signing()),
        }
    }

    /// Opens RSA-OAEP.
    pub fn decrypt(&self, ciphertext: &[u8], hash: MessageDigest) -> Result<Vec<u8>, CryptoError> {
        let Self::Rsa(key) = self else { return Err(CryptoError::OtherType) };
        Ok(rsa::decrypt(key, ciphertext, hash)?)
    }
}

/// A public key, with the PEM text from which Salt takes its fingerprint.
#[derive(Clone, Debug)]
pub struct PublicKey {
    verifier: Verifier,
    pem: String,
}

/// A public key as its library holds it.
#[derive(Clone, Debug)]
enum Verifier {
    Rsa(PKey<Public>),
    Other(KeyType, ParsedPublicKey),
}

impl PublicKey {
    pub fn from_pem(pem: &[u8]) -> Result<Self, CryptoError> {
        let Ok(rsa) = Rsa::public_key_from_pem(pem).or_else(|_| Rsa::public_key_from_pem_pkcs1(pem)) else {
            return Self::from_der(&der_of(pem)?);
        };
        let pem = pem_of("PUBLIC KEY", &rsa.public_key_to_der()?);
        Ok(Self { verifier: Verifier::Rsa(PKey::from_rsa(rsa)?), pem })
    }

    /// For the types other than RSA.
    fn from_der(der: &[u8]) -> Result<Self, CryptoError> {
        let read = |(key_type, algorithm)| Some((key_type, ParsedPublicKey::new(algorithm, der).ok()?));
        let (key_type, key) = VERIFIERS.into_iter().find_map(read).ok_or(CryptoError::NotAKey)?;
        let pem = pem_of("PUBLIC KEY", key.as_der()?.as_ref());
        Ok(Self { verifier: Verifier::Other(key_type, key), pem })
    }

    /// SubjectPublicKeyInfo, with a final newline.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn key_type(&self) -> KeyType {
        match self.verifier {
            Verifier::Rsa(_) => KeyType::Rsa,
            Verifier::Other(key_type, _) => key_type,
        }
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8], algorithm: SigningAlgorithm) -> bool {
        match &self.verifier {
            Verifier::Rsa(key) => algorithm.rsa_hash().is_some_and(|hash| {
                rsa::verify(key, message, signature, hash, algorithm.is_pss()).unwrap_or(false)
            }),
            Verifier::Other(key_type, key) => {
                *key_type == algorithm.key_type() && key.verify_sig(message, signature).is_ok()
            }
        }
    }

    /// Checks what [`PrivateKey::sign_token`] makes.
    pub fn verifies_token(&self, text: &[u8], signature: &[u8]) -> bool {
        match &self.verifier {
            Verifier::Rsa(key) => rsa::verifies_x931(key, text, signature),
            Verifier::Other(key_type, _) => self.verifies(text, signature, key_type.signing()),
        }
    }

    /// The fingerprints that `salt-key` prints: that of the base64 lines or, on 3008 before 3008.7, that of the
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

fn der_of(pem: &[u8]) -> Result<Vec<u8>, CryptoError> {
    pem::parse(pem).map(Pem::into_contents).map_err(|_| CryptoError::NotAKey)
}

fn pem_of(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choice::Choice;

    fn a_key_of_each_type() -> Vec<PrivateKey> {
        KeyType::ALL.iter().map(|&key_type| PrivateKey::generate(key_type, 2048).unwrap()).collect()
    }

    #[test]
    fn a_key_is_the_same_after_its_files_were_saved_on_any_system() {
        for (key, &key_type) in a_key_of_each_type().into_iter().zip(KeyType::ALL) {
            let (public, private) =
                (key.public().unwrap(), String::from_utf8(key.to_pem().unwrap()).unwrap());
            assert_eq!((key.key_type(), public.key_type()), (key_type, key_type));
            let forms = |text: &str| {
                [text.into(), text.replace('\n', "\r\n"), text.trim().into(), format!("\u{feff}{text}\n\n")]
            };
            for (private, text) in forms(&private).into_iter().zip(forms(public.pem())) {
                assert_eq!(PrivateKey::from_pem(private.as_bytes()).unwrap().public().unwrap(), public);
                assert_eq!(PublicKey::from_pem(text.as_bytes()).unwrap(), public);
            }
            assert!(PrivateKey::from_pem(public.pem().as_bytes()).is_err());
        }
    }

    #[test]
    fn a_signature_holds_only_for_its_message_its_key_and_its_algorithm() {
        let (keys, others) = (a_key_of_each_type(), a_key_of_each_type());
        for &algorithm in SigningAlgorithm::ALL {
            let able: Vec<_> =
                keys.iter().filter_map(|key| Some((key, key.sign(b"job", algorithm).ok()?))).collect();
            let [(key, signature)] = &able[..] else { panic!("{} keys sign with {algorithm}", able.len()) };
            let public = key.public().unwrap();
            let mut passing = SigningAlgorithm::ALL.to_vec();
            passing.retain(|&tried| public.verifies(b"job", signature, tried));
            assert_eq!(passing, [algorithm]);
            assert!(!public.verifies(b"jog", signature, algorithm));
            assert!(
                others.iter().all(|other| !other.public().unwrap().verifies(b"job", signature, algorithm))
            );
        }
    }
}
