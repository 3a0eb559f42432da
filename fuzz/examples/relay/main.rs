//! The relay's logic under any events, jobs and answers: what it sends is well-formed and speaks for no other
//! minion, its counts add up, its queues keep their bound, and once all is well again it drains.
#![no_main]

mod input;

use std::collections::VecDeque;
use std::time::Duration;

use input::{Input, Map, Step, jid, minion};
use syndic_relay::config::{OnViolation, Settings, UpperMaster};
use syndic_relay::lower::job_cache::StoredJob;
use syndic_relay::relay::{Action, Lookup, LookupAnswer, Relay, RelayLimits, Source, UpperId};
use syndic_relay::salt::event::Event;
use syndic_relay::salt::msgpack::{MapBuilder, Value, map_header};
use syndic_relay::salt::publish::{Publish, Published};
use syndic_relay::salt::request::{Outcome, Request};
use syndic_relay::salt::time::Now;
use syndic_relay::status::{LinkState, RecoveryStatus};

const REQUEST_BYTES: usize = 32 << 10;
const LIMITS: RelayLimits = RelayLimits::new(REQUEST_BYTES, 48);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let mut world = World::new(&input);
    input.steps.iter().for_each(|step| world.step(step));
    world.check_counts();
    world.drain();
    world.check_counts();
});

struct World {
    relay: Relay,
    now: Now,
    in_flight: VecDeque<(UpperId, u64)>,
    lookups: Vec<Lookup>,
    publishing: Option<Publish>,
}

impl World {
    fn new(input: &Input) -> Self {
        let mut settings = Settings::for_tests("/nonexistent");
        settings.id = "relay".into();
        settings.uppers = ["top-a", "top-b"]
            .map(|name| UpperMaster { name: name.into(), ..settings.uppers[0].clone() })
            .into();
        settings.relay.annotate = input.annotate;
        let policies = [OnViolation::Forward, OnViolation::Repair, OnViolation::Quarantine];
        settings.relay.on_violation = policies[usize::from(input.on_violation % 3)];
        if input.is_queue_small {
            settings.relay.queue_max_bytes = 8 << 10;
            settings.relay.job_table_max_bytes = 2 << 10;
        }
        let now = Now::read();
        let mut world = Self {
            relay: Relay::new(&settings, LIMITS, 1, now),
            now,
            in_flight: VecDeque::new(),
            lookups: Vec::new(),
            publishing: None,
        };
        world.relay.on_bus_connected(&[], now);
        world.connect_all();
        world
    }

    fn connect_all(&mut self) {
        for upper in [false, true] {
            self.step(&Step::Link { upper, is_up: false });
            self.step(&Step::Link { upper, is_up: true });
        }
    }

    fn step(&mut self, step: &Step) {
        let (relay, now) = (&mut self.relay, self.now);
        match *step {
            Step::Bytes(body) => relay.on_event(body, Source::Bus, now),
            Step::Event(ref tag, ref data) => {
                relay.on_event(&Event::body(&tag.text(), &data.packed()), Source::Bus, now)
            }
            Step::Return { job, minion: id, ref fields, is_rebuilt } => {
                let mut base = MapBuilder::new();
                base.put("jid", jid(job))
                    .put("id", minion(id))
                    .put("fun", "test.ping")
                    .put("fun_args", [0; 0]);
                let data = fields.after(base.put("return", true).put("retcode", 0).put("success", true));
                let source = if is_rebuilt { Source::JobCache { only_upper: None } } else { Source::Bus };
                relay.on_event(
                    &Event::body(&format!("salt/job/{}/ret/{}", jid(job), minion(id)), &data),
                    source,
                    now,
                );
            }
            Step::Publication { upper, job, ref fields } => {
                let load = fields
                    .after(MapBuilder::new().put("jid", jid(job)).put("fun", "cmd.run").put("tgt", "*"));
                relay.on_publication(UpperId::new(upper.into()), &load, now);
            }
            Step::Published(ref answer) => self.publish(answer),
            Step::Lookups(ref stored) => self.answer_lookups(stored.as_ref()),
            Step::Act => self.act(),
            Step::Outcome(n) => self.answer(n),
            Step::Link { upper, is_up } => {
                let state = if is_up { LinkState::Connected } else { LinkState::Connecting };
                relay.on_link(UpperId::new(upper.into()), state, String::new(), now);
            }
            Step::Wait { tenths } => {
                self.now = now + Duration::from_millis(100) * tenths.into();
                relay.tick(&RecoveryStatus::default(), self.now);
            }
        }
    }

