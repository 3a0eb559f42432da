//! The way up, from the lower bus into the outbox.
//!
//! ```text
//!            ┌─ a return ────► check ──┐                 ┌─► returns: route, repair, queue
//! parse ─────┤                         ├─► resolver ─────┤
//!            └─ any other ──► events ──┘    ▲      │     └─► callers: whom to expect
//!                  (goes on if it lists     │      ▼
//!                     a job's minions)    waiting room
//! ```
//!
//! An event is parsed and checked once. If it has to wait, it comes back to the resolver and no further.

mod check;
mod context;
mod events;
mod exposure;
mod job_event;
mod left_out;
mod lookup_retry;
mod resolver;
mod returns;
mod violations;
mod waiting_room;

use std::fmt::Display;
use std::rc::Rc;

pub use context::UpContext;
pub use job_event::Source;
use job_event::{JobEvent, ListEvent, Return};
pub use left_out::Filtered;
use left_out::{LeftOut, Skipped};
use resolver::{Resolution, Resolver};
use returns::ReturnForwarder;
use violations::Violations;

use super::action::{Lookup, LookupAnswer};
use super::callers::list_events::{self, ListKind};
use super::cluster::BEAT_TAG;
use super::enrolment::is_site_state;
use super::ids::UpperId;
use crate::config::Settings;
use crate::salt::event::{BadEvent, Event, Tag};
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Malformed, Value};

/// Leads each event through the steps above, which it owns.
pub struct Upstream {
    pub resolver: Resolver,
    pub returns: ReturnForwarder,
    pub violations: Violations,
    pub left_out: LeftOut,
    /// From the bus, returns and unreadable ones included.
    pub events_read: u64,
    settings: Rc<Settings>,
}

impl Upstream {
    pub fn new(settings: Rc<Settings>, waiting_room_bytes: usize) -> Self {
        Self {
            resolver: Resolver::new(settings.clone(), waiting_room_bytes),
            returns: ReturnForwarder::new(settings.clone()),
            violations: Violations::default(),
            left_out: LeftOut::default(),
            events_read: 0,
            settings,
        }
    }

    pub fn reload(&mut self, settings: Rc<Settings>) {
        self.resolver.reload(settings.clone());
        self.settings = settings;
    }

    /// Counts the plain events that were still waiting for an upper master when its link ended.
    pub fn on_master_gone(&mut self, name: &str, events: u64) {
        if events > 0 {
            let message = format_args!("Dropped {events} events that waited for {name}");
            self.left_out.skipped.warn_of(Skipped::MasterGone, events, message);
        }
    }

    /// Counts the plain events of another member of the cluster for which there was no room.
    pub fn on_standby_full(&mut self, events: u64) {
        if events > 0 {
            let message = format_args!("Dropped {events} events of another member: too much was on standby");
            self.left_out.skipped.warn_of(Skipped::StandbyFull, events, message);
        }
    }

