//! Reads which minions the lower master has, and what it has cached of them. Every call blocks.
//!
//! ```text
//! <pki_dir>/minions/<id>                                 an accepted key
//! <cachedir>/minions/<id>/data.p                         {grains, pillar}, before 3008
//! <cachedir>/grains/<id>.p, <cachedir>/pillar/<id>.p     from 3008 on
//! ```

use std::collections::BTreeSet;
use std::io;
use std::time::SystemTime;

use super::folder::Folder;
use super::job_cache::MAX_FILE_BYTES;
use crate::config::LowerSettings;
use crate::salt::ids::MinionId;
use crate::salt::msgpack::Value;

/// Far more than any public key takes.
const MAX_KEY_BYTES: u64 = 64 << 10;

/// The lower master's folders of keys and cached data, open.
pub struct MinionFiles {
    keys: Result<Folder, String>,
    data: Result<DataFolders, String>,
}

/// Those that are there of the folders in which `localfs` keeps the minions' data.
#[derive(Default)]
struct DataFolders {
    grains: Option<Folder>,
    pillar: Option<Folder>,
    before_3008: Option<Folder>,
}

impl MinionFiles {
    pub fn open(lower: &LowerSettings) -> io::Result<Self> {
        let path = lower.pki_dir.join("minions");
        let keys = match Folder::at(&path) {
            _ if lower.keys_driver != "localfs_key" => {
                Err(format!("the lower master keeps its keys in {}, not in files", lower.keys_driver))
            }
            Ok(Some(keys)) => Ok(keys),
            Ok(None) => Err(format!("{} is not there", path.display())),
            Err(error) => Err(format!("{} cannot be read: {error}", path.display())),
        };
        let data = if !lower.minion_data_cache {
            Err("the lower master has minion_data_cache turned off".into())
        } else if lower.cache != "localfs" {
            Err(format!("the lower master's cache is {}, and the relay can read only localfs", lower.cache))
        } else if let Some(cachedir) = Folder::at(&lower.cachedir)? {
            Ok(DataFolders {
                grains: cachedir.folder("grains")?,
                pillar: cachedir.folder("pillar")?,
                before_3008: cachedir.folder("minions")?,
            })
        } else {
            Ok(DataFolders::default())
        };
        Ok(Self { keys, data })
    }

    pub fn why_no_keys(&self) -> Option<&str> {
        self.keys.as_ref().err().map(String::as_str)
    }

    pub fn why_no_data(&self) -> Option<&str> {
        self.data.as_ref().err().map(String::as_str)
    }

    /// Without the master's keys, as in a container of its own, the relay goes by the minions that have cached data.
    pub fn accepted(&self) -> io::Result<BTreeSet<String>> {
        let names: Vec<String> = match (&self.keys, &self.data) {
            (Ok(keys), _) => keys.names()?.filter(|name| !name.starts_with('.')).collect(),
            (_, Ok(DataFolders { grains: Some(grains), .. })) => {
                grains.names()?.filter_map(|name| Some(name.strip_suffix(".p")?.into())).collect()
            }
            (_, Ok(DataFolders { before_3008: Some(minions), .. })) => minions.names()?.collect(),
            (Err(why), _) => return Err(io::Error::other(why.clone())),
        };
        Ok(names.into_iter().filter(|id| MinionId::is_valid(id)).collect())
    }

    /// The text of an accepted key. Here and below, `id` must be [valid](MinionId::is_valid).
    pub fn key(&self, id: &str) -> io::Result<Option<Vec<u8>>> {
        self.keys.as_ref().map_err(|why| io::Error::other(why.clone()))?.read(id, MAX_KEY_BYTES)
    }

    /// When the minion's key, and its cached grains, were last written.
    pub fn modified(&self, id: &str) -> io::Result<[Option<SystemTime>; 2]> {
        let key = self.keys.as_ref().map_or(Ok(None), |keys| keys.modified(id))?;
        let Ok(data) = &self.data else { return Ok([key, None]) };
        let grains = match data.grains.as_ref().map_or(Ok(None), |bank| bank.modified(&format!("{id}.p")))? {
            None => data.folder_of(id)?.map_or(Ok(None), |own| own.modified("data.p"))?,
            time => time,
        };
        Ok([key, grains])
    }

    /// Packed, if any are cached.
    pub fn grains(&self, id: &str) -> io::Result<Option<Vec<u8>>> {
        self.data.as_ref().map_or(Ok(None), |data| data.read(data.grains.as_ref(), "grains", id))
    }

    pub fn pillar(&self, id: &str) -> io::Result<Option<Vec<u8>>> {
        self.data.as_ref().map_or(Ok(None), |data| data.read(data.pillar.as_ref(), "pillar", id))
    }
}

impl DataFolders {
    fn folder_of(&self, id: &str) -> io::Result<Option<Folder>> {
        self.before_3008.as_ref().map_or(Ok(None), |minions| minions.folder(id))
    }

    fn read(&self, bank: Option<&Folder>, kind: &str, id: &str) -> io::Result<Option<Vec<u8>>> {
        if let Some(own_file) = bank.map_or(Ok(None), |bank| bank.read(&format!("{id}.p"), MAX_FILE_BYTES))? {
            return Ok(Some(own_file));
        }
        let both = self.folder_of(id)?.map_or(Ok(None), |own| own.read("data.p", MAX_FILE_BYTES))?;
        Ok(both.and_then(|both| Some(Value::parse(&both).ok()?.get(kind)?.raw().to_vec())))
    }
}
