//! What a job's publication shows of whoever waits for it.

use std::time::Duration;

use crate::relay::jobs::DEFAULT_TIMEOUT;
use crate::salt::msgpack::Value;
use crate::salt::target::{Match, MinionData, Target};

/// Salt's default `publish_timeout`. A program that gives no timeout publishes with this one, but waits only for
/// the default `timeout`.
const PROGRAMS_TIMEOUT: Duration = Duration::from_secs(30);

/// The program on the upper master that published a job, and may be waiting for it.
pub struct Caller {
    pub kind: CallerKind,
    /// How long it waits before it first asks whether the job still runs.
    pub timeout: Duration,
    pub user: Option<String>,
    pub is_ping: bool,
    /// Whether its target takes in the relay's id. If so, the caller expects that id by itself.
    pub matches_relay: Match,
    /// Whether it spelled the relay's id out, and so means a minion of that name.
    pub names_relay: bool,
    pub target_uses_data: bool,
}

/// Callers differ in what they make of an id that never answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallerKind {
    /// The `salt` command, as far as can be told. It does not show a syndic's id.
    Command,
    /// `salt.state` in an orchestration. It fails on any such id.
    StateStep,
    /// Another program, which may fail on one.
    Program,
}

impl Caller {
    /// `load` is the job's, and `published_timeout` its `to` on the upper master.
    pub fn of(load: Value, target: &Target, published_timeout: Duration, relay_id: &str) -> Self {
        let fun = load.get("fun").and_then(Value::as_str);
        // `salt.state` always passes these two, and people hardly ever do.
        let keywords = load.get("arg").and_then(|arguments| arguments.items().last());
        let has = |key| keywords.is_some_and(|keywords| keywords.get(key).is_some());
        let is_state_run = matches!(fun, Some("state.sls" | "state.highstate" | "state.top"));
        let has_no_timeout = published_timeout == PROGRAMS_TIMEOUT;
        Self {
            kind: match is_state_run && has("queue") && has("concurrent") {
                true => CallerKind::StateStep,
                false if has_no_timeout => CallerKind::Program,
                false => CallerKind::Command,
            },
            timeout: if has_no_timeout { DEFAULT_TIMEOUT } else { published_timeout },
            user: load.get("user").and_then(Value::as_str).map(str::to_owned),
            is_ping: fun == Some("test.ping"),
            matches_relay: target.matches(relay_id, MinionData::default()),
            names_relay: target.names(relay_id),
            target_uses_data: target.uses_data(),
        }
    }

    /// Whether a minion with the relay's id may have been given the job.
    pub fn may_target_relay(&self) -> bool {
        self.matches_relay != Match::No
    }
}
