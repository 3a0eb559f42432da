//! `health`: a probe for places with no shell or curl. Exits 0 or 1, as container runtimes require.

use std::process::ExitCode;

use super::admin_address::AdminAddress;
use crate::admin::client;
use crate::process::exit;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    relay: AdminAddress,
    /// Ask only whether the relay runs, not whether it is connected
    #[arg(long)]
    live: bool,
}

pub fn run(args: Args) -> ExitCode {
    let Some(address) = args.relay.find() else { return ExitCode::from(exit::FAILURE) };
    match client::get(&address, if args.live { "/healthz" } else { "/readyz" }) {
        Ok(response) if response.status().is_success() => ExitCode::SUCCESS,
        Ok(response) => {
            let reason: String = String::from_utf8_lossy(response.body()).trim().chars().take(200).collect();
            super::fail(exit::FAILURE, format!("{address} answers {}: {reason}", response.status()))
        }
        Err(error) => super::fail(exit::FAILURE, error),
    }
}
