//! `verify`: compares the returns in captures from two tiers.

use std::path::PathBuf;
use std::process::ExitCode;

use super::captures::{self, FOUND, UNREADABLE};
use crate::capture::for_terminal;
use crate::capture::verify::{Tier, compare};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 when every return arrived once and whole, 1 when not, and 2 on unreadable input."
)]
pub struct Args {
    /// The lower master's events, in any format that `check` reads; - is standard input
    lower: PathBuf,
    /// The upper master's events, over at least the same time
    upper: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// How many lost, repeated and altered returns to list, of each; all are counted
    #[arg(long, value_name = "N", default_value_t = 20)]
    examples: usize,
}

pub fn run(args: Args) -> ExitCode {
    verify(&args).unwrap_or_else(|failure| failure)
}

fn verify(args: &Args) -> Result<ExitCode, ExitCode> {
    if captures::is_stdin(&args.lower) && captures::is_stdin(&args.upper) {
        return Err(super::fail(UNREADABLE, "only one of the captures can come from standard input"));
    }
    let (mut lower, mut upper) = (captures::open(&args.lower)?, captures::open(&args.upper)?);
    let report = compare(&mut lower, &mut upper, args.examples).map_err(|(tier, error)| {
        captures::unreadable(if tier == Tier::Lower { &args.lower } else { &args.upper }, error)
    })?;
    captures::warn_if_cut(&args.lower, &lower);
    captures::warn_if_cut(&args.upper, &upper);
    if report.lower == 0 {
        return Err(captures::unreadable(&args.lower, "it holds no returns, so there is nothing to verify"));
    }
    captures::print(&match args.json {
        true => for_terminal(&format!("{:#}", serde_json::json!(report))),
        false => report.to_string(),
    })?;
    Ok(if report.is_clean() { ExitCode::SUCCESS } else { ExitCode::from(FOUND) })
}
