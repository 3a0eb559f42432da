//! What a master's files say of its sites. Every call blocks.
//!
//! ```text
//! <cachedir>/syndics/<id>                        a relay or syndic that has signed in
//! <cachedir>/syndic_relay/sites/<hash>.p         the engine's record of a site, if the cache is `localfs`
//! ```

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::config::LowerSettings;
use crate::lower::job_cache::relays_on_file;
use crate::lower::minion_files::MinionFiles;
use crate::salt::msgpack::Value;
use crate::status::Heartbeat;

/// The ids of the relays from the master down to a site.
pub type RelayPath = Vec<String>;

const RECORD_FORMAT: u32 = 1;

/// A usual one has about 1 kB.
const MAX_HEARTBEAT_BYTES: usize = 64 << 10;

/// The sites that the master knows of, heard or not.
#[derive(Default)]
pub struct SitesOnFile {
    /// Those straight under it whose keys are still accepted.
    pub syndics: Vec<String>,
    pub records: BTreeMap<RelayPath, EngineRecord>,
}

/// The part of the engine's record that the fleet shows.
#[derive(Default, Deserialize)]
pub struct EngineRecord {
    v: u32,
    path: RelayPath,
    /// The site's name first.
    pub names: Vec<String>,
    /// The other relays of the site.
    #[serde(default)]
    pub partners: Vec<RelayPath>,
    pub enrolled: u64,
    pub refused: u64,
    pub failure: String,
    #[serde(skip)]
    pub heartbeat: Option<Heartbeat>,
    /// In seconds since 1970.
    pub heartbeat_at: f64,
}

impl SitesOnFile {
    pub fn read(master: &LowerSettings) -> Self {
        let keys = MinionFiles::open(master).ok();
        let has_key = |id: &String| keys.as_ref().is_none_or(|keys| !matches!(keys.key(id), Ok(None)));
        let files = fs::read_dir(master.cachedir.join("syndic_relay/sites")).into_iter().flatten().flatten();
        let records = files.filter_map(|file| EngineRecord::parse(&fs::read(file.path()).ok()?));
        Self {
            syndics: relays_on_file(&master.cachedir).into_iter().filter(has_key).collect(),
            records: records.map(|record| (record.path.clone(), record)).collect(),
        }
    }

    pub fn lists(&self, path: &RelayPath) -> bool {
        self.records.contains_key(path) || matches!(&path[..], [id] if self.syndics.contains(id))
    }
}

impl EngineRecord {
    fn parse(packed: &[u8]) -> Option<Self> {
        let record: Self = rmp_serde::from_slice(packed).ok()?;
        let heartbeat = Value::parse(packed).ok()?.get("heartbeat").and_then(read_heartbeat);
        (record.v == RECORD_FORMAT).then_some(Self { heartbeat, ..record })
    }
}

pub fn read_heartbeat(data: Value) -> Option<Heartbeat> {
    let packed = Some(data.raw()).filter(|packed| packed.len() <= MAX_HEARTBEAT_BYTES)?;
    rmp_serde::from_slice(packed)
        .ok()
        .filter(|beat: &Heartbeat| (0.0..=86_400.0).contains(&beat.interval_seconds))
}
