//! A snapshot of the relay, without payloads. `/status`, `/metrics`, the page and the heartbeat are views of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Raised when a field changes its meaning or goes; new fields may come at any time.
pub const FORMAT_VERSION: u32 = 1;

/// Upper bounds, in seconds, of the buckets of [`Delay`].
pub const DELAY_BUCKETS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0];

/// Counts by a name from a small fixed set. Each name is there from the start, at 0.
pub type Counts = BTreeMap<String, u64>;

/// All that a running relay says of itself. Its JSON form is a promise to users.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub v: u32,
    pub id: String,
    /// The name by which callers target the site.
    #[serde(default)]
    pub site: String,
    pub version: String,
    pub uptime_seconds: f64,
    pub lower: LowerStatus,
    pub uppers: Vec<UpperStatus>,
    /// Breaches of the contract, by field.
    pub violations: Counts,
    /// Returns that drew a warning, which is no breach.
    pub warnings: u64,
    /// Returns in which `repair` filled a field.
    pub repaired: u64,
    /// Trimmed returns made whole from the lower job cache.
    pub restored: u64,
    /// Signs that another relay or syndic has the same id.
    #[serde(default)]
    pub id_clashes: u64,
    #[serde(default)]
    pub inventory: InventoryStatus,
    #[serde(default)]
    pub reloads: ReloadStatus,
    pub job_table: JobTableStatus,
    /// Present with `spool_dir`.
    pub spool: Option<SpoolStatus>,
    /// Newest first.
    pub recent_jobs: Vec<JobStatus>,
    /// Newest first.
    pub recent_violations: Vec<ViolationStatus>,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.unready_reason().is_none()
    }

    /// Why jobs cannot go down or returns cannot go up, if that is so.
    pub fn unready_reason(&self) -> Option<String> {
        let connected = || self.uppers.iter().filter(|upper| upper.state == LinkState::Connected);
        if !self.lower.connected {
            Some("the lower bus is not connected".into())
        } else if self.lower.stalled {
            Some("the lower master has stalled: it does not answer the jobs that it is given".into())
        } else if connected().any(|upper| !upper.holds_returns) {
            None
        } else {
            let holding = connected().next().map(|upper| format!("{}: {}", upper.name, upper.detail));
            Some(holding.unwrap_or_else(|| "no upper master is connected".into()))
        }
    }
}

/// The end of the tag `syndic/<id>/heartbeat`.
pub const HEARTBEAT_EVENT: &str = "heartbeat";

/// The part of [`Status`] that the top needs, to see a relay's backlog and losses without reaching it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    pub v: u32,
    pub id: String,
    #[serde(default)]
    pub site: String,
    pub version: String,
    pub uptime_seconds: f64,
    pub interval_seconds: f64,
    pub lower: LowerStatus,
    pub uppers: Vec<UpperStatus>,
    pub violations: Counts,
    pub spool: Option<SpoolStatus>,
    #[serde(default)]
    pub inventory: InventoryStatus,
}

impl Heartbeat {
    pub fn of(status: &Status, interval: Duration) -> Self {
        let Status {
            v, id, site, version, uptime_seconds, lower, uppers, violations, spool, inventory, ..
        } = status.clone();
        let interval_seconds = interval.as_secs_f64();
        Self {
            v,
            id,
            site,
            version,
            uptime_seconds,
            interval_seconds,
            lower,
            uppers,
            violations,
            spool,
            inventory,
        }
    }
}

/// The lower master, and what became of the events read from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LowerStatus {
    /// Whether the bus is being read.
    pub connected: bool,
    /// Whether the lower master has stopped answering the jobs that it is given.
    #[serde(default)]
    pub stalled: bool,
    /// How often the bus was lost.
    pub gaps: u64,
    /// Gaps in the bus and overflows of a queue whose returns are still to be rebuilt.
    #[serde(default)]
    pub catching_up: u64,
    /// Events read from the bus, returns and unreadable ones included.
    pub read: u64,
    /// Events that wait for the lower job cache before they are routed.
    pub waiting: u64,
    /// Events left out on purpose, by reason. Nothing is lost with them.
    pub filtered: Counts,
    /// Events that reached no queue because something was wrong with them, by reason.
    pub skipped: Counts,
    /// Jobs that wait for the lower master.
    pub jobs_held: u64,
    /// The ids of the relays and syndics heard below the lower master.
    pub relays: Vec<String>,
    /// Given if the lower master is a member of a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterStatus>,
}

/// How the work is shared with the relays on the other members of the lower master's cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The ids of those that are heard.
    pub partners: Vec<String>,
    /// Returns and events that are kept until one of them has delivered them, counted for each upper master.
    pub standby: u64,
    /// Those that one of them has delivered.
    pub carried_by_partners: u64,
}