    fn publish(&mut self, answer: &Result<Vec<u8>, u8>) {
        let Some(publish) = self.publishing.take() else { return };
        Value::parse(&map_of(publish.fields, &publish.body)).expect("a well-formed publish");
        let answer = match answer.as_ref().map_err(|fault| fault % 4) {
            Ok(ids) => Published::Accepted { minions: ids.iter().map(|&id| minion(id).into()).collect() },
            Err(0) => Published::NoMatch,
            Err(1) => Published::Refused { name: "AuthorizationError".into(), message: String::new() },
            Err(2) => Published::Unreachable(String::new()),
            Err(_) => Published::Unknown(String::new()),
        };
        self.relay.on_published(answer, self.now);
    }

    fn answer_lookups(&mut self, stored: Option<&Map>) {
        let stored = stored.map(Map::packed);
        for lookup in std::mem::take(&mut self.lookups) {
            let answer = match (&lookup, stored.clone()) {
                (_, None) => LookupAnswer::Absent,
                (Lookup::Record(_), Some(load)) => {
                    LookupAnswer::Record(StoredJob { load, minions: vec!["web1".into()] })
                }
                (Lookup::Result(..), Some(result)) => LookupAnswer::Result { result, load: stored.clone() },
            };
            self.relay.on_lookup(lookup, answer, self.now);
        }
    }

    /// Begins all that the relay asks for.
    fn act(&mut self) {
        while let Some(action) = self.relay.next_action(self.now) {
            match action {
                Action::Send { upper, ticket, request } => {
                    check_request(&request);
                    self.in_flight.push_back((upper, ticket));
                }
                Action::Publish(job) => self.publishing = Some(job),
                Action::PingLowerMaster => self.relay.on_ping(true, self.now),
                Action::LookUp { lookup, .. } => self.lookups.push(lookup),
                Action::ListRelays { .. }
                | Action::Connect(..)
                | Action::Disconnect(_)
                | Action::Survey(_)
                | Action::Inventory(_)
                | Action::FireBelow(_)
                | Action::UpdateRecovery(_) => {}
            }
        }
    }

    fn answer(&mut self, n: u8) {
        let Some((upper, ticket)) = self.in_flight.remove(usize::from(n / 7) % 3) else { return };
        let outcomes = [
            Outcome::Done,
            Outcome::Raised,
            Outcome::Declined,
            Outcome::Undecodable,
            Outcome::Unfinished(String::new()),
            Outcome::NotProcessed(String::new()),
            Outcome::Unknown(String::new()),
        ];
        self.relay.on_outcome(upper, ticket, &outcomes[usize::from(n % 7)], self.now);
    }

    fn drain(&mut self) {
        while !self.in_flight.is_empty() {
            self.answer(0);
        }
        self.connect_all();
        for _ in 0..10_000 {
            self.answer_lookups(None);
            self.publish(&Ok(vec![0]));
            self.act();
            while !self.in_flight.is_empty() {
                self.answer(0);
                self.act();
            }
            if self.relay.is_drained() {
                return;
            }
            self.step(&Step::Wait { tenths: 10 });
        }
        panic!("the relay does not drain: {:#?}", self.relay.status(&RecoveryStatus::default(), self.now));
    }

    fn check_counts(&self) {
        for upper in self.relay.status(&RecoveryStatus::default(), self.now).uppers {
            assert!(upper.queue_bytes <= upper.queue_max_bytes);
            for flow in [upper.returns, upper.events] {
                assert_eq!(flow.received, flow.delivered + flow.queued + flow.dropped.values().sum::<u64>());
            }
        }
    }
}

fn check_request(request: &Request) {
    assert!(request.body.size() <= REQUEST_BYTES);
    let load = map_of(request.fields, &request.body.parts().concat());
    // The request adds levels to an event that may already be as deep as ours may be.
    rmpv::decode::read_value_ref(&mut &load[..]).expect("a well-formed request");
    if request.command == "_syndic_return" {
        Value::parse(&load).iter().flat_map(|load| load.get("load").unwrap().items()).for_each(check_entry);
    }
}

fn check_entry(entry: Value) {
    for (minion, item) in entry.get("return").unwrap().entries() {
        for (key, owner) in [("id", minion), ("jid", entry.get("jid").unwrap())] {
            assert!(item.get(key).is_none_or(|claim| claim.as_bytes() == owner.as_bytes()), "another {key}");
        }
        for key in ["sig", "resource_id", "error", "minions", "__peer_id"] {
            assert!(item.get(key).is_none(), "{key} went up");
        }
    }
}

fn map_of(fields: u32, pairs: &[u8]) -> Vec<u8> {
    let mut map = Vec::new();
    map_header(fields as usize, &mut map);
    map.extend_from_slice(pairs);
    map
}