    pub fn on_event(&mut self, body: &[u8], source: Source, cx: &mut UpContext) {
        self.events_read += u64::from(source == Source::Bus);
        let event = match Event::parse(body) {
            Ok(event) => event,
            Err(fault) => return self.skip(body, fault),
        };
        let fields = &event.fields;
        if source == Source::Bus {
            cx.cluster.on_any_event(cx.now.mono);
        }
        if event.tag == BEAT_TAG {
            cx.cluster.on_beat(fields, cx.outbox, cx.now);
            cx.site.has_cluster_partner = !cx.cluster.partners.is_empty();
            self.left_out.filtered.count(Filtered::Partner);
        } else if cx.cluster.partners.has_poll_in(event.tag) {
            self.left_out.filtered.count(Filtered::Partner);
        } else if cx.callers.waits.polls.is_in_tag(event.tag) {
            if let Tag::Return { jid, minion } = Tag::of(event.tag) {
                cx.enrolment.on_return(minion, cx.now);
                cx.callers.on_poll_answer(jid, minion, fields);
            }
            self.left_out.filtered.count(Filtered::OwnPoll);
        } else if let Tag::Return { jid, minion } = Tag::of(event.tag) {
            if source == Source::Bus {
                cx.enrolment.on_return(minion, cx.now);
            }
            let (left_out, violations) = (&mut self.left_out, &mut self.violations);
            if let Some(facts) =
                check::check((jid, minion), fields, source, left_out, violations, cx.outbox, cx.now)
            {
                self.resolve(JobEvent::Return(Return { jid, minion, fields, facts: &facts }), cx);
            }
        } else if cx.enrolment.on_event(&event, cx.site, cx.now) {
            self.left_out.filtered.count(Filtered::Inventory);
        } else {
            if self.settings.lower.order_masters
                && !is_site_state(event.tag)
                && let Some(listing) = cx.site.relays_below.on_tag(event.tag, &self.settings.id, cx.now.mono)
            {
                cx.outbox.ask(listing);
            }
            if let Err(reason) = events::forward(&event, &self.settings, cx) {
                self.left_out.filtered.count(reason);
            }
            let is_wanted = |(jid, kind): &(&str, ListKind)| {
                Jid::is_valid(jid)
                    && !cx.callers.waits.polls.is_own(jid)
                    && (*kind == ListKind::Relayed || !cx.cluster.leaves_announcement(fields))
            };
            if let Some((jid, kind)) = list_events::list_in(&event).filter(is_wanted) {
                self.resolve(JobEvent::List(ListEvent { jid, kind, fields }), cx);
            }
        }
        self.resume(cx);
    }

    /// See [`Resolver::on_answer`].
    pub fn on_lookup(
        &mut self,
        lookup: Lookup,
        answer: LookupAnswer,
        arriving_from: Option<UpperId>,
        cx: &mut UpContext,
    ) {
        self.resolver.on_answer(lookup, answer, arriving_from, cx);
        self.resume(cx);
    }

    pub fn on_bad_frame(&mut self, fault: impl Display) {
        self.events_read += 1;
        self.left_out
            .skipped
            .warn(Skipped::BadFrame, format_args!("Skipped a message on the lower bus: {fault}"));
    }

    pub fn on_bad_spooled_item(&mut self) {
        self.left_out
            .skipped
            .warn(Skipped::Malformed, format_args!("Skipped a spooled item that cannot be read"));
    }

    pub fn refill_logs(&mut self) {
        self.left_out.skipped.refill(format_args!("events were skipped"));
        self.violations.refill_log();
    }

    fn resolve(&mut self, event: JobEvent, cx: &mut UpContext) {
        if self.resolver.resolve(event, &mut self.left_out, cx) == Resolution::Later {
            return;
        }
        match event {
            JobEvent::Return(ret) => self.returns.forward(ret, &mut self.left_out, &mut self.violations, cx),
            JobEvent::List(list) => {
                self.resolver.take_announcement(list, cx);
                let minions = || {
                    list.fields.get("minions").into_iter().flat_map(Value::items).filter_map(Value::as_str)
                };
                if list.kind == ListKind::Relayed {
                    cx.site.relays_below.note_their_minions(minions());
                }
                cx.callers.lists.expect(list.jid, minions(), cx.site, cx.jobs, cx.outbox, cx.now);
            }
        }
    }

    fn resume(&mut self, cx: &mut UpContext) {
        while let Some(parked) = self.resolver.room.next_released(cx.outbox) {
            self.resolve(parked.as_event(&parked.fields.fields()), cx);
        }
    }

    fn skip(&mut self, body: &[u8], fault: BadEvent) {
        let reason = match fault {
            BadEvent::Data(Malformed::Truncated) => Skipped::Truncated,
            BadEvent::Data(Malformed::TooDeep) => Skipped::TooDeep,
            BadEvent::Data(Malformed::NotAMap) => Skipped::NotAMap,
            _ => Skipped::Malformed,
        };
        let (tag, bytes) = (Event::split(body).map_or("without a tag", |(tag, _)| tag), body.len());
        self.left_out
            .skipped
            .warn(reason, format_args!("Skipped the event {tag}, of {bytes} bytes: {fault}"));
    }
}
