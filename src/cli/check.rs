//! `check`: holds saved events to the return contract.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::captures::{self, FOUND};
use crate::capture::for_terminal;
use crate::contract::{self, Violation};
use crate::escape::Escaped;
use crate::salt::event::Tag;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 when clean, 1 on violations and 2 on unreadable input. Warnings alone give 0."
)]
pub struct Args {
    /// Output of `tap`, `salt-run state.event` or salt-api's /events; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Print one JSON object for each finding, then one with the totals
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Totals {
    events: u64,
    returns: u64,
    violations: u64,
    warnings: u64,
}

pub fn run(args: Args) -> ExitCode {
    let mut totals = Totals::default();
    // One unreadable file does not hide what the others hold.
    let failure = args.files.iter().filter_map(|path| check(path, args.json, &mut totals).err()).last();
    let Totals { events, returns, violations, warnings } = totals;
    if returns == 0 && failure.is_none() {
        captures::warn("no event has the tag of a return, so nothing was checked");
    }
    let summary = match args.json {
        true => format!("{}\n", json!({"v": 1, "totals": totals})),
        false => {
            format!("events: {events}, returns: {returns}, violations: {violations}, warnings: {warnings}\n")
        }
    };
    let verdict = if violations > 0 { ExitCode::from(FOUND) } else { ExitCode::SUCCESS };
    captures::print(&summary).err().or(failure).unwrap_or(verdict)
}

fn check(path: &Path, as_json: bool, totals: &mut Totals) -> Result<(), ExitCode> {
    let (file, mut capture) = (captures::name(path), captures::open(path)?);
    for record in &mut capture {
        let record = record.map_err(|error| captures::unreadable(path, error))?;
        totals.events += 1;
        let Tag::Return { jid, minion } = Tag::of(&record.tag) else { continue };
        totals.returns += 1;
        for violation @ Violation { field, cause } in contract::check(jid, minion, &record.fields()) {
            let (level, count) = match cause.is_warning() {
                true => ("warning", &mut totals.warnings),
                false => ("violation", &mut totals.violations),
            };
            *count += 1;
            let line = record.line;
            captures::print(&if as_json {
                let finding = json!({
                    "v": 1, "file": file, "line": line, "level": level,
                    "jid": jid, "minion": minion, "field": field, "cause": cause,
                });
                for_terminal(&finding.to_string())
            } else {
                format!(
                    "{}\n",
                    Escaped(format_args!("{file}:{line}: {level}: job {jid}, minion {minion}: {violation}"))
                )
            })?;
        }
    }
    captures::warn_if_cut(path, &capture);
    Ok(())
}
