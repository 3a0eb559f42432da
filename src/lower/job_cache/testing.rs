//! A job cache on disk, written as a master would write it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;

use super::JobCache;
use crate::config::LowerSettings;
use crate::salt::ids::Jid;
use crate::salt::msgpack::testing::from_json;

pub struct TestCache {
    pub cache: JobCache,
    _root: tempfile::TempDir,
}

impl TestCache {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { cache: JobCache::open(&LowerSettings::under(root.path())).unwrap(), _root: root }
    }

    /// Stores a job, and gives its folder.
    pub fn publish(&self, jid: &str, load: &Value) -> PathBuf {
        let folder = self.folder(jid);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("jid"), jid).unwrap();
        fs::write(folder.join(".load.p"), from_json(load)).unwrap();
        folder
    }

    /// Stores a return, and gives the minion's folder.
    pub fn answer(&self, jid: &str, minion: &str, result: &Value, at: SystemTime) -> PathBuf {
        let folder = self.folder(jid).join(minion);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("return.p"), from_json(result)).unwrap();
        set_modified(&folder.join("return.p"), at);
        folder
    }

    fn folder(&self, jid: &str) -> PathBuf {
        let hash = self.cache.hash(&Jid::new(jid).unwrap()).unwrap();
        self.cache.cachedir.join("jobs").join(&hash[..2]).join(&hash[2..])
    }
}

pub fn set_modified(path: &Path, time: SystemTime) {
    fs::File::open(path).unwrap().set_modified(time).unwrap();
}
