//! Salt's config files, read as Salt reads them.

mod files;
mod host;
mod link;
mod lower;
mod paths;
mod policy;
mod problem;
mod process;
mod read;
mod relay;
mod reload;
mod report;
mod settings;
mod syslog;
mod tls;
mod units;
mod yaml;

pub use files::DEFAULT_DIR;
pub use link::{HashType, Keepalive, LinkSettings, Transport};
pub use lower::{BusAddress, ClusterSettings, LowerSettings};
pub use paths::file_name_for;
pub use policy::{Allowance, JobPolicy};
pub use problem::{Problem, Problems};
pub use process::{LogLevel, ProcessSettings};
pub use read::{FlagOverrides, load, load_again, load_lower, load_with};
pub use relay::{KeepCliWaiting, LogFormat, OnViolation, RelaySettings};
pub use settings::{Failover, InForce, Mode, SettingSource, Settings, UpperMaster};
pub use syslog::{Syslog, SyslogAddress};
pub use tls::{CertReqs, TlsSettings, Trusted, VerifyFlag};
pub use units::parse_duration;
