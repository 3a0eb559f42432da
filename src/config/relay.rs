//! The relay's own settings, under `syndic_relay` in the master's config.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::JobPolicy;

/// The settings that Salt does not have. docs/settings.md describes each for operators.
#[derive(Clone, Debug)]
pub struct RelaySettings {
    /// Memory for what waits to go up, for each upper master. It decides how long an outage costs nothing.
    pub queue_max_bytes: usize,
    /// Where the bookmark goes, if not in one of the usual places.
    pub state_dir: Option<PathBuf>,
    pub spool_dir: Option<PathBuf>,
    pub spool_max_bytes: u64,
    pub admin_listen: Option<SocketAddr>,
    /// `Quarantine` implies a `spool_dir`.
    pub on_violation: OnViolation,
    /// Whether returns gain the `_relay` key.
    pub annotate: bool,
    pub keep_cli_waiting: KeepCliWaiting,
    pub jobs_allow: JobPolicy,
    /// Whether a job is published below under the name of whoever ran it above.
    pub forward_user: bool,
    /// Whether a user with an ACL may pass `ret_kwargs`, `module_executors` and `executor_opts`.
    pub allow_limited_user_options: bool,
    /// Whether a job without a signature runs although its master has signed before.
    pub allow_unsigned_jobs: bool,
    /// Whether the events of runners, wheels and salt-cloud cross with their arguments and results.
    pub forward_runner_data: bool,
    /// Tags of the plain events to forward. Empty means all. `*` crosses `/`, as in Salt.
    pub events_include: Vec<glob::Pattern>,
    pub events_exclude: Vec<glob::Pattern>,
    /// The names of the grains that go up with the inventory.
    pub inventory_grains: Vec<glob::Pattern>,
    /// The ids of the relays below whose inventories are passed on.
    pub inventory_relays: Vec<glob::Pattern>,
    /// Requests awaiting an answer from one upper master. Each occupies one of its workers. At least 1.
    pub requests_in_flight: usize,
    pub batch_max_bytes: usize,
    pub batch_max_items: usize,
    pub request_timeout: Duration,
    pub drain_timeout: Duration,
    /// `None` sends no heartbeat.
    pub heartbeat_interval: Option<Duration>,
    pub job_table_max_bytes: usize,
    pub log_format: LogFormat,
}

impl Default for RelaySettings {
    fn default() -> Self {
        let all = || vec![glob::Pattern::new("*").expect("a valid glob")];
        Self {
            queue_max_bytes: 256 << 20,
            state_dir: None,
            spool_dir: None,
            spool_max_bytes: 1 << 30,
            admin_listen: None,
            on_violation: OnViolation::default(),
            annotate: true,
            keep_cli_waiting: KeepCliWaiting::default(),
            jobs_allow: JobPolicy::default(),
            forward_user: true,
            allow_limited_user_options: false,
            allow_unsigned_jobs: false,
            forward_runner_data: false,
            events_include: Vec::new(),
            events_exclude: Vec::new(),
            inventory_grains: all(),
            inventory_relays: all(),
            requests_in_flight: 3,
            batch_max_bytes: 1 << 20,
            batch_max_items: 1000,
            request_timeout: Duration::from_secs(180),
            drain_timeout: Duration::from_secs(10),
            heartbeat_interval: Some(Duration::from_secs(60)),
            job_table_max_bytes: 16 << 20,
            log_format: LogFormat::default(),
        }
    }
}

choice! {
    OnViolation { #[default] Forward = "forward", Repair = "repair", Quarantine = "quarantine" }
}

choice! {
    KeepCliWaiting { #[default] Auto = "auto", Always = "true", Never = "false" }
}

choice! {
    LogFormat { #[default] Text = "text", Json = "json" }
}
