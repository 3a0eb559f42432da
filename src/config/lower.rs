//! Where the lower master is and how it behaves: the master side of Salt's config.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::{HashType, TlsSettings, Transport};

/// The lower master's addresses, folders and job cache, as its own config gives them.
#[derive(Clone, Debug)]
pub struct LowerSettings {
    pub bus: BusAddress,
    /// Given if the master is a member of a cluster.
    pub cluster: Option<ClusterSettings>,
    /// `interface` as an address to dial: a wildcard has become loopback, and brackets are gone.
    pub host: String,
    pub ret_port: u16,
    pub transport: Transport,
    /// The master's own `ssl`. Always `None` with ZeroMQ.
    pub tls: Option<TlsSettings>,
    pub cachedir: PathBuf,
    /// Where the master keeps the accepted keys, in `minions`. A cluster shares this folder.
    pub pki_dir: PathBuf,
    /// `keys.cache_driver`: what stores the keys from 3008 on. Only `localfs_key` can be read.
    pub keys_driver: String,
    /// `minion_data_cache`: whether the master stores its minions' grains and pillar.
    pub minion_data_cache: bool,
    /// `cache`: the driver that stores them. Only `localfs` can be read.
    pub cache: String,
    /// The account that the master runs as. Its key is `<cachedir>/.<user>_key`.
    pub user: String,
    /// The hash that names job directories.
    pub hash_type: HashType,
    /// `job_cache`: whether returns are stored at all.
    pub job_cache: bool,
    /// The returner that stores jobs. Only `local_cache` can be read.
    pub master_job_cache: String,
    pub ext_job_cache: Option<String>,
    /// `publisher_acl_blacklist.users`: names, globs or regular expressions.
    pub blacklisted_users: Vec<String>,
    /// `publisher_acl_blacklist.modules`, likewise.
    pub blacklisted_modules: Vec<String>,
    pub sudo_acl: bool,
    /// Whether the master passes jobs on to relays under it.
    pub order_masters: bool,
    /// The names that `publisher_acl` has rules for.
    pub publisher_acl_users: Vec<String>,
}

impl LowerSettings {
    /// Salt's defaults, with `root` as `root_dir`.
    pub fn under(root: &Path) -> Self {
        Self {
            bus: BusAddress::Unix(root.join("var/run/salt/master/master_event_pub.ipc")),
            cluster: None,
            host: "127.0.0.1".into(),
            ret_port: 4506,
            transport: Transport::default(),
            tls: None,
            cachedir: root.join("var/cache/salt/master"),
            pki_dir: root.join("etc/salt/pki/master"),
            keys_driver: "localfs_key".into(),
            minion_data_cache: true,
            cache: "localfs".into(),
            user: "root".into(),
            hash_type: HashType::default(),
            job_cache: true,
            master_job_cache: "local_cache".into(),
            ext_job_cache: None,
            blacklisted_users: Vec::new(),
            blacklisted_modules: Vec::new(),
            sudo_acl: false,
            order_masters: false,
            publisher_acl_users: Vec::new(),
        }
    }
}

/// What the relay needs in order to be heard on the other members of a cluster.
#[derive(Clone, Debug)]
pub struct ClusterSettings {
    /// The end of the bus at which events are fired.
    pub bus_inlet: BusAddress,
    /// The private key that the members share.
    pub key_file: PathBuf,
}

/// One end of a master's event bus.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BusAddress {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl fmt::Display for BusAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}
