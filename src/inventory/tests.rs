//! The roster and its pages, over real files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value as Json, json};

use super::page::page;
use super::*;
use crate::config::Settings;
use crate::salt::msgpack::testing::{from_json, to_json};
use crate::salt::msgpack::{Fields, Value};
use crate::salt::testing::{OTHER_KEY, RELAY_KEY};

/// A lower master's folders.
pub struct MasterFolders {
    pub settings: Settings,
    writes: u64,
    _root: tempfile::TempDir,
}

impl MasterFolders {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folders = Self { settings: Settings::for_tests(&root), writes: 0, _root: root };
        fs::create_dir_all(folders.key("")).unwrap();
        folders
    }

    pub fn key(&self, id: &str) -> PathBuf {
        self.settings.lower.pki_dir.join("minions").join(id)
    }

    /// Each write gets a later time, which the file system's clock may be too coarse for.
    pub fn cache(&mut self, name: &str, content: &Json) {
        let path = self.settings.lower.cachedir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, from_json(content)).unwrap();
        self.writes += 1;
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(self.writes);
        fs::File::open(path).unwrap().set_modified(time).unwrap();
    }

    pub fn add(&mut self, id: &str, grains: Json) {
        fs::write(self.key(id), "key").unwrap();
        self.cache(&format!("grains/{id}.p"), &grains);
    }

    fn scan(&self, roster: &Roster) -> Roster {
        roster.rescanned(&self.settings).unwrap()
    }
}

/// An engine's copy of one inventory.
#[derive(Default)]
struct Reader {
    ask: Ask,
    minions: BTreeMap<String, Json>,
    entries_read: usize,
}

impl Reader {
    /// Says whether that was the last page.
    fn read_page(&mut self, roster: &Roster, settings: &Settings) -> bool {
        let packed = page(roster, &self.ask, settings).unwrap().finish();
        let page = Fields::scan(&packed).unwrap();
        if page.get("is_first").unwrap().is_truthy() {
            self.minions.clear();
        }
        for id in page.get("removed").unwrap().items() {
            self.minions.remove(id.as_str().unwrap());
        }
        for (id, minion) in page.get("minions").unwrap().entries() {
            let grains = minion.get("grains").unwrap().as_bytes().map_or(Json::Null, to_json);
            self.minions.insert(id.as_str().unwrap().into(), grains);
            self.entries_read += 1;
        }
        self.ask.cursor = rmp_serde::from_slice(page.get("cursor").unwrap().raw()).unwrap();
        self.ask.digest = rmp_serde::from_slice(page.get("digest").unwrap().raw()).unwrap();
        self.ask.digest.is_some()
    }

    fn read_all(&mut self, roster: &Roster, settings: &Settings) -> Json {
        while !self.read_page(roster, settings) {}
        json!(self.minions)
    }
}

#[test]
fn a_reader_ends_with_the_files_whatever_changes_between_its_pages() {
    for seed in 0..40 {
        let (mut random, mut folders) = (fastrand::Rng::with_seed(seed), MasterFolders::new());
        let (mut roster, mut reader, mut truth) = (Roster::empty(0), Reader::default(), BTreeMap::new());
        reader.ask.page_bytes = 80;
        for step in 0..120 {
            let id = format!("m{}", random.u8(..12));
            match random.u8(..12) {
                0..4 => {
                    truth.insert(id.clone(), json!({"n": step}));
                    folders.add(&id, json!({"n": step}));
                }
                4..6 if truth.remove(&id).is_some() => fs::remove_file(folders.key(&id)).unwrap(),
                6 => roster = Roster::empty(step),
                7 => roster = folders.scan(&roster),
                _ => {
                    roster = folders.scan(&roster);
                    reader.read_page(&roster, &folders.settings);
                }
            }
        }
        assert_eq!(reader.read_all(&folders.scan(&roster), &folders.settings), json!(truth), "seed {seed}");
    }
}

#[test]
fn what_has_not_changed_is_not_sent_again_even_after_a_restart() {
    let (mut folders, mut reader) = (MasterFolders::new(), Reader::default());
    ["a", "b", "c"].into_iter().for_each(|id| folders.add(id, json!({"id": id})));
    let roster = folders.scan(&Roster::empty(1));
    reader.read_all(&roster, &folders.settings);
    folders.add("a", json!({"id": "a"}));
    assert_eq!(folders.scan(&roster).cursor, roster.cursor);
    let restarted = folders.scan(&Roster::empty(2));
    reader.read_all(&restarted, &folders.settings);
    assert_eq!(reader.entries_read, 3);
    folders.add("b", json!({}));
    reader.read_all(&folders.scan(&restarted), &folders.settings);
    assert_eq!(reader.entries_read, 4);
}

#[test]
fn only_the_allowed_grains_go_and_never_the_pillar_beside_them() {
    let mut folders = MasterFolders::new();
    folders.settings.relay.inventory_grains = vec![glob::Pattern::new("os*").unwrap()];
    ["old", "unseen", "large"].into_iter().for_each(|id| fs::write(folders.key(id), "key").unwrap());
    folders.cache(
        "minions/old/data.p",
        &json!({"grains": {"os": "Debian", "host": "h"}, "pillar": {"os_key": "k"}}),
    );
    folders.cache("grains/large.p", &json!({"os": "x".repeat(300_000)}));
    let roster = folders.scan(&Roster::empty(1));
    let read = Reader::default().read_all(&roster, &folders.settings);
    assert_eq!(read, json!({"large": null, "old": {"os": "Debian"}, "unseen": null}));
    assert!(roster.notes[0].starts_with("the grains of large"));
}

#[test]
fn relays_and_the_minions_behind_them_are_not_this_sites_minions() {
    let mut folders = MasterFolders::new();
    let enrolled = json!({"relay_site": ["below"]});
    for relay in ["below", "with-twin", "twin-further-down", "deleted"] {
        folders.cache(&format!("syndics/{relay}"), &json!(null));
    }
    fs::write(folders.key("below"), "key").unwrap();
    folders.add("with-twin", json!({}));
    folders.add("twin-further-down", enrolled.clone());
    folders.add("poser", enrolled.clone());
    folders.add("further-down", enrolled);
    fs::write(folders.key("further-down"), "-----BEGIN SYNDIC RELAY PLACEHOLDER-----\n").unwrap();
    let roster = folders.scan(&Roster::empty(1));
    assert_eq!(Vec::from_iter(roster.minions()), ["poser", "with-twin"]);
    assert_eq!(roster.relays, ["below", "twin-further-down", "with-twin"]);
}

#[test]
fn keys_that_are_not_in_files_are_not_taken_for_none() {
    let mut folders = MasterFolders::new();
    folders.settings.lower.keys_driver = "mmap_key".into();
    assert!(Roster::empty(1).rescanned(&folders.settings).is_err());
    folders.cache("grains/web1.p", &json!({}));
    let roster = folders.scan(&Roster::empty(1));
    assert!(roster.has_minion("web1") && roster.notes[0].contains("mmap_key"));
}

#[test]
fn a_proof_opens_only_with_the_key_and_the_id_that_signed_it() {
    let proof = Proof::sign("news", 7, &Settings::for_tests("/nonexistent"), &RELAY_KEY).unwrap();
    let (own, other) = (RELAY_KEY.public().unwrap(), OTHER_KEY.public().unwrap());
    let body = proof.open("relay", &own).unwrap();
    assert_eq!(Value::parse(&body).unwrap().get("news").unwrap().as_i64(), Some(7));
    assert_eq!((proof.open("relay", &other), proof.open("another", &own)), (None, None));
}
