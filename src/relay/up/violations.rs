//! Makes breaches of the contract known: in counters, in the log and on the upper bus.

use std::collections::VecDeque;
use std::time::Instant;

use super::job_event::Return;
use crate::contract::Violation;
use crate::log_limit::LineBudget;
use crate::queue::{ItemFlags, Track};
use crate::relay::ids::UpperSet;
use crate::relay::outbox::Outbox;
use crate::salt::msgpack::MapBuilder;
use crate::salt::time::Now;
use crate::status::{Counts, ViolationStatus};

/// How many violations `/status` shows.
const RECENT: usize = 20;

/// The counts of all violations, and the last few in full.
pub struct Violations {
    pub by_field: Counts,
    pub warnings: u64,
    log: LineBudget,
    recent: VecDeque<(Instant, ViolationStatus)>,
}

impl Default for Violations {
    fn default() -> Self {
        let by_field = Violation::FIELDS.iter().map(|field| (field.to_string(), 0)).collect();
        Self { by_field, warnings: 0, log: LineBudget::default(), recent: VecDeque::new() }
    }
}

impl Violations {
    /// Reports the return's violations, if it has any, to `uppers`. `action` says what became of the return.
    pub fn report(&mut self, ret: Return, action: &str, uppers: UpperSet, outbox: &mut Outbox, now: Now) {
        let Return { jid, minion, facts, .. } = ret;
        if facts.violations.is_empty() {
            return;
        }
        let (warnings, breaches): (Vec<&Violation>, Vec<_>) =
            facts.violations.iter().partition(|violation| violation.cause.is_warning());
        for warning in warnings {
            self.warnings += 1;
            tracing::info!("In {ret}, {warning}");
        }
        if breaches.is_empty() {
            return;
        }
        let causes = breaches.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        self.log.warn(format_args!(
            "The return of {minion} for job {jid} breaks the contract: {causes} [{action}]"
        ));
        let mut listed = Vec::new();
        for Violation { field, cause } in breaches {
            let (field, cause) = (field.to_string(), cause.as_str().to_owned());
            listed.push(MapBuilder::new().put("field", &field).put("cause", &cause).clone());
            *self.by_field.entry(field.clone()).or_default() += 1;
            self.recent.truncate(RECENT - 1);
            let status =
                ViolationStatus { jid: jid.into(), minion: minion.into(), field, cause, age_seconds: 0.0 };
            self.recent.push_front((now.mono, status));
        }
        let mut data = MapBuilder::new();
        data.put("jid", jid).put("minion", minion).put("violations", listed).put("action", action);
        let event = outbox.own_event("violation", data, ItemFlags::empty(), now);
        outbox.push(uppers, event, Track::MAIN, now);
    }

    pub fn recent(&self, now: Instant) -> Vec<ViolationStatus> {
        let aged = |(at, seen): &(Instant, ViolationStatus)| ViolationStatus {
            age_seconds: (now - *at).as_secs_f64(),
            ..seen.clone()
        };
        self.recent.iter().map(aged).collect()
    }

    pub fn refill_log(&mut self) {
        self.log.refill(format_args!("returns broke the contract"));
    }
}
