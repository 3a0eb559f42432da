//! Reads which minions the lower master has, and what it has cached of them. Every call blocks.
//!
//! ```text
//! <pki_dir>/minions/<id>                                 an accepted key
//! <cachedir>/minions/<id>/data.p                         {grains, pillar}, before 3008
//! <cachedir>/grains/<id>.p, <cachedir>/pillar/<id>.p     from 3008 on
//! ```

use std::collections::BTreeSet;
use std::io;

use super::folder::Folder;
use super::job_cache::MAX_FILE_BYTES;
use crate::config::LowerSettings;
use crate::salt::msgpack::Value;
use crate::salt::target::{Match, MinionData, Target};

const EMPTY_MAP: &[u8] = b"\x80";

/// The minions that the lower master would have given a job to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Targeted {
    /// Sorted.
    pub minions: Vec<String>,
    /// Whether there may be others, of which it cannot be told.
    pub may_be_more: bool,
}

/// Matches a target as the lower master would. Without `uses_data` no grains or pillar are read.
pub fn find(lower: &LowerSettings, target: &Target, uses_data: bool) -> io::Result<Targeted> {
    let is_readable = uses_data && lower.minion_data_cache && lower.cache == "localfs";
    let cachedir = Folder::at(&lower.cachedir)?;
    let mut found = Targeted::default();
    for id in accepted(lower, cachedir.as_ref())? {
        let verdict = match (target.matches(&id, MinionData::default()), &cachedir) {
            (Match::Maybe, Some(cachedir)) if is_readable => match_cached(cachedir, target, &id)?,
            (verdict, _) => verdict,
        };
        found.may_be_more |= verdict == Match::Maybe;
        found.minions.extend((verdict == Match::Yes).then_some(id));
    }
    Ok(found)
}

/// A relay in a container of its own is not given the master's keys. It goes by the minions that have cached data.
fn accepted(lower: &LowerSettings, cachedir: Option<&Folder>) -> io::Result<BTreeSet<String>> {
    if let Ok(Some(keys)) = Folder::at(&lower.pki_dir.join("minions")) {
        return Ok(keys.names()?.filter(|name| !name.starts_with('.')).collect());
    }
    let bank = |name| cachedir.map_or(Ok(None), |cachedir| cachedir.folder(name));
    match (bank("grains")?, bank("minions")?) {
        (Some(grains), _) => {
            Ok(grains.names()?.filter_map(|name| Some(name.strip_suffix(".p")?.into())).collect())
        }
        (None, Some(minions)) => Ok(minions.names()?.collect()),
        (None, None) => Err(io::Error::other(format!("{}/minions cannot be read", lower.pki_dir.display()))),
    }
}

/// A minion of which nothing is cached has no grains and no pillar, as for the master.
fn match_cached(cachedir: &Folder, target: &Target, id: &str) -> io::Result<Match> {
    let read =
        |folder: Option<Folder>, name: &str| folder.map_or(Ok(None), |at| at.read(name, MAX_FILE_BYTES));
    let own_folder = cachedir.folder("minions")?.map_or(Ok(None), |minions| minions.folder(id))?;
    let both = read(own_folder, "data.p")?;
    let (grains, pillar) = match read(cachedir.folder("grains")?, &format!("{id}.p"))? {
        Some(grains) => (Some(grains), read(cachedir.folder("pillar")?, &format!("{id}.p"))?),
        None => {
            let part = |key| Some(Value::parse(both.as_deref()?).ok()?.get(key)?.raw().to_vec());
            (part("grains"), part("pillar"))
        }
    };
    let [grains, pillar] =
        [&grains, &pillar].map(|map| Value::parse(map.as_deref().unwrap_or(EMPTY_MAP)).ok());
    Ok(target.matches(id, MinionData { grains, pillar }))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;
    use crate::salt::msgpack::testing::from_json;

    #[test]
    fn what_cannot_be_read_is_in_doubt_and_never_left_out() {
        let root = tempfile::tempdir().unwrap();
        let mut lower = LowerSettings::under(root.path());
        let job = from_json(&json!({"tgt": "db1 or G@role:web", "tgt_type": "compound"}));
        let target = Target::of(Value::parse(&job).unwrap());
        let found = |lower: &LowerSettings, uses_data| {
            find(lower, &target, uses_data).map(|found| (found.minions.join(" "), found.may_be_more))
        };
        assert!(found(&lower, true).is_err());

        fs::create_dir_all(lower.cachedir.join("grains")).unwrap();
        for (id, role) in [("db1", "db"), ("web1", "web"), ("deleted", "web")] {
            fs::write(lower.cachedir.join(format!("grains/{id}.p")), from_json(&json!({"role": role})))
                .unwrap();
        }
        assert_eq!(found(&lower, true).unwrap(), ("db1 deleted web1".into(), false));

        fs::create_dir_all(lower.pki_dir.join("minions")).unwrap();
        for id in ["db1", "web1", "never-seen", ".key_cache"] {
            fs::write(lower.pki_dir.join("minions").join(id), "").unwrap();
        }
        assert_eq!(found(&lower, true).unwrap(), ("db1 web1".into(), false));
        assert_eq!(found(&lower, false).unwrap(), ("db1".into(), true));
        lower.cache = "redis".into();
        assert_eq!(found(&lower, true).unwrap(), ("db1".into(), true));
    }
}
