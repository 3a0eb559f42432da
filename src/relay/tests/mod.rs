//! The relay's logic between pretend masters, on a pretend clock.

mod delivery;
mod down;
mod events;
mod failures;
mod lists;
mod lookups;
mod master;
mod returns;
mod routes;
mod simulation;

use std::collections::HashMap;
use std::time::Duration;

use master::Master;
use serde_json::{Value as Json, json};

use super::{Lookup, Notice, Relay, Source, TICK, Unanswered};
use crate::config::{Settings, UpperMaster};
use crate::lower::job_cache::StoredJob;
use crate::salt::event::Event;
use crate::salt::msgpack::map_header;
use crate::salt::msgpack::testing::{from_json, to_json};
use crate::salt::publish::{Publish, Published};
use crate::salt::time::Now;
use crate::status::{LinkState, Status};

const JID: &str = "20260101010203000004";
const REQUEST_BYTES: usize = 4 << 20;

/// A relay whose links are up, with the upper masters `top0`, `top1` and so on.
struct Rig {
    relay: Relay,
    now: Now,
    uppers: Vec<Master>,
    /// The lower job cache: loads by jid, and results by minion.
    loads: HashMap<String, Json>,
    results: HashMap<String, Json>,
    is_cache_failing: bool,
}

fn settings(uppers: usize) -> Settings {
    let mut settings = Settings::for_tests("/nonexistent");
    let first = settings.uppers.remove(0);
    settings.uppers.extend((0..uppers).map(|n| UpperMaster { name: format!("top{n}"), ..first.clone() }));
    settings.relay.heartbeat_interval = None;
    settings
}

impl Rig {
    fn new() -> Self {
        Self::with(1, |_| {})
    }

    fn with(uppers: usize, change: impl FnOnce(&mut Settings)) -> Self {
        let (mut settings, now) = (settings(uppers), Now::read());
        change(&mut settings);
        let mut rig = Self {
            relay: Relay::new(&settings, REQUEST_BYTES, 7, now),
            now,
            uppers: (0..uppers).map(|_| Master::default()).collect(),
            loads: HashMap::new(),
            results: HashMap::new(),
            is_cache_failing: false,
        };
        rig.relay.on_bus_connected(&[], now);
        (0..uppers).for_each(|upper| rig.link(upper, LinkState::Connected));
        rig
    }

    fn link(&mut self, upper: usize, state: LinkState) {
        self.relay.on_link(upper, state, String::new(), self.now);
        // A new connection begins with a probe.
        if let Some((ticket, probe)) = self.relay.next_request(upper, self.now) {
            self.relay.on_outcome(upper, ticket, self.uppers[upper].handle(&probe), self.now);
        }
    }

    /// Starts the relay anew, with the history that it has given notice of if it `remembers`.
    fn restart(&mut self, remembers: bool) {
        let new = Relay::new(&self.relay.settings, REQUEST_BYTES, 7, self.now);
        for notice in std::mem::replace(&mut self.relay, new).take_notices() {
            if let (Notice::History(change), true) = (notice, remembers) {
                self.relay.restore_history(change);
            }
        }
        self.relay.on_bus_connected(&[], self.now);
        (0..self.uppers.len()).for_each(|upper| self.link(upper, LinkState::Connected));
    }

    /// An upper master publishes `test.ping` to all, with `changes`, and stores it.
    fn publish(&mut self, upper: usize, jid: &str, changes: Json) {
        let job = json!({"jid": jid, "fun": "test.ping", "arg": [], "tgt": "*", "tgt_type": "glob", "ret": "", "user": "ann", "to": 5});
        let load = from_json(&merged(job, changes));
        self.uppers[upper].loads.insert(jid.into(), load.clone());
        self.relay.on_publication(upper, load.into(), self.now);
    }

    /// The jobs that the lower master is given, each of which it accepts.
    fn published(&mut self) -> Vec<Json> {
        let mut jobs = Vec::new();
        while let Some(job) = self.relay.next_publish(self.now) {
            self.relay.on_published(Published::Accepted { minions: Vec::new() }, self.now);
            jobs.push(publish_to_json(&job));
        }
        jobs
    }

    fn fire(&mut self, tag: &str, data: Json) {
        self.fire_packed(tag, &from_json(&data));
    }

    fn fire_packed(&mut self, tag: &str, data: &[u8]) {
        self.relay.on_event(&Event::body(tag, data), Source::Bus, self.now);
    }

    /// The lower master announces a job to these minions.
    fn announce(&mut self, jid: &str, minions: &[&str]) {
        let job = json!({"jid": jid, "tgt": "*", "tgt_type": "glob", "user": "bob", "fun": "test.ping", "arg": [], "minions": minions});
        self.fire(&format!("salt/job/{jid}/new"), job);
    }

    /// A minion returns cleanly, but for `changes`.
    fn answer(&mut self, jid: &str, minion: &str, changes: Json) {
        self.fire(&format!("salt/job/{jid}/ret/{minion}"), merged(clean_return(jid, minion), changes));
    }

    /// Answers the relay's questions and requests until it has none.
    fn run(&mut self) {
        loop {
            let lookups = self.relay.take_lookups();
            let mut was_busy = !lookups.is_empty();
            lookups.into_iter().for_each(|lookup| self.look_up(lookup));
            for upper in 0..self.uppers.len() {
                while let Some((ticket, request)) = self.relay.next_request(upper, self.now) {
                    let outcome = self.uppers[upper].handle(&request);
                    self.relay.on_outcome(upper, ticket, outcome, self.now);
                    was_busy = true;
                }
            }
            if !was_busy {
                return;
            }
        }
    }

    fn look_up(&mut self, lookup: Lookup) {
        match lookup {
            Lookup::Record { jid, .. } => {
                let record = self
                    .loads
                    .get(jid.as_str())
                    .map(|load| StoredJob { load: from_json(load), minions: Vec::new() });
                self.relay.on_record(
                    &jid,
                    if self.is_cache_failing { Err(Unanswered) } else { Ok(record) },
                    self.now,
                );
            }
            Lookup::Result { jid, minion } => {
                let result = self.results.get(minion.as_str()).map(from_json);
                self.relay.on_result(&jid, &minion, result.as_deref(), None, self.now);
            }
        }
    }

    /// Lets time pass, with the relay running.
    fn wait(&mut self, time: Duration) {
        let end = self.now.mono + time;
        while self.now.mono < end {
            self.now = self.now + TICK;
            self.relay.tick(self.now);
            self.run();
        }
    }

    /// The returns that have reached an upper master once the relay has nothing more to send.
    fn returns(&mut self, upper: usize) -> Vec<Json> {
        self.run();
        self.uppers[upper].find("salt/job/*/ret/*")
    }

    fn status(&self) -> Status {
        self.relay.status(self.now)
    }
}

fn clean_return(jid: &str, minion: &str) -> Json {
    json!({"id": minion, "jid": jid, "fun": "test.ping", "fun_args": [], "return": true, "retcode": 0, "success": true})
}

/// `base` with the keys of `changes`. One whose value is `"absent"` is removed.
fn merged(mut base: Json, changes: Json) -> Json {
    let map = base.as_object_mut().unwrap();
    map.extend(changes.as_object().unwrap().clone());
    map.retain(|_, value| value != "absent");
    base
}

fn publish_to_json(job: &Publish) -> Json {
    let mut load = Vec::new();
    map_header(job.fields as usize, &mut load);
    to_json(&[load, job.body.clone()].concat())
}

/// The value under `key` of each of the maps.
fn column(maps: &[Json], key: &str) -> Json {
    maps.iter().map(|map| map[key].clone()).collect()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
