//! Salt's config files, read as Salt reads them.

#[macro_use]
mod choice;
mod link;
mod lower;
mod problem;
mod process;
mod relay;
mod report;
mod settings;
mod tls;

use std::path::Path;

pub use choice::Choice;
pub use link::{EncryptionAlgorithm, HashType, Keepalive, LinkSettings, SigningAlgorithm, Transport};
pub use lower::{BusAddress, LowerSettings};
pub use problem::{Problem, Problems};
pub use process::{LogLevel, ProcessSettings};
pub use relay::{KeepCliWaiting, LogFormat, OnViolation, RelaySettings};
pub use settings::{Failover, InForce, Mode, Origin, Settings, UpperMaster};
pub use tls::{CertReqs, TlsSettings, Trusted, VerifyFlag};

/// Reads the `master` and `minion` files in `dir`, with all that they include.
pub fn load(dir: &Path) -> Result<Settings, Problems> {
    Err(unread(dir))
}

/// Reads only the `master` file, for commands that also serve on a master that has no syndic.
pub fn load_lower(dir: &Path) -> Result<LowerSettings, Problems> {
    Err(unread(dir))
}

fn unread(dir: &Path) -> Problems {
    let what = format!("{} was not read", dir.display());
    Problems(vec![Problem { origin: Origin::Default, what, cure: "this build has no loader yet".into() }])
}
