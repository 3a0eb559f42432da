//! An upper master in memory. It handles requests as Salt does, faults included.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use crate::salt::msgpack::testing::to_json;
use crate::salt::msgpack::{Fields, Value, map_header};
use crate::salt::request::{Outcome, Request};

/// The master raises when it comes to a return or an event with this key, or to a result with it.
pub const POISON: &str = "poison";

#[derive(Default)]
pub struct Master {
    pub bus: Vec<Fired>,
    /// The stored load of each job, packed.
    pub loads: HashMap<String, Vec<u8>>,
    /// The stored list of each job. As before 3008, each replaces the last.
    pub lists: HashMap<String, Json>,
    /// `require_minion_sign_messages`.
    pub demands_signatures: bool,
    /// While its job cache is full it fails on records, and fires returns without storing them.
    pub is_full: bool,
    /// The job and minion of each return that it has stored.
    pub stored: HashSet<(String, String)>,
    /// What the relay has registered as its resources, each time.
    pub registrations: Vec<Json>,
}

pub struct Fired {
    pub tag: String,
    pub data: Vec<u8>,
}

impl Master {
    pub fn handle(&mut self, request: &Request) -> Outcome {
        let mut load = Vec::new();
        map_header(request.fields as usize, &mut load);
        load.extend_from_slice(&request.body.parts().concat());
        let load = Fields::scan(&load).expect("a request is one well-formed map");
        let finished = match request.command {
            "_return" if self.demands_signatures => return Outcome::Declined,
            "_return" => Some(()),
            "_syndic_return" if self.demands_signatures => Some(()),
            "_syndic_return" => load.get("load").unwrap().items().try_for_each(|entry| self.store(entry)),
            "_register_resources" => {
                load.get("resources").map(|resources| self.registrations.push(to_json(resources.raw())))
            }
            _ => self.fire(&load),
        };
        finished.map_or(Outcome::Raised, |()| Outcome::Done)
    }

    /// The data of each event whose tag matches.
    pub fn find(&self, glob: &str) -> Vec<Json> {
        let glob = glob::Pattern::new(glob).unwrap();
        self.bus.iter().filter(|event| glob.matches(&event.tag)).map(|event| to_json(&event.data)).collect()
    }

    pub fn tags(&self) -> Vec<&str> {
        self.bus.iter().map(|event| event.tag.as_str()).collect()
    }

    fn store(&mut self, entry: Value) -> Option<()> {
        let jid = entry.get("jid").unwrap().as_str().unwrap();
        if let Some(load) = entry.get("load").filter(|load| load.is_truthy()) {
            (!self.is_full).then(|| self.loads.insert(jid.into(), load.raw().into()))?;
        }
        // Python keeps the last value of a repeated key.
        let items: Vec<_> = entry.get("return").unwrap().entries().collect();
        let is_last = |at: usize| items[at + 1..].iter().all(|(other, _)| *other != items[at].0);
        for (minion, item) in (0..items.len()).filter(|&at| is_last(at)).map(|at| items[at]) {
            let is_poison = |map: Value| map.get(POISON).is_some();
            if is_poison(item) || item.get("return").is_some_and(is_poison) || item.get("sig").is_some() {
                return None;
            }
            let tag = format!("salt/job/{jid}/ret/{}", item.get("id").unwrap_or(minion).as_str().unwrap());
            self.bus.push(Fired { tag, data: item.raw().into() });
            if self.is_full {
                continue;
            }
            match self.loads.get(jid) {
                Some(load) => Value::parse(load).unwrap().get("tgt").map(|_| ())?,
                None => drop(self.loads.insert(jid.into(), item.raw().into())),
            }
            self.stored.insert((jid.into(), minion.as_str().unwrap().into()));
        }
        Some(())
    }

    fn fire(&mut self, load: &Fields) -> Option<()> {
        let Some(events) = load.get("events") else {
            self.bus.push(Fired { tag: load.text("tag").unwrap().into(), data: load.raw().into() });
            return Some(());
        };
        for event in events.items() {
            let (tag, data) = (event.get("tag").unwrap().as_str().unwrap(), event.get("data").unwrap());
            if data.get(POISON).is_some() {
                return None;
            }
            let prefixed = load.text("pretag").map(|pretag| format!("{pretag}/{tag}"));
            let tags = [tag.to_owned()].into_iter().chain(prefixed);
            self.bus.extend(tags.map(|tag| Fired { tag, data: data.raw().into() }));
            if let Some((jid, minions)) = data.get("jid").and_then(Value::as_str).zip(data.get("minions")) {
                self.lists.insert(jid.into(), to_json(minions.raw()));
            }
        }
        Some(())
    }
}
