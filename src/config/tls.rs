//! Salt's `ssl` map.

use std::path::PathBuf;

/// The certificates and checks of a link that uses TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// Our certificate chain, which also holds the key when there is no `keyfile`.
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    /// `ca_certs`, then `verify_locations`.
    pub trusted: Vec<Trusted>,
    pub cert_reqs: CertReqs,
    pub verify_flags: Vec<VerifyFlag>,
    /// An OpenSSL cipher list.
    pub ciphers: Option<String>,
}

/// A source of trusted certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trusted {
    File(PathBuf),
    /// A folder in OpenSSL's hashed layout.
    Dir(PathBuf),
    Pem(String),
}

choice! {
    /// To a client, `Optional` means the same as `Required`.
    CertReqs { None = "CERT_NONE", Optional = "CERT_OPTIONAL", #[default] Required = "CERT_REQUIRED" }
}

choice! {
    VerifyFlag {
        #[default] Default = "VERIFY_DEFAULT",
        CrlCheckLeaf = "VERIFY_CRL_CHECK_LEAF",
        CrlCheckChain = "VERIFY_CRL_CHECK_CHAIN",
        X509Strict = "VERIFY_X509_STRICT",
        AllowProxyCerts = "VERIFY_ALLOW_PROXY_CERTS",
        TrustedFirst = "VERIFY_X509_TRUSTED_FIRST",
        PartialChain = "VERIFY_X509_PARTIAL_CHAIN",
    }
}
