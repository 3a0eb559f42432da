//! Walks the path of a job and says what is wrong with it.
//!
//! It is safe beside a running relay: it takes no lock and no fixed port, writes no file and runs no job.

mod extension;
mod files;
mod id;
mod lower;
mod policy;
mod report;
mod upper;

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;

use crate::config::{self, Settings};
use crate::process::Account;
use crate::status::Status;
pub use report::{Finding, Report};

/// How long a master has to answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// Examines the installation whose config is in `dir`. Root first becomes the user that the relay runs as.
/// `ask_relay` gives the status of the relay, if one runs.
pub fn examine(dir: &Path, ask_relay: impl FnOnce(&Settings) -> Option<Status>) -> Report {
    let settings = match config::load(dir) {
        Ok(settings) => settings,
        Err(problems) => {
            let failure = |problem| Finding::failure("config", problem, "");
            return Report { findings: problems.0.iter().map(failure).collect(), settings: None };
        }
    };
    let mut findings =
        vec![Finding::ok("config", format_args!("{} is read; the id is {}", dir.display(), settings.id))];
    findings.extend(settings.notes.iter().map(|note| Finding::warning("config", note, "")));
    findings.extend(policy::examine(&settings));
    let has_switched = become_user(&settings, &mut findings);
    findings.extend(files::examine(&settings, has_switched));
    let running = ask_relay(&settings).filter(|status| status.id == settings.id);
    findings.extend(id::examine(&settings, running.as_ref()));
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => findings.extend(runtime.block_on(examine_masters(settings.clone(), running.as_ref()))),
        Err(error) => findings.push(Finding::failure("runtime", error, "raise the limit on open files")),
    }
    Report { findings, settings: Some(settings) }
}

fn become_user(settings: &Settings, findings: &mut Vec<Finding>) -> bool {
    let Some(user) = &settings.process.user else { return false };
    let switched = Account::find(user).and_then(|account| account.map(Account::switch).transpose());
    findings.push(match &switched {
        Ok(_) => Finding::ok("user", format_args!("the checks run as {user}, as the relay does")),
        Err(error) => Finding::failure("user", error, ""),
    });
    matches!(switched, Ok(Some(())))
}

async fn examine_masters(mut settings: Settings, running: Option<&Status>) -> Vec<Finding> {
    settings.link.source_ret_port = None;
    settings.link.source_publish_port = None;
    settings.relay.request_timeout = PATIENCE;
    let uppers = join_all(settings.uppers.iter().map(|master| upper::examine(&settings, master, running)));
    let (lower, uppers) = tokio::join!(lower::examine(&settings), uppers);
    lower.into_iter().chain(uppers.into_iter().flatten()).collect()
}
