//! Finds out whether `salt-syndic` or another relay served the site while this relay was away.
//!
//! `salt-syndic` keeps no record of what it carried, but it leaves three traces: the jobs that it published, a
//! folder that it touches at each start, and a line in the log when it stops.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::span::{Span, millis, system_time};
use super::times::SECOND;
use crate::config::Settings;
use crate::lower::job_cache::{JobCache, JobFolder, is_own_publication};
use crate::salt::msgpack::Value;
use crate::salt::publish::{ORIGIN_KEY, RELAY_KEY};

/// A switch from one daemon to the other takes no longer. If the first trace is later, an earlier one is lost.
const LONGEST_SWITCH: u64 = 600 * SECOND;
const LOG_TAIL_BYTES: u64 = 64 << 10;
const EXIT_LINE: &str = "] Syndic received a SIG";

/// What is known of another daemon. Each time lies within the absence that was looked into.
#[derive(Debug, Default)]
pub struct Traces {
    /// From the first job that it published to the last.
    pub jobs: Option<Span>,
    pub started: Option<u64>,
    pub stopped: Option<u64>,
}

/// The time for which another daemon is taken to have carried the returns.
#[derive(Debug, PartialEq, Eq)]
pub struct OtherDaemon {
    pub span: Span,
    /// The parts of that time in which it may not have run.
    pub unproved: Vec<Span>,
}

impl Traces {
    /// Reads the traces that `salt-syndic` leaves outside the job cache. It blocks.
    pub fn read(cachedir: &Path, log_file: &Path, absence: Span) -> Self {
        let changed = cachedir.join("proc").metadata().ok();
        let started =
            changed.map(|folder| folder.ctime() as u64 * SECOND + folder.ctime_nsec() as u64 / 1_000_000);
        let within = |time: Option<u64>| time.filter(|&time| absence.contains(time));
        Self { jobs: None, started: within(started), stopped: within(last_exit(log_file).ok().flatten()) }
    }

    pub fn note_job(&mut self, at: u64) {
        let job = Span { from: at, until: at };
        self.jobs = Some(self.jobs.map_or(job, |jobs| jobs.hull(job)));
    }

    /// The master touches the same folder, so a start alone proves nothing.
    pub fn carried(&self, absence: Span) -> Option<OtherDaemon> {
        let first_proof = [self.jobs.map(|jobs| jobs.from), self.stopped].into_iter().flatten().min()?;
        let last_job = self.jobs.map(|jobs| jobs.until);
        let start = self.started.filter(|&started| started < first_proof).or(self.jobs.map(|jobs| jobs.from));
        let from = start.filter(|&start| start <= first_proof && start < absence.from + LONGEST_SWITCH);
        let until = self.stopped.filter(|&stopped| Some(stopped) >= last_job);
        let before = Span { from: absence.from, until: start.unwrap_or(first_proof).min(first_proof) };
        let after = Span { from: last_job.unwrap_or(first_proof), until: absence.until };
        Some(OtherDaemon {
            span: Span { from: from.unwrap_or(absence.from), until: until.unwrap_or(absence.until) },
            unproved: from
                .is_none()
                .then_some(before)
                .into_iter()
                .chain(until.is_none().then_some(after))
                .collect(),
        })
    }
}

/// Tells the jobs that another daemon published in this relay's place from all others.
#[derive(Clone)]
pub struct OtherPublishers {
    relay_id: String,
    uppers: Vec<String>,
}

impl OtherPublishers {
    pub fn new(settings: &Settings) -> Self {
        Self {
            relay_id: settings.id.clone(),
            uppers: settings.uppers.iter().map(|upper| upper.name.clone()).collect(),
        }
    }

    /// Whether this is the stored load of a job from a syndic, or from another relay under one of our upper masters.
    ///
    /// The history is not asked. It can lose its last jobs, and to take those for another's would lose returns.
    pub fn have_published(&self, load: &[u8]) -> bool {
        let load = Value::parse(load).ok().filter(|load| is_own_publication(*load));
        let Some(kwargs) = load.and_then(|load| load.get("kwargs")) else { return false };
        let text = |key| kwargs.get(key)?.as_str();
        match text(ORIGIN_KEY) {
            Some(origin) => {
                text(RELAY_KEY) != Some(&self.relay_id) && self.uppers.iter().any(|name| name == origin)
            }
            // A local caller can put `user` there too, but never alone.
            None => {
                let is_syndics =
                    |key: Value| matches!(key.as_str(), Some("user" | "master_id" | "auth_list"));
                kwargs.get("user").is_some() && kwargs.entries().all(|(key, _)| is_syndics(key))
            }
        }
    }

    /// For each job of this time, when it was published if it is one of theirs. It blocks.
    pub fn jobs(
        &self,
        cache: &JobCache,
        absence: Span,
    ) -> io::Result<impl Iterator<Item = Option<u64>> + use<>> {
        let others = self.clone();
        let published = move |job: JobFolder| {
            let at = millis(job.loaded_at().ok()??);
            (absence.contains(at) && others.have_published(&job.load().ok()??)).then_some(at)
        };
        Ok(cache.jobs_since(system_time(absence.from))?.map(move |job| published(job.ok()?)))
    }
}

/// The time of the last line with which `salt-syndic` said that it was stopping, in Salt's default layout.
fn last_exit(log_file: &Path) -> io::Result<Option<u64>> {
    if !log_file.metadata()?.is_file() {
        return Ok(None);
    }
    let (mut file, mut tail) = (File::open(log_file)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    file.take(LOG_TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).lines().rev().find_map(|line| {
        let (time, rest) = line.split_once(" [salt.utils.parsers")?;
        let time = rest.contains(EXIT_LINE).then(|| time.parse::<DateTime>().ok())??;
        Some(millis(TimeZone::system().to_timestamp(time).ok()?.into()))
    }))
}
