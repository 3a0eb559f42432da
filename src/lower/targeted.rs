//! Works out whom the lower master would give a job to. Every call blocks.

use std::io;

use super::minion_files::MinionFiles;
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
    let files = MinionFiles::open(lower)?;
    let is_readable = uses_data && files.why_no_data().is_none();
    let mut found = Targeted::default();
    for id in files.accepted()? {
        let verdict = match target.matches(&id, MinionData::default()) {
            Match::Maybe if is_readable => match_cached(&files, target, &id)?,
            verdict => verdict,
        };
        found.may_be_more |= verdict == Match::Maybe;
        found.minions.extend((verdict == Match::Yes).then_some(id));
    }
    Ok(found)
}

/// A minion of which nothing is cached has no grains and no pillar, as for the master.
fn match_cached(files: &MinionFiles, target: &Target, id: &str) -> io::Result<Match> {
    let (grains, pillar) = (files.grains(id)?, files.pillar(id)?);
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
