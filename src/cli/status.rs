//! `status`: what a running relay is doing.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::admin_address::AdminAddress;
use crate::admin::client::{self, AskError};
use crate::admin::terminal;

const NOT_READY: u8 = 1;
const UNKNOWN: u8 = 2;
/// Between the two snapshots that rates come from.
const RATE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if the relay is ready, 1 if it is not, and 2 if it cannot be asked.")]
pub struct Args {
    #[command(flatten)]
    relay: AdminAddress,
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> ExitCode {
    let Some(address) = args.relay.find() else { return ExitCode::from(UNKNOWN) };
    let (ready, text) = match report(&address, args.json) {
        Ok(report) => report,
        Err(error) => return super::fail(UNKNOWN, error),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => super::fail(UNKNOWN, error),
        _ => ExitCode::from(if ready { 0 } else { NOT_READY }),
    }
}

fn report(address: &str, json: bool) -> Result<(bool, String), AskError> {
    let first = client::status(address)?;
    if json {
        return Ok((first.is_ready(), format!("{:#}\n", serde_json::json!(first))));
    }
    std::thread::sleep(RATE_INTERVAL);
    let status = client::status(address)?;
    Ok((status.is_ready(), terminal::render(&status, Some(&first))))
}
