//! The flags that find a running relay, for `status` and `health`.

use std::path::Path;

use super::ConfigDir;
use crate::admin::client::{self, RelayAddress};
use crate::admin::socket::SOCKET_FILE;
use crate::config::Settings;
use crate::recovery::state::latest_first;

#[derive(clap::Args)]
pub struct AdminAddress {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Ask here instead of at the config's admin_listen or the relay's socket
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

impl AdminAddress {
    /// Gives where the relay listens, or prints why the config cannot say.
    pub fn find(self) -> Option<RelayAddress> {
        if let Some(address) = self.address {
            return Some(RelayAddress::Tcp(address));
        }
        of(&self.config_dir.load().ok()?)
    }
}

/// Where a relay with these settings listens.
pub fn of(settings: &Settings) -> Option<RelayAddress> {
    // Any user can ask there, so it comes before the socket.
    if let Some(listen) = settings.relay.admin_listen {
        return Some(RelayAddress::Tcp(client::local_address(listen).to_string()));
    }
    let candidates = settings.state_dirs();
    let dirs = latest_first(&candidates);
    // A folder that this user may not look into can have the socket as well.
    let may_have_socket = |dir: &&&Path| !matches!(dir.join(SOCKET_FILE).try_exists(), Ok(false));
    let has_socket = |dir: &&&Path| dir.join(SOCKET_FILE).exists();
    let dir = dirs.iter().find(has_socket).or(dirs.iter().find(may_have_socket)).or(dirs.first())?;
    Some(RelayAddress::StateDir(dir.into()))
}
