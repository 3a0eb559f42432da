//! The relay's surroundings, and the things that happen to it there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::json;

use crate::config::Failover;
use crate::queue::{Item, ItemKind};
use crate::recovery::catch_up::{ReturnId, Step};
use crate::relay::tests::master::{Master, POISON};
use crate::relay::tests::{REQUEST_BYTES, Rig};
use crate::relay::{Lookup, Notice, Relay};
use crate::salt::msgpack::Value;
use crate::salt::request::{Outcome, Request};
use crate::status::{LinkState, Status};

const MINIONS: [&str; 5] = ["a", "b", "c", "d", "e"];

pub struct World {
    pub rig: Rig,
    pub jobs: Vec<Job>,
    /// Each return and event fired below. Its `n` is its place here.
    pub fired: Vec<Fired>,
    /// How many more times than once each upper master may see an `n`.
    pub may_repeat: HashMap<(usize, usize), usize>,
    /// The jobs and minions that the relay said it missed, for the catch-up.
    pub missed: Vec<ReturnId>,
    /// The last status of each run of the relay.
    pub lives: Vec<Status>,
    /// What was in memory only when a run ended.
    pub lost_in_crash: HashSet<usize>,
    pub restored: usize,
    random: Rng,
    flights: Vec<Flight>,
    lookups: Vec<Lookup>,
    /// What is queued, as the notices tell it.
    journal: BTreeMap<(usize, u64), Bytes>,
    has_spool: bool,
}

pub struct Job {
    pub jid: String,
    pub origin: Option<usize>,
    pub is_announced: bool,
}

pub struct Fired {
    /// The job's index and the minion, for a return.
    pub source: Option<(usize, &'static str)>,
    pub is_poison: bool,
}

struct Flight {
    upper: usize,
    ticket: u64,
    request: Request,
    /// Set once the master has handled it.
    outcome: Option<Outcome>,
    /// What the master fired for it.
    carried: Vec<usize>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let rig = Rig::with(random.usize(1..=2), |settings| {
            settings.failover = if random.bool() { Failover::Ordered } else { Failover::Random };
            // The notices are always on, since they tell the judge what a crash takes.
            settings.relay.spool_dir = Some("/nonexistent".into());
            settings.relay.requests_in_flight = random.usize(1..=4);
            settings.relay.batch_max_items = random.usize(1..=8);
            settings.relay.queue_max_bytes = if random.u8(..4) == 0 { 6000 } else { 1 << 20 };
        });
        Self {
            rig,
            jobs: Vec::new(),
            fired: Vec::new(),
            may_repeat: HashMap::new(),
            missed: Vec::new(),
            lives: Vec::new(),
            lost_in_crash: HashSet::new(),
            restored: 0,
            flights: Vec::new(),
            lookups: Vec::new(),
            journal: BTreeMap::new(),
            has_spool: random.bool(),
            random,
        }
    }

    pub fn step(&mut self) {
        let upper = self.random.usize(..self.rig.uppers.len());
        let pause = Duration::from_millis([10, 300, 6000][self.random.usize(..3)]);
        match self.random.u8(..100) {
            0..6 => self.begin_job(upper),
            6..34 => self.fire(true),
            34..42 => self.fire(false),
            42..50 => self.answer_lookup(),
            50..80 => self.advance_flight(),
            80..84 => self.fail_flight(),
            84..86 => self.disconnect(upper),
            86..92 => self.connect(upper),
            92..99 => self.pass(pause),
            _ => self.crash(),
        }
        self.collect();
    }

    /// Mends the links, and runs until nothing is left.
    pub fn heal(&mut self) {
        (0..self.rig.uppers.len()).for_each(|upper| self.connect(upper));
        for _ in 0..10_000 {
            self.collect();
            if self.rig.relay.is_drained() && self.flights.is_empty() {
                break;
            }
            self.answer_lookup();
            self.advance_flight();
            // With nothing in flight, what is left waits for a retry.
            self.pass(Duration::from_millis(if self.flights.is_empty() { 10_000 } else { 50 }));
        }
        self.lives.push(self.rig.status());
    }

    fn pass(&mut self, time: Duration) {
        self.rig.now = self.rig.now + time;
        self.rig.relay.tick(self.rig.now);
    }

    /// A job from above, a job begun below, or a jid that nobody has on record.
    fn begin_job(&mut self, upper: usize) {
        let jid = format!("job{}", self.jobs.len());
        let kind = self.random.u8(..4);
        if kind < 2 {
            self.rig.publish(upper, &jid, json!({}));
            let stored = self.rig.published().remove(0);
            self.rig.loads.insert(jid.clone(), stored);
        } else if kind == 2 {
            self.rig.loads.insert(jid.clone(), json!({"tgt": "*", "fun": "test.ping"}));
        }
        if kind < 3 {
            self.rig.announce(&jid, &MINIONS);
        }
        self.jobs.push(Job { jid, origin: (kind < 2).then_some(upper), is_announced: kind < 3 });
    }

    fn fire(&mut self, is_return: bool) {
        let is_poison = self.random.u8(..25) == 0;
        let data = json!({"n": self.fired.len(), POISON: if is_poison { "yes" } else { "absent" }});
        let job = self.random.choice(0..self.jobs.len()).filter(|_| is_return);
        let source = job.zip(self.random.choice(MINIONS));
        match source {
            Some((job, minion)) => self.rig.answer(&self.jobs[job].jid, minion, data),
            None => self.rig.fire("plain", crate::relay::tests::merged(json!({}), data)),
        }
        self.fired.push(Fired { source, is_poison });
    }

