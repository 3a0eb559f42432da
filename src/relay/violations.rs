//! Makes breaches of the contract known: in counters, in the log and on the upper bus.

use std::collections::VecDeque;
use std::time::Instant;

use super::Relay;
use super::returns::Return;
use super::route::UpperSet;
use super::tally::Throttle;
use crate::contract::Violation;
use crate::queue::{ItemFlags, Track};
use crate::salt::msgpack::MapBuilder;
use crate::salt::time::Now;
use crate::status::{Counts, ViolationStatus};

/// How many violations `/status` shows.
const RECENT: usize = 20;

pub struct Violations {
    pub by_field: Counts,
    pub warnings: u64,
    pub log: Throttle,
    recent: VecDeque<(Instant, ViolationStatus)>,
}

impl Default for Violations {
    fn default() -> Self {
        let by_field = Violation::FIELDS.iter().map(|field| (field.to_string(), 0)).collect();
        Self { by_field, warnings: 0, log: Throttle::default(), recent: VecDeque::new() }
    }
}

impl Violations {
    pub fn recent(&self, now: Instant) -> Vec<ViolationStatus> {
        let aged = |(at, seen): &(Instant, ViolationStatus)| ViolationStatus {
            age_seconds: (now - *at).as_secs_f64(),
            ..seen.clone()
        };
        self.recent.iter().map(aged).collect()
    }
}

impl Relay {
    /// `action` says what became of the return.
    pub(super) fn report_violations(
        &mut self,
        ret: &Return,
        found: &[Violation],
        action: &str,
        uppers: UpperSet,
        now: Now,
    ) {
        if found.is_empty() {
            return;
        }
        let Return { jid, minion, .. } = *ret;
        let (warnings, breaches): (Vec<&Violation>, Vec<_>) =
            found.iter().partition(|violation| violation.cause.is_warning());
        let seen = &mut self.violations;
        for warning in warnings {
            seen.warnings += 1;
            tracing::info!("In the return of {minion} for job {jid}, {warning}");
        }
        if breaches.is_empty() {
            return;
        }
        if seen.log.admits() {
            let causes = breaches.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            tracing::warn!("The return of {minion} for job {jid} breaks the contract: {causes} [{action}]");
        }
        let mut listed = Vec::new();
        for Violation { field, cause } in breaches {
            let (field, cause) = (field.to_string(), cause.as_str().to_owned());
            listed.push(MapBuilder::new().put("field", &field).put("cause", &cause).clone());
            *seen.by_field.entry(field.clone()).or_default() += 1;
            seen.recent.truncate(RECENT - 1);
            let status =
                ViolationStatus { jid: jid.into(), minion: minion.into(), field, cause, age_seconds: 0.0 };
            seen.recent.push_front((now.mono, status));
        }
        let mut data = MapBuilder::new();
        data.put("jid", jid).put("minion", minion).put("violations", listed).put("action", action);
        let event = self.own_event("violation", data, ItemFlags::empty(), now);
        self.uppers.push_to_each(uppers, event, Track::MAIN, now.mono);
    }
}
