//! The flags that find a running relay, for `status` and `health`.

use super::ConfigDir;
use crate::admin::client;
use crate::process::exit;

#[derive(clap::Args)]
pub struct AdminAddress {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Ask here instead of at the config's admin_listen
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

impl AdminAddress {
    /// Gives `host:port`, or prints why there is none.
    pub fn find(self) -> Option<String> {
        self.address.or_else(|| {
            let listen = self.config_dir.load().ok()?.relay.admin_listen;
            if listen.is_none() {
                let cure = "set syndic_relay.admin_listen (127.0.0.1:9450, say) in the master's config";
                super::fail(exit::FAILURE, format!("the relay cannot be asked: {cure} and restart it"));
            }
            Some(client::local_address(listen?).to_string())
        })
    }
}
