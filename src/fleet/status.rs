//! A snapshot of the fleet. Its JSON form is a promise to users.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::files::{EngineRecord, RelayPath};
use crate::status::{Counts, Heartbeat, LinkState};

/// A site is down once this many intervals have passed without a heartbeat. The engine goes by the same.
const MISSED_HEARTBEATS: f64 = 2.5;

/// A backlog that is older is a problem.
const OLD_BACKLOG_SECONDS: f64 = 60.0;

/// These leave a queue without being lost.
const NOT_LOST: [&str; 2] = ["failed_over", "stale"];
const JOBS_NOT_RUN: [&str; 3] = ["missed", "expired", "overflow"];

/// All sites, in the order of their tree and worst first.
#[derive(Debug, Serialize)]
pub struct FleetStatus {
    pub v: u32,
    /// Whether the master's bus is being read.
    pub connected: bool,
    pub sites: Vec<SiteStatus>,
}

/// One site, as of its last heartbeat.
#[derive(Debug, Clone, Serialize)]
pub struct SiteStatus {
    pub path: RelayPath,
    pub site: String,
    pub state: SiteState,
    /// Whether this relay's own heartbeats come.
    pub is_heard: bool,
    /// The paths of the site's other relays. Each has an entry of its own.
    pub partners: Vec<RelayPath>,
    pub heartbeat_age_seconds: Option<f64>,
    pub version: Option<String>,
    /// Those that the engine has enrolled. None without an engine.
    pub minions: Option<u64>,
    pub refused: u64,
    /// Returns and events that wait, for any upper master.
    pub backlog: Option<u64>,
    /// Returns and events that were dropped or skipped, and jobs that did not run, since its relay started.
    pub losses: Option<u64>,
    pub problems: Vec<String>,
    #[serde(skip)]
    pub heartbeat: Option<Arc<Heartbeat>>,
}

/// Whether a site's heartbeats come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SiteState {
    Up,
    /// It has several relays. One is heard, and one is not or has lost its master.
    Degraded,
    /// None has been seen. It may be a `salt-syndic`, or have died before anything listened.
    Unheard,
    Down,
}

impl SiteState {
    pub const ALL: [Self; 4] = [Self::Up, Self::Degraded, Self::Unheard, Self::Down];

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Degraded => "degraded",
            Self::Unheard => "unheard",
            Self::Down => "down",
        }
    }
}

impl SiteStatus {
    pub(super) fn new(
        path: RelayPath,
        heard: Option<(Arc<Heartbeat>, Duration)>,
        record: Option<&EngineRecord>,
    ) -> Self {
        let (heartbeat, age) = heard.map(|(heartbeat, age)| (heartbeat, age.as_secs_f64())).unzip();
        let beat = heartbeat.as_deref();
        let state = match beat.zip(age) {
            Some((beat, age)) if age <= beat.interval_seconds * MISSED_HEARTBEATS => SiteState::Up,
            Some(_) => SiteState::Down,
            None => SiteState::Unheard,
        };
        let names =
            [record.and_then(|record| record.names.first()), beat.map(|beat| &beat.site), path.last()];
        let site = names.into_iter().flatten().find(|name| !name.is_empty()).cloned().unwrap_or_default();
        let mut problems = beat.filter(|_| state == SiteState::Up).map(problems).unwrap_or_default();
        if let Some(record) = record {
            problems.extend(
                (record.refused > 0).then(|| format!("{} of its minions are not enrolled", record.refused)),
            );
            problems.extend(
                Some(record.failure.clone()).filter(|why| !why.is_empty() && !problems.contains(why)),
            );
        }
        Self {
            site,
            state,
            is_heard: state == SiteState::Up,
            partners: record.map(|record| record.partners.clone()).unwrap_or_default(),
            heartbeat_age_seconds: age,
            version: beat.map(|beat| beat.version.clone()),
            minions: record.map(|record| record.enrolled),
            refused: record.map_or(0, |record| record.refused),
            backlog: beat
                .map(|beat| total(beat.uppers.iter().flat_map(|u| [u.returns.queued, u.events.queued]))),
            losses: beat.map(losses),
            problems,
            heartbeat,
            path,
        }
    }

    /// Gives the entry the state of its whole site.
    pub(super) fn join(&mut self, partners: &[Self]) {
        let is_serving = |relay: &Self| {
            relay.is_heard
                && relay.heartbeat.as_ref().is_some_and(|beat| beat.lower.connected && !beat.lower.stalled)
        };
        let all = || partners.iter().chain([&*self]);
        if !partners.is_empty() && all().any(|relay| relay.is_heard) && !all().all(is_serving) {
            self.state = SiteState::Degraded;
            self.problems.extend((!self.is_heard).then(|| "this relay is not heard".into()));
        }
        self.partners = partners.iter().map(|partner| partner.path.clone()).collect();
    }

    /// Sites are sorted by it.
    pub(super) fn badness(&self) -> impl Ord + use<> {
        let is_in = |state| self.state == state;
        (
            is_in(SiteState::Down),
            is_in(SiteState::Degraded),
            !self.problems.is_empty(),
            is_in(SiteState::Unheard),
            self.losses > Some(0),
        )
    }
}

fn problems(beat: &Heartbeat) -> Vec<String> {
    let mut problems = Vec::new();
    if !beat.lower.connected || beat.lower.stalled {
        problems.push("its master is away or has stalled".into());
    }
    for upper in &beat.uppers {
        let name = &upper.name;
        if upper.state != LinkState::Connected {
            problems.push(format!("it is not connected to {name}"));
        } else if upper.holds_returns {
            problems.push(format!("{name} takes no relayed returns"));
        } else if upper.oldest_seconds > OLD_BACKLOG_SECONDS {
            problems.push(format!("its backlog for {name} is {:.0} min old", upper.oldest_seconds / 60.0));
        }
    }
    if beat.spool.as_ref().is_some_and(|spool| spool.degraded) {
        problems.push("its spool cannot be written".into());
    }
    problems.extend(beat.inventory.notes.iter().cloned());
    problems
}

/// The engine's runner counts them in the same way.
fn losses(beat: &Heartbeat) -> u64 {
    let sum = |counts: &Counts, is_loss: fn(&str) -> bool| {
        total(counts.iter().filter(|(why, _)| is_loss(why)).map(|(_, n)| *n))
    };
    let of_uppers = beat.uppers.iter().flat_map(|upper| {
        let dropped =
            [&upper.returns, &upper.events].map(|flow| sum(&flow.dropped, |why| !NOT_LOST.contains(&why)));
        dropped.into_iter().chain([sum(&upper.jobs, |fate| JOBS_NOT_RUN.contains(&fate))])
    });
    total(of_uppers.chain([sum(&beat.lower.skipped, |_| true)]))
}

fn total(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}
