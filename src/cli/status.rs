//! `status`: what a running relay is doing.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::admin_address::AdminAddress;
use crate::admin::client::{self, AskError, RelayAddress};
use crate::admin::terminal;
use crate::salt::ids::Jid;

const NOT_READY: u8 = 1;
const NO_SUCH_JOB: u8 = 1;
const UNKNOWN: u8 = 2;
/// Between the two snapshots that rates come from.
const RATE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if the relay is ready, 1 if it is not, and 2 if it cannot be asked. \
    With --jid, it exits 0 if the relay knows the job and 1 if not.")]
pub struct Args {
    #[command(flatten)]
    relay: AdminAddress,
    /// Print JSON, as /status does
    #[arg(long)]
    json: bool,
    /// Show this job alone, and how far it and its returns have come
    #[arg(long, value_parser = |text: &str| Jid::new(text).ok_or("that is not a job id"))]
    jid: Option<Jid>,
}

pub fn run(args: Args) -> ExitCode {
    let Some(address) = args.relay.find() else { return ExitCode::from(UNKNOWN) };
    let report = match &args.jid {
        None => report(&address, args.json),
        Some(jid) => match client::job(&address, jid) {
            Ok(Some(job)) if args.json => Ok((true, format!("{:#}\n", serde_json::json!(job)))),
            Ok(Some(job)) => Ok((true, terminal::render_job(&job))),
            Ok(None) => {
                let why = "it has not come since the relay started, or has left the job table";
                return super::fail(NO_SUCH_JOB, format_args!("the relay does not know job {jid}: {why}"));
            }
            Err(error) => Err(error),
        },
    };
    let (ready, text) = match report {
        Ok(report) => report,
        Err(error) => return super::fail(UNKNOWN, error),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => super::fail(UNKNOWN, error),
        _ => ExitCode::from(if ready { 0 } else { NOT_READY }),
    }
}

fn report(address: &RelayAddress, json: bool) -> Result<(bool, String), AskError> {
    let first = client::status(address)?;
    if json {
        return Ok((first.is_ready(), format!("{:#}\n", serde_json::json!(first))));
    }
    std::thread::sleep(RATE_INTERVAL);
    let status = client::status(address)?;
    Ok((status.is_ready(), terminal::render(&status, Some(&first))))
}