/// The link to one upper master, its queue and its jobs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UpperStatus {
    /// As `syndic_master` gives it.
    pub name: String,
    pub state: LinkState,
    /// Why the link is not connected, or why returns wait.
    pub detail: String,
    /// Whether the link is up but returns wait, since the master would discard them.
    #[serde(default)]
    pub holds_returns: bool,
    /// Whether an engine on this master has asked for the inventory since the link came up.
    #[serde(default)]
    pub has_extension: bool,
    pub state_seconds: f64,
    /// How often the link became connected.
    pub connects: u64,
    pub requests_in_flight: u64,
    pub queue_bytes: u64,
    pub queue_max_bytes: u64,
    /// The age of the oldest item in the queue; 0 when it is empty.
    pub oldest_seconds: f64,
    pub returns: Flow,
    /// All that is not a return, the relay's own events included.
    pub events: Flow,
    /// Publications from this master, by what became of them.
    pub jobs: Counts,
    pub delay: Delay,
}

/// How far the link to an upper master has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    #[default]
    Connecting,
    /// The upper master has yet to accept our key.
    Pending,
    /// The upper master turned us away, or we it.
    Rejected,
    Connected,
}

impl LinkState {
    pub const ALL: [Self; 4] = [Self::Connecting, Self::Pending, Self::Rejected, Self::Connected];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Pending => "pending",
            Self::Rejected => "rejected",
            Self::Connected => "connected",
        }
    }
}

/// Items of one kind bound for one upper master. `received` is always `delivered + queued + dropped`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub received: u64,
    pub delivered: u64,
    /// Waiting or in flight.
    pub queued: u64,
    pub dropped: Counts,
    /// Sent again although the upper master may have had them: the possible repeats.
    pub resent: u64,
    /// Of those received, the ones rebuilt from the lower job cache.
    pub rebuilt: u64,
}

/// The time from reading a return to the upper master's acknowledgement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    /// How many fell in each of [`DELAY_BUCKETS`] and in no earlier one, then how many fell in none.
    pub buckets: [u64; DELAY_BUCKETS.len() + 1],
    pub sum_seconds: f64,
}

/// The inventory that the relay offers to the engines above.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InventoryStatus {
    /// The lower master's own. None until an engine has asked.
    pub minions: Option<u64>,
    /// What it lacks, and why.
    pub notes: Vec<String>,
    /// Messages about it that could not be checked, made or held.
    pub dropped: u64,
}

/// What has come of reading the config again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReloadStatus {
    /// Those that failed included.
    pub count: u64,
    /// Whether the latest left the old settings in force. The log has the cause, which may quote the files.
    pub has_failed: bool,
    /// The settings that differ in the files, and that only a restart applies.
    pub needs_restart: Vec<String>,
}

/// The size of the job table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobTableStatus {
    pub jobs: u64,
    pub bytes: u64,
}

/// The size and health of the spool.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SpoolStatus {
    pub bytes: u64,
    pub max_bytes: u64,
    /// Whether the disk refuses writes, so that new items are in memory only.
    pub degraded: bool,
    /// Records that were lost to damage.
    pub damaged: u64,
    /// Returns that were dropped because the quarantine could not take them.
    #[serde(default)]
    pub quarantine_refused: u64,
}

/// One job, and how many of its minions have answered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub jid: String,
    pub fun: String,
    /// The upper master that published it; none for a job begun below.
    pub origin: Option<String>,
    pub age_seconds: f64,
    pub expected: u64,
    pub answered: u64,
    pub failed: u64,
    /// How many expected minions have not answered.
    pub silent: u64,
    /// The first few of them.
    pub silent_minions: Vec<String>,
}

/// One job that was asked for by its jid: how far it has come on its way down, and its returns on their way up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: JobStatus,
    /// `waiting`, or what became of it, as in [`UpperStatus::jobs`]. None if it did not come from above in this run.
    pub publication: Option<String>,
    /// Returns that were acknowledged. One that goes to several upper masters counts for each.
    pub delivered: u64,
    /// Returns that are waiting or in flight, by upper master.
    pub queued: Counts,
}

/// The part of a [`Status`] that only recovery knows.
#[derive(Debug, Clone, Default)]
pub struct RecoveryStatus {
    pub catching_up: u64,
    pub spool: Option<SpoolStatus>,
}

/// One recent breach of the contract.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ViolationStatus {
    pub jid: String,
    pub minion: String,
    pub field: String,
    pub cause: String,
    pub age_seconds: f64,
}
