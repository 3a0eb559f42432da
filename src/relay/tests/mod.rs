//! The relay's logic between pretend masters, on a pretend clock.

mod batches;
mod cluster;
mod crowding;
mod delivery;
mod down;
mod enrolment;
mod events;
mod failures;
mod lists;
mod lookups;
pub mod master;
mod not_run;
mod policy;
mod reloads;
mod returns;
mod routes;
mod status;
mod two_masters;
mod waits;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use master::Master;
use serde_json::{Value as Json, json};

use super::{
    Action, Lookup, LookupAnswer, RecoveryUpdate, Relay, RelayLimits, ReturnStep, SiteAnswer, SiteQuery,
    Source, TICK, UpperId,
};
use crate::config::{LowerSettings, Settings, UpperMaster};
use crate::inventory::InventoryTask;
use crate::lower::host_minion::HostMinion;
use crate::lower::job_cache::{JobProgress, StoredJob};
use crate::lower::targeted::Targeted;
use crate::salt::event::Event;
use crate::salt::msgpack::testing::{from_json, to_json};
use crate::salt::publish::{Publish, Published};
use crate::salt::request::{Outcome, Request};
use crate::salt::target::{Match, MinionData};
use crate::salt::testing::RELAY_KEY;
use crate::salt::time::Now;
use crate::status::{LinkState, RecoveryStatus, Status};

const JID: &str = "20260101010203000004";
const REQUEST_BYTES: usize = 4 << 20;
const LIMITS: RelayLimits = RelayLimits::new(REQUEST_BYTES, 48);

/// A relay whose links are up, with the upper masters `top0`, `top1` and so on.
struct Rig {
    relay: Relay,
    now: Now,
    uppers: Vec<Master>,
    /// The lower job cache: loads by jid, and results by minion.
    loads: HashMap<String, Json>,
    results: HashMap<String, Json>,
    is_cache_failing: bool,
    /// The lower master's list of its syndics.
    relays_on_file: Vec<String>,
    /// The lower master's accepted keys, or none if they cannot be read.
    minions_on_file: Option<Vec<&'static str>>,
    host_minion: HostMinion,
    /// The jobs that the lower job cache has as unfinished.
    unfinished: Vec<JobProgress>,
    /// What the relay has asked for and the test has yet to take. Recovery's updates are kept apart.
    asked: Vec<Action>,
    updates: Vec<RecoveryUpdate>,
}

