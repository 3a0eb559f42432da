//! The values of Salt's settings for cryptography.

use openssl::hash::MessageDigest;

/// The algorithms with which the relay signs in. A master of 3008.7 or later must have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Suite {
    pub encryption: EncryptionAlgorithm,
    /// It decides the [`KeyType`].
    pub signing: SigningAlgorithm,
    pub symmetric: SymmetricAlgorithm,
}

choice! {
    /// `encryption_algorithm`: how a master hands over its symmetric keys.
    EncryptionAlgorithm {
        #[default] OaepSha1 = "OAEP-SHA1", OaepSha224 = "OAEP-SHA224", OaepSha256 = "OAEP-SHA256",
        OaepSha384 = "OAEP-SHA384", OaepSha512 = "OAEP-SHA512",
        X25519 = "X25519-HKDF-SHA256", X25519MlKem768 = "X25519-MLKEM768-HKDF-SHA256",
        MlKem768 = "MLKEM768-HKDF-SHA256", MlKem1024 = "MLKEM1024-HKDF-SHA384",
    }
}

choice! {
    /// `signing_algorithm`, and a master's `publish_signing_algorithm`.
    SigningAlgorithm {
        #[default] Pkcs1Sha1 = "PKCS1v15-SHA1", Pkcs1Sha224 = "PKCS1v15-SHA224", Pkcs1Sha256 = "PKCS1v15-SHA256",
        Pkcs1Sha384 = "PKCS1v15-SHA384", Pkcs1Sha512 = "PKCS1v15-SHA512",
        PssSha256 = "PSS-SHA256", PssSha384 = "PSS-SHA384", PssSha512 = "PSS-SHA512",
        Ed25519 = "Ed25519-NONE", MlDsa44 = "MLDSA44-NONE", MlDsa65 = "MLDSA65-NONE", MlDsa87 = "MLDSA87-NONE",
    }
}

choice! {
    /// `key_type`.
    KeyType {
        #[default] Rsa = "rsa", Ed25519 = "ed25519", MlDsa44 = "mldsa44", MlDsa65 = "mldsa65", MlDsa87 = "mldsa87",
    }
}

choice! {
    /// `symmetric_algorithm`: the cipher of jobs and requests.
    SymmetricAlgorithm { #[default] Cbc = "aes-192-cbc-hmac-sha256", Gcm = "aes-256-gcm-sha384" }
}

impl Suite {
    /// Whether earlier releases lack one of the algorithms of the sign-in.
    pub fn needs_3008_7(self) -> bool {
        self.encryption > EncryptionAlgorithm::OaepSha224 || self.signing > SigningAlgorithm::Pkcs1Sha224
    }
}

impl EncryptionAlgorithm {
    /// None for a key exchange, which needs no RSA key.
    pub fn oaep_hash(self) -> Option<MessageDigest> {
        match self {
            Self::OaepSha1 => Some(MessageDigest::sha1()),
            Self::OaepSha224 => Some(MessageDigest::sha224()),
            Self::OaepSha256 => Some(MessageDigest::sha256()),
            Self::OaepSha384 => Some(MessageDigest::sha384()),
            Self::OaepSha512 => Some(MessageDigest::sha512()),
            Self::X25519 | Self::X25519MlKem768 | Self::MlKem768 | Self::MlKem1024 => None,
        }
    }
}

impl SigningAlgorithm {
    /// The only type of key that can make such a signature.
    pub fn key_type(self) -> KeyType {
        match self {
            Self::Ed25519 => KeyType::Ed25519,
            Self::MlDsa44 => KeyType::MlDsa44,
            Self::MlDsa65 => KeyType::MlDsa65,
            Self::MlDsa87 => KeyType::MlDsa87,
            _ => KeyType::Rsa,
        }
    }

    /// None for an algorithm that is not RSA's.
    pub(super) fn rsa_hash(self) -> Option<MessageDigest> {
        match self {
            Self::Pkcs1Sha1 => Some(MessageDigest::sha1()),
            Self::Pkcs1Sha224 => Some(MessageDigest::sha224()),
            Self::Pkcs1Sha256 | Self::PssSha256 => Some(MessageDigest::sha256()),
            Self::Pkcs1Sha384 | Self::PssSha384 => Some(MessageDigest::sha384()),
            Self::Pkcs1Sha512 | Self::PssSha512 => Some(MessageDigest::sha512()),
            Self::Ed25519 | Self::MlDsa44 | Self::MlDsa65 | Self::MlDsa87 => None,
        }
    }

    pub(super) fn is_pss(self) -> bool {
        matches!(self, Self::PssSha256 | Self::PssSha384 | Self::PssSha512)
    }
}

impl KeyType {
    /// The type's only algorithm or, for RSA, one that is sound and that every library has.
    pub fn signing(self) -> SigningAlgorithm {
        match self {
            Self::Rsa => SigningAlgorithm::Pkcs1Sha256,
            Self::Ed25519 => SigningAlgorithm::Ed25519,
            Self::MlDsa44 => SigningAlgorithm::MlDsa44,
            Self::MlDsa65 => SigningAlgorithm::MlDsa65,
            Self::MlDsa87 => SigningAlgorithm::MlDsa87,
        }
    }
}
