//! How the relay reaches and trusts upper masters: the minion side of Salt's config.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::TlsSettings;
use crate::salt::crypto::Suite;

/// The transport, keys, ciphers and timers of the links to upper masters.
#[derive(Clone, Debug)]
pub struct LinkSettings {
    pub transport: Transport,
    /// `ssl`. Always `None` with ZeroMQ.
    pub tls: Option<TlsSettings>,
    /// Holds `minion.pem`, `minion.pub` and the pinned `syndic_master.pub`.
    pub pki_dir: PathBuf,
    /// Bits of an RSA key that the relay makes.
    pub keysize: u32,
    pub suite: Suite,
    /// The hash of fingerprints.
    pub hash_type: HashType,
    /// `syndic_finger`, in lower case. Empty accepts any master; otherwise its key must match one entry.
    pub fingers: Vec<String>,
    pub verify_master_pubkey_sign: bool,
    /// `<pki_dir>/<this>.pub` checks the signature on a master's key.
    pub master_sign_key_name: String,
    pub always_verify_signature: bool,
    /// Whether a publication without a signature is refused.
    pub sign_pub_messages: bool,
    pub zmq_filtering: bool,
    /// Set only by the minion file. Otherwise the port comes from sign-in.
    pub publish_port: Option<u16>,
    /// `source_address`, or the address of `source_interface_name`.
    pub source_address: Option<IpAddr>,
    pub source_ret_port: Option<u16>,
    pub source_publish_port: Option<u16>,
    /// `Some(true)` prefers a name's IPv6 addresses, `Some(false)` takes only IPv4 ones, `None` takes either.
    pub ipv6: Option<bool>,
    /// `None` when `tcp_keepalive` is off.
    pub keepalive: Option<Keepalive>,
    /// The pause between sign-ins while the key is pending.
    pub acceptance_wait_time: Duration,
    /// The pause grows to this. Never below `acceptance_wait_time`.
    pub acceptance_wait_time_max: Duration,
    /// Whether to go on trying after the key was rejected, instead of exiting.
    pub rejected_retry: bool,
    /// How long one sign-in may take.
    pub auth_timeout: Duration,
    /// The first pause before a reconnect.
    pub recon_default: Duration,
    /// The longest pause before a reconnect. Never below `recon_default`.
    pub recon_max: Duration,
    pub recon_randomize: bool,
    /// The grains named by `autosign_grains`, with their values.
    pub autosign_grains: Vec<(String, String)>,
}

impl LinkSettings {
    /// Salt's defaults, with `root` as `root_dir`.
    pub fn under(root: &Path) -> Self {
        Self {
            transport: Transport::default(),
            tls: None,
            pki_dir: root.join("etc/salt/pki/minion"),
            keysize: 2048,
            suite: Suite::default(),
            hash_type: HashType::default(),
            fingers: Vec::new(),
            verify_master_pubkey_sign: false,
            master_sign_key_name: "master_sign".into(),
            always_verify_signature: false,
            sign_pub_messages: false,
            zmq_filtering: false,
            publish_port: None,
            source_address: None,
            source_ret_port: None,
            source_publish_port: None,
            ipv6: None,
            keepalive: Some(Keepalive { idle: Some(Duration::from_secs(300)), interval: None, count: None }),
            acceptance_wait_time: Duration::from_secs(10),
            acceptance_wait_time_max: Duration::from_secs(10),
            rejected_retry: false,
            auth_timeout: Duration::from_secs(5),
            recon_default: Duration::from_secs(1),
            recon_max: Duration::from_secs(10),
            recon_randomize: true,
            autosign_grains: Vec::new(),
        }
    }
}

/// TCP keepalive as Salt's settings ask for it. They can only tighten the relay's own, which `None` leaves as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keepalive {
    pub idle: Option<Duration>,
    pub interval: Option<Duration>,
    pub count: Option<u32>,
}

choice! {
    Transport { #[default] ZeroMq = "zeromq", Tcp = "tcp", Ws = "ws" }
}

choice! {
    /// `hash_type`. OpenSSL knows each by the same name.
    HashType {
        Md5 = "md5", Sha1 = "sha1", Sha224 = "sha224", #[default] Sha256 = "sha256", Sha384 = "sha384",
        Sha512 = "sha512",
    }
}

impl HashType {
    pub fn digest(self) -> openssl::hash::MessageDigest {
        use openssl::hash::MessageDigest;
        match self {
            Self::Md5 => MessageDigest::md5(),
            Self::Sha1 => MessageDigest::sha1(),
            Self::Sha224 => MessageDigest::sha224(),
            Self::Sha256 => MessageDigest::sha256(),
            Self::Sha384 => MessageDigest::sha384(),
            Self::Sha512 => MessageDigest::sha512(),
        }
    }
}