pub fn settings(uppers: usize) -> Settings {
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
            relay: Relay::new(&settings, LIMITS, 7, now),
            now,
            uppers: (0..uppers).map(|_| Master::default()).collect(),
            loads: HashMap::new(),
            results: HashMap::new(),
            is_cache_failing: false,
            relays_on_file: Vec::new(),
            minions_on_file: Some(Vec::new()),
            host_minion: HostMinion::Unseen,
            unfinished: Vec::new(),
            asked: Vec::new(),
            updates: Vec::new(),
        };
        rig.relay.on_bus_connected(&[], now);
        (0..uppers).for_each(|upper| rig.link(upper, LinkState::Connected));
        rig
    }

    fn link(&mut self, upper: usize, state: LinkState) {
        self.relay.on_link(UpperId::new(upper), state, String::new(), self.now);
        // A new connection begins with a probe.
        if let Some((ticket, probe)) = self.next_request(upper) {
            let outcome = self.uppers[upper].handle(&probe);
            self.end_request(upper, ticket, outcome);
        }
    }

    /// Takes the first action that `is_wanted` picks. Requests and publishes begin only when a test asks for one,
    /// so that it can let them pile up first.
    fn take(&mut self, is_wanted: impl Fn(&Action) -> bool) -> Option<Action> {
        while let Some(action) = self.relay.outbox.take_action() {
            match action {
                Action::UpdateRecovery(update) => self.updates.push(update),
                action => self.asked.push(action),
            }
        }
        Some(self.asked.remove(self.asked.iter().position(is_wanted)?))
    }

    fn next_request(&mut self, wanted: usize) -> Option<(u64, Request)> {
        self.relay.outbox.start_requests(&self.relay.jobs, self.now);
        match self.take(|action| matches!(action, Action::Send { upper, .. } if upper.index() == wanted))? {
            Action::Send { ticket, request, .. } => Some((ticket, request)),
            _ => None,
        }
    }

    fn end_request(&mut self, upper: usize, ticket: u64, outcome: Outcome) {
        self.relay.on_outcome(UpperId::new(upper), ticket, &outcome, self.now);
    }

    fn next_publish(&mut self) -> Option<Publish> {
        let (down, _, mut cx) = self.relay.way_down(self.now);
        down.start_publish(&mut cx);
        match self.take(|action| matches!(action, Action::Publish(_)))? {
            Action::Publish(job) => Some(job),
            _ => None,
        }
    }

    fn next_inventory_task(&mut self) -> Option<InventoryTask> {
        self.relay.enrolment.start_task(&mut self.relay.site, &mut self.relay.outbox, self.now);
        match self.take(|action| matches!(action, Action::Inventory(_)))? {
            Action::Inventory(task) => Some(task),
            _ => None,
        }
    }

    fn take_lookups(&mut self) -> Vec<Lookup> {
        let next = || match self.take(|action| matches!(action, Action::LookUp { .. }))? {
            Action::LookUp { lookup, .. } => Some(lookup),
            _ => None,
        };
        std::iter::from_fn(next).collect()
    }

    fn take_updates(&mut self) -> std::vec::IntoIter<RecoveryUpdate> {
        self.take(|_| false);
        std::mem::take(&mut self.updates).into_iter()
    }

    /// Starts the relay anew, with the history that it has had stored if it `remembers`.
    fn restart(&mut self, remembers: bool) {
        let updates = self.take_updates();
        self.relay = Relay::new(&self.relay.settings, LIMITS, 7, self.now);
        self.asked.clear();
        for update in updates {
            if let (RecoveryUpdate::History(change), true) = (update, remembers) {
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
        self.relay.on_publication(UpperId::new(upper), &load, self.now);
    }

    /// The jobs that the lower master is given, each of which it accepts.
    fn published(&mut self) -> Vec<Json> {
        let mut jobs = Vec::new();
        while let Some(job) = self.next_publish() {
            self.relay.on_published(Published::Accepted { minions: Vec::new() }, self.now);
            jobs.push(to_json(&job.load()));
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
        if self.take(|action| matches!(action, Action::ListRelays { .. })).is_some() {
            self.relay.on_relays_listed(&self.relays_on_file, self.now);
        }
        loop {
            while let Some(Action::Survey(query)) = self.take(|action| matches!(action, Action::Survey(_))) {
                self.survey(query);
            }
            while let Some(task) = self.next_inventory_task() {
                self.relay.on_inventory(task.run(&self.relay.settings, &RELAY_KEY), self.now);
            }
            let lookups = self.take_lookups();
            let mut was_busy = !lookups.is_empty();
            lookups.into_iter().for_each(|lookup| self.look_up(lookup));
            for upper in 0..self.uppers.len() {
                while let Some((ticket, request)) = self.next_request(upper) {
                    let outcome = self.uppers[upper].handle(&request);
                    self.end_request(upper, ticket, outcome);
                    was_busy = true;
                }
            }
            if !was_busy {
                return;
            }
        }
    }

    fn survey(&mut self, query: SiteQuery) {
        let answer = match query {
            SiteQuery::HostMinion(jid) => SiteAnswer::HostMinion(jid, self.host_minion),
            SiteQuery::Progress(jid) => SiteAnswer::Progress(jid, std::mem::take(&mut self.unfinished)),
            SiteQuery::Targeted(job) => {
                let is_meant = |id: &&&str| job.target.matches(id, MinionData::default()) == Match::Yes;
                let minions = self.minions_on_file.iter().flatten().filter(is_meant).map(|id| id.to_string());
                let found =
                    Targeted { minions: minions.collect(), may_be_more: self.minions_on_file.is_none() };
                SiteAnswer::Targeted(job, found)
            }
        };
        self.relay.on_surveyed(answer, self.now);
    }

    /// Gives an answer that stands, so that the relay does not ask again.
    fn look_up(&mut self, lookup: Lookup) {
        let answer = match &lookup {
            Lookup::Record(_) if self.is_cache_failing => {
                Some(LookupAnswer::Failed(ErrorKind::FileTooLarge.into()))
            }
            Lookup::Record(jid) => self
                .loads
                .get(jid.as_str())
                .map(|load| LookupAnswer::Record(StoredJob { load: from_json(load), minions: Vec::new() })),
            Lookup::Result(_, minion) => self
                .results
                .get(minion.as_str())
                .map(|result| LookupAnswer::Result { result: from_json(result), load: None }),
        };
        self.relay.on_lookup(lookup, answer.unwrap_or(LookupAnswer::NotKept), self.now);
    }

    /// Lets time pass, with the relay running.
    fn wait(&mut self, time: Duration) {
        let end = self.now.mono + time;
        while self.now.mono < end {
            self.now = self.now + self.relay.tick_pause();
            self.relay.tick(&RecoveryStatus::default(), self.now);
            self.run();
        }
    }

    /// The returns that have reached an upper master once the relay has nothing more to send.
    fn returns(&mut self, upper: usize) -> Vec<Json> {
        self.run();
        self.uppers[upper].find("salt/job/*/ret/*")
    }

    fn status(&self) -> Status {
        self.relay.status(&RecoveryStatus::default(), self.now)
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

/// The value under `key` of each of the maps.
fn column(maps: &[Json], key: &str) -> Json {
    maps.iter().map(|map| map[key].clone()).collect()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