    fn answer_lookup(&mut self) {
        if let Some(at) = self.random.choice(0..self.lookups.len()) {
            self.rig.look_up(self.lookups.swap_remove(at));
        }
    }

    /// Any request reaches its master, or any answer comes back: so both are delayed and reordered.
    fn advance_flight(&mut self) {
        let Some(at) = self.random.choice(0..self.flights.len()) else { return };
        let flight = &mut self.flights[at];
        match flight.outcome.clone() {
            Some(outcome) => self.land(at, outcome),
            None => {
                let master = &mut self.rig.uppers[flight.upper];
                let before = master.bus.len();
                flight.outcome = Some(master.handle(&flight.request));
                flight.carried = numbers(master, before).collect();
            }
        }
    }

    /// The key rotates: before the master has the request, or while it handles it.
    fn fail_flight(&mut self) {
        let Some(at) = self.random.choice(0..self.flights.len()) else { return };
        let fault = if self.flights[at].outcome.is_some() { Outcome::Unknown } else { Outcome::NotProcessed };
        self.land(at, fault("rotated".into()));
    }

    fn connect(&mut self, upper: usize) {
        self.rig.relay.on_link(upper, LinkState::Connected, String::new(), self.rig.now);
    }

    fn disconnect(&mut self, upper: usize) {
        self.rig.link(upper, LinkState::Connecting);
        while let Some(at) = self.flights.iter().position(|flight| flight.upper == upper) {
            self.land(at, Outcome::Unknown("disconnected".into()));
        }
    }

    fn land(&mut self, at: usize, outcome: Outcome) {
        let flight = self.flights.swap_remove(at);
        if outcome != Outcome::Done {
            self.allow_repeats(&flight);
        }
        self.rig.relay.on_outcome(flight.upper, flight.ticket, outcome, self.rig.now);
    }

    fn allow_repeats(&mut self, flight: &Flight) {
        flight.carried.iter().for_each(|&n| *self.may_repeat.entry((flight.upper, n)).or_default() += 1);
    }

    fn crash(&mut self) {
        // What waits for the job cache is the catch-up's to recover, which is not simulated.
        while !self.lookups.is_empty() {
            self.answer_lookup();
            self.collect();
        }
        std::mem::take(&mut self.flights).iter().for_each(|flight| self.allow_repeats(flight));
        self.lives.push(self.rig.status());
        let (settings, now) = (self.rig.relay.settings.clone(), self.rig.now);
        self.rig.relay = Relay::new(&settings, REQUEST_BYTES, self.random.u64(..), now);
        self.rig.relay.on_bus_connected(&[], now);
        for ((upper, _), payload) in std::mem::take(&mut self.journal) {
            let item = Item::from_bytes(payload.clone()).unwrap();
            if !self.has_spool {
                self.lost_in_crash.extend(number(item.map()).filter(|_| item.kind() != ItemKind::Record));
            } else if let Some(seq) = self.rig.relay.restore(upper, payload.clone(), now) {
                self.journal.insert((upper, seq), payload);
                self.restored += 1;
            }
        }
    }

    /// Does what the relay asks, as the daemon would.
    fn collect(&mut self) {
        self.lookups.extend(self.rig.relay.take_lookups());
        for notice in self.rig.relay.take_notices() {
            match notice {
                Notice::Queued { upper, id, payload } => {
                    assert!(self.journal.insert((upper, id), payload).is_none())
                }
                Notice::Left { upper, id, .. } => assert!(self.journal.remove(&(upper, id)).is_some()),
                Notice::Return(id, Step::Missed(_)) => self.missed.push(id),
                Notice::Return(..) | Notice::History(_) | Notice::Quarantine { .. } => {}
            }
        }
        for upper in 0..self.rig.uppers.len() {
            while let Some((ticket, request)) = self.rig.relay.next_request(upper, self.rig.now) {
                self.flights.push(Flight { upper, ticket, request, outcome: None, carried: Vec::new() });
            }
            let own = &self.rig.relay.settings.relay;
            assert!(
                self.flights.iter().filter(|flight| flight.upper == upper).count() <= own.requests_in_flight
            );
            assert!(self.rig.relay.uppers.links[upper].queue.bytes() <= own.queue_max_bytes);
        }
    }

    pub fn was_missed(&self, (job, minion): (usize, &str)) -> bool {
        let wanted = ReturnId::new(self.jobs[job].jid.as_bytes(), minion.as_bytes(), self.rig.now.wall);
        self.missed.iter().any(|id| id.key == wanted.key)
    }
}

/// The `n` of each return and plain event that a master has fired since its event number `from`.
pub fn numbers(master: &Master, from: usize) -> impl Iterator<Item = usize> {
    master.bus[from..]
        .iter()
        .filter(|event| !event.tag.starts_with("syndic/"))
        .filter_map(|event| number(&event.data))
}

pub fn number(data: &[u8]) -> Option<usize> {
    Value::parse(data).ok()?.get("n")?.as_i64().map(|n| n as usize)
}
