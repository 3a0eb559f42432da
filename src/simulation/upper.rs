//! The upper masters, and the links to them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::evidence::number;
use super::lower::job_load;
use super::process::Stage;
use super::scenario::Lasting;
use super::world::World;
use crate::relay::UpperId;
use crate::relay::tests::master::Master;
use crate::salt::msgpack::MapBuilder;
use crate::salt::msgpack::Value;
use crate::salt::request::{Outcome, Request};
use crate::status::LinkState;

#[derive(Default)]
pub struct UpperMaster {
    pub master: Master,
    pub down_until: Duration,
    pub raises_until: Duration,
    pub slow_until: Duration,
    pub rotates_until: Duration,
    pub is_connected: bool,
    /// The requests whose outcome the relay has yet to hear, by ticket, with the numbers that the master fired.
    in_flight: BTreeMap<u64, Vec<usize>>,
}

impl World {
    /// An upper master publishes a job, and perhaps the same again later.
    pub fn publish_above(&mut self, upper: usize, job: usize) {
        let jid = self.evidence.jobs[job].jid.clone();
        self.uppers[upper].master.loads.insert(jid.to_string(), job_load(&jid).finish());
        self.deliver_job(upper, job);
        if self.one_in(4) {
            let delay = self.millis(0..30_000);
            self.after(delay, move |world| world.deliver_job(upper, job));
        }
    }

    pub fn deliver_job(&mut self, upper: usize, job: usize) {
        if self.uppers[upper].is_connected {
            // A third of the jobs show 3008.7, whose callers the relay joins.
            let owners = (job % 3 == 2).then(MapBuilder::new);
            let load = job_load(&self.evidence.jobs[job].jid)
                .put("to", 20)
                .put_some("resource_owners", owners)
                .finish();
            self.tell_relay(|relay, now| relay.on_publication(UpperId::new(upper), &load, now));
        }
    }

    pub fn connect(&mut self, upper: usize) {
        let is_running = self.process.as_ref().is_some_and(|process| process.stage != Stage::Writing);
        if is_running && !self.uppers[upper].is_connected && self.elapsed >= self.uppers[upper].down_until {
            self.narrate(format_args!("top{upper} is connected"));
            self.uppers[upper].is_connected = true;
            self.tell_relay(|relay, now| {
                relay.on_link(UpperId::new(upper), LinkState::Connected, String::new(), now);
                relay.greet(UpperId::new(upper), now);
            });
        }
    }

    /// The requests in flight fail at once, or after a silence of up to 20 s.
    pub fn disconnect(&mut self, upper: usize, is_silent: bool) {
        self.uppers[upper].is_connected = false;
        self.tell_relay(|relay, now| {
            relay.on_link(UpperId::new(upper), LinkState::Connecting, String::new(), now)
        });
        for (ticket, fired) in std::mem::take(&mut self.uppers[upper].in_flight) {
            self.allow_repeats(upper, &fired);
            let delay = if is_silent { self.millis(0..20_000) } else { Duration::ZERO };
            self.in_this_run(delay, move |world| {
                world.tell_relay(|relay, now| {
                    relay.on_outcome(UpperId::new(upper), ticket, &Outcome::Unknown("cut".into()), now)
                });
            });
        }
    }

    /// The relay's process lets go of its link.
    pub fn abandon_requests(&mut self, upper: usize) {
        self.uppers[upper].is_connected = false;
        for fired in std::mem::take(&mut self.uppers[upper].in_flight).into_values() {
            self.allow_repeats(upper, &fired);
        }
    }

    pub fn send(&mut self, upper: usize, ticket: u64, request: Request) {
        let in_flight = &mut self.uppers[upper].in_flight;
        in_flight.insert(ticket, Vec::new());
        let is_within_limit = in_flight.len() <= self.settings.relay.requests_in_flight;
        self.ensure(is_within_limit, || "too many requests are in flight".into());
        let delay = if self.one_in(20) { self.millis(0..2000) } else { self.millis(0..15) };
        self.in_this_run(delay, move |world| {
            if world.uppers[upper].in_flight.contains_key(&ticket) {
                let (outcome, takes) = world.handle(upper, ticket, &request);
                world.in_this_run(takes, move |world| world.hear_outcome(upper, ticket, outcome));
            }
        });
    }

    /// Gives the outcome, and the time until the relay has it.
    fn handle(&mut self, upper: usize, ticket: u64, request: &Request) -> (Outcome, Duration) {
        let (mut takes, is_probe) = (self.millis(0..30), request.fields == 0);
        let (is_rotating, is_raising) =
            (self.elapsed < self.uppers[upper].rotates_until, self.elapsed < self.uppers[upper].raises_until);
        if is_rotating && self.one_in(3) {
            return (Outcome::NotProcessed("stale key".into()), takes);
        }
        let raises = is_raising && !is_probe && !self.one_in(3);
        if raises && self.random.bool() {
            return (Outcome::Raised, takes);
        }

        let before = self.uppers[upper].master.bus.len();
        let mut outcome = self.uppers[upper].master.handle(request);
        let fired = self.note_arrivals(upper, before);
        self.narrate(format_args!("top{upper} fires {fired:?} for {request:?}: {outcome:?}"));
        if self.elapsed < self.uppers[upper].slow_until || self.lasts(Lasting::SlowMaster) {
            takes += Duration::from_secs(2) * fired.len() as u32;
        }
        self.uppers[upper].in_flight.insert(ticket, fired);
        self.feed_neighbour(upper, before);

        if takes >= self.settings.relay.request_timeout {
            self.meet("a timeout");
            return (Outcome::Unfinished("late".into()), self.settings.relay.request_timeout);
        } else if raises {
            outcome = Outcome::Raised;
        } else if is_rotating && self.one_in(2) {
            outcome = Outcome::Unknown("new key".into());
        }
        (outcome, takes)
    }

    /// The numbers of what the master has fired since its event number `from`.
    fn note_arrivals(&mut self, upper: usize, from: usize) -> Vec<usize> {
        let mut numbers = Vec::new();
        for event in &self.uppers[upper].master.bus[from..] {
            if upper == 0 && event.tag == "syndic/relay/probe" {
                self.evidence.probed_by = Some(self.run);
            }
            let Some(n) = number(&event.tag, &event.data) else { continue };
            let fired = &mut self.evidence.fired[n];
            fired.copies[upper].arrivals += 1;
            fired.copies[upper].has_met_full_cache |= self.uppers[upper].master.is_full;
            fired.has_arrived_trimmed |=
                Value::parse(&event.data).unwrap().get("return").and_then(Value::as_str).is_some();
            numbers.push(n);
        }
        numbers
    }

    fn hear_outcome(&mut self, upper: usize, ticket: u64, outcome: Outcome) {
        let Some(fired) = self.uppers[upper].in_flight.remove(&ticket) else { return };
        if outcome == Outcome::Done {
            fired
                .iter()
                .for_each(|&n| self.evidence.fired[n].copies[upper].acknowledged_at.push(self.elapsed));
        } else {
            self.allow_repeats(upper, &fired);
        }
        self.tell_relay(|relay, now| relay.on_outcome(UpperId::new(upper), ticket, &outcome, now));
    }

    fn allow_repeats(&mut self, upper: usize, fired: &[usize]) {
        fired.iter().for_each(|&n| self.evidence.fired[n].copies[upper].allowed_repeats += 1);
    }
}
