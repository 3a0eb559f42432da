//! `replay`: sends returns up from the lower job cache.

use std::cell::Cell;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::captures::warn;
use super::sending::Sending;
use super::{ConfigDir, fail, moment};
use crate::config::Settings;
use crate::daemon::ReturnSender;
use crate::escape::Escaped;
use crate::lower::job_cache::JobCache;
use crate::process::exit;
use crate::recovery::catch_up::{Rebuilder, Scan, StoredReturn};
use crate::relay::Source;
use crate::salt::ids::Jid;
use crate::salt::time::format_stamp;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["jid", "since"]).required(true).multiple(true))]
#[command(
    after_help = "Each return fires on the upper bus again, and so do its reactors. Try --dry-run first.\n\n\
    A TIME is an age (90s, 15m, 2h, 1d), a time (2026-01-31 16:00, 2026-01-31T16:00Z) or @UNIX_SECONDS.\n\n\
    Exits with 0 when every return was delivered, and 1 when not."
)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// The returns of this job; may be given several times
    #[arg(long, value_parser = |text: &str| Jid::new(text).ok_or("that is not a job id"))]
    jid: Vec<Jid>,
    /// The returns stored at this time or later
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    since: Option<SystemTime>,
    /// Leave out the returns stored after this time
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    until: Option<SystemTime>,
    /// Print the jid, minion and time of each return, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    sending: Sending,
}

pub fn run(mut args: Args) -> ExitCode {
    args.jid.sort();
    args.jid.dedup();
    // Returns that come from now on are the running relay's.
    args.until = args.until.or(Some(SystemTime::now()));
    let done = args.config_dir.load().and_then(|settings| {
        let cache = JobCache::open_for_returns(&settings.lower)
            .map_err(|why| fail(exit::FAILURE, format_args!("nothing can be replayed: {why}")))?;
        let replay = Replay { args: &args, cache, unreadable: Cell::new(0) };
        let is_complete = if args.dry_run { replay.list()? } else { replay.send(&settings)? };
        Ok(is_complete && replay.unreadable.get() == 0)
    });
    done.map_or_else(|code| code, |is_complete| if is_complete { 0 } else { exit::FAILURE }.into())
}

struct Replay<'a> {
    args: &'a Args,
    cache: JobCache,
    unreadable: Cell<u64>,
}

impl Replay<'_> {
    fn list(&self) -> Result<bool, ExitCode> {
        let mut count = 0;
        for (StoredReturn { jid, minion, at }, _) in self.returns(true)? {
            count += 1;
            if writeln!(io::stdout(), "{jid}\t{}\t{}Z", Escaped(minion), format_stamp(at)).is_err() {
                return Ok(true);
            }
        }
        tell(format_args!(
            "{count} returns would be sent, and would fire the upper master's reactors again."
        ));
        Ok(true)
    }

    fn send(&self, settings: &Settings) -> Result<bool, ExitCode> {
        let total = self.returns(false)?.count();
        let returns = self.returns(true)?;
        if total == 0 {
            returns.for_each(drop);
            tell(format_args!("The lower job cache has no such returns."));
            return Ok(true);
        }
        warn(format_args!(
            "{total} returns will fire on the upper bus, and reactors will run for them again"
        ));
        let sent = Cell::new(0u64);
        let report = |sender: &ReturnSender| {
            let progress = sender.progress();
            let done = sent.get().saturating_sub(progress.pending + progress.failed);
            tell(format_args!("{done} of {total} returns sent, {} failed", progress.failed));
        };
        self.args.sending.run(settings, async |sender| {
            let work = async {
                for (_, body) in returns {
                    sender.send(&body, Source::JobCache { only_upper: None }).await?;
                    sent.update(|count| count + 1);
                }
                sender.flush().await
            };
            let reports = async {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    report(sender);
                }
            };
            let progress = tokio::select! { progress = work => progress, never = reports => never };
            report(sender);
            Ok(progress?.failed == 0)
        })
    }

    /// Each chosen return with its event. What cannot be read is counted and named if `is_final`.
    fn returns(&self, is_final: bool) -> Result<impl Iterator<Item = (StoredReturn, Vec<u8>)>, ExitCode> {
        let scan =
            self.scan().map_err(|error| fail(exit::FAILURE, format_args!("lower job cache: {error}")))?;
        let mut rebuilder = Rebuilder::new(self.cache.clone());
        let is_late = |stored: &StoredReturn| Some(stored.at) > self.args.until;
        let chosen = scan.filter(move |found| !found.as_ref().is_ok_and(is_late));
        Ok(chosen.filter_map(move |found| {
            let rebuilt = found.and_then(|stored| Ok(rebuilder.rebuild(&stored)?.map(|body| (stored, body))));
            if let (Err(error), true) = (&rebuilt, is_final) {
                self.unreadable.update(|count| count + 1);
                warn(format_args!("left out what cannot be read: {error}"));
            }
            rebuilt.ok()?
        }))
    }

    fn scan(&self) -> io::Result<Scan> {
        let since = self.args.since.unwrap_or(SystemTime::UNIX_EPOCH);
        if self.args.jid.is_empty() {
            return Scan::since(&self.cache, since);
        }
        let open = |cache: &JobCache, jid: &Jid| {
            cache.job(jid)?.ok_or_else(|| io::Error::other(format!("it has no job {jid}")))
        };
        // A mistyped jid stops the command before anything is sent.
        self.args.jid.iter().try_for_each(|jid| open(&self.cache, jid).map(drop))?;
        let cache = self.cache.clone();
        Ok(Scan::of(self.args.jid.clone().into_iter().map(move |jid| open(&cache, &jid)), since))
    }
}

fn tell(line: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}
