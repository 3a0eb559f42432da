//! A job as an upper master published it.

use std::time::Duration;

use xxhash_rust::xxh3::Xxh3;

use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, OwnedFields, Value};
use crate::salt::publish::FIND_JOB;

/// Salt's default `timeout`, for a publication that names none.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

/// A verified load that has a usable jid, a function and a target.
pub struct Publication {
    pub jid: Jid,
    load: OwnedFields,
}

impl Publication {
    pub fn parse(load: &[u8]) -> Result<Self, String> {
        let fields = Fields::scan(load).map_err(|fault| fault.to_string())?;
        let jid =
            fields.text("jid").and_then(Jid::new).ok_or("its jid is missing or could not name a folder")?;
        match ["fun", "tgt"].into_iter().find(|key| fields.get(key).is_none()) {
            Some(key) => Err(format!("job {jid} has no `{key}`")),
            None => Ok(Self { jid, load: (&fields).into() }),
        }
    }

    pub fn fields(&self) -> Fields<'_> {
        self.load.fields()
    }

    /// How long the upper CLI waits.
    pub fn timeout(&self) -> Duration {
        timeout_of(&self.fields())
    }

    /// The job that this one asks about, if it is a `find_job` for a list of ids, as callers send.
    pub fn asks_about(&self) -> Option<Jid> {
        let fields = self.fields();
        if (fields.text("fun"), fields.text("tgt_type")) != (Some(FIND_JOB), Some("list")) {
            return None;
        }
        Jid::new(fields.get("arg")?.items().next()?.as_str()?)
    }

    /// The same for two publications that run the same thing on the same minions.
    pub fn digest(&self) -> u64 {
        let mut hash = Xxh3::new();
        for value in ["tgt", "tgt_type", "fun", "arg"].into_iter().filter_map(|key| self.fields().get(key)) {
            hash.update(value.raw());
        }
        hash.digest()
    }
}

/// The `to` of a job's load.
pub fn timeout_of(load: &Fields) -> Duration {
    let seconds = load.get("to").and_then(Value::as_number);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .unwrap_or(DEFAULT_TIMEOUT)
        .min(LONGEST_TIMEOUT)
}
