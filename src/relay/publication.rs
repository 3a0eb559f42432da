//! An upper master's publication, and the request that publishes it again below.

use std::time::Duration;

use xxhash_rust::xxh3::Xxh3;

use crate::config::Settings;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, MapBuilder, Raw, Value};
use crate::salt::publish::{ORIGIN_KEY, Publish};

/// Keys that a publication has at its top level and that a master takes among the `kwargs`.
const OPTIONS: [&str; 7] = ["metadata", "delimiter", "ret_config", "start_event", "master_id", "id", "user"];

/// Options that can write files as root, and so would widen an ACL.
const POWERFUL_OPTIONS: [&str; 3] = ["ret_kwargs", "module_executors", "executor_opts"];

/// Salt's default `timeout`, for a publication that names none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

pub struct Publication<'a> {
    pub jid: Jid,
    pub fields: Fields<'a>,
}

impl<'a> Publication<'a> {
    pub fn parse(load: &'a [u8]) -> Result<Self, String> {
        let fields = Fields::scan(load).map_err(|fault| fault.to_string())?;
        let jid =
            fields.text("jid").and_then(Jid::new).ok_or("its jid is missing or could not name a folder")?;
        match ["fun", "tgt"].into_iter().find(|key| fields.get(key).is_none()) {
            Some(key) => Err(format!("job {jid} has no `{key}`")),
            None => Ok(Self { jid, fields }),
        }
    }

    /// How long the upper CLI waits.
    pub fn timeout(&self) -> Duration {
        let seconds = self.fields.get("to").and_then(Value::as_number);
        seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or(DEFAULT_TIMEOUT)
            .min(LONGEST_TIMEOUT)
    }

    /// The same for two publications that run the same thing on the same minions.
    pub fn digest(&self) -> u64 {
        let mut hash = Xxh3::new();
        for value in ["tgt", "tgt_type", "fun", "arg"].into_iter().filter_map(|key| self.fields.get(key)) {
            hash.update(value.raw());
        }
        hash.digest()
    }

    /// The request for the lower master. `target` is a packed `tgt` to use instead of the job's own.
    pub fn for_lower_master(&self, origin: &str, target: Option<&[u8]>, settings: &Settings) -> Publish {
        let get = |key| self.fields.get(key);
        // An empty list would also lift the limits that the lower master itself puts on this user.
        let auth_list = get("auth_list").filter(|rules| rules.is_truthy());
        let mut kwargs = MapBuilder::new();
        kwargs.put(ORIGIN_KEY, origin).put_some("auth_list", auth_list);
        for key in OPTIONS {
            kwargs.put_some(key, get(key));
        }
        for (key, value) in POWERFUL_OPTIONS.into_iter().filter_map(|key| Some((key, get(key)?))) {
            if auth_list.is_none() || settings.relay.allow_limited_user_options {
                kwargs.put(key, value);
            } else if value.is_truthy() {
                let jid = &self.jid;
                tracing::warn!(
                    "Left {key} out of job {jid}: its user has an ACL, and allow_limited_user_options is off"
                );
            }
        }

        let user = self.fields.text("user").filter(|_| settings.relay.forward_user);
        let mut load = MapBuilder::new();
        load.put("jid", &self.jid)
            .put("user", user.unwrap_or(&settings.lower.user))
            .put("tgt", target.or(get("tgt").map(Value::raw)).map(Raw))
            .put("tgt_type", self.fields.text("tgt_type").unwrap_or("glob"))
            .put("fun", get("fun"))
            .put("arg", Raw(get("arg").map_or(b"\x90", Value::raw)))
            .put("to", self.timeout().as_secs().saturating_sub(1).max(1))
            .put("kwargs", kwargs);
        match self.returners_with(settings.lower.ext_job_cache.as_deref()) {
            Some(returners) => load.put("ret", returners),
            None => load.put("ret", Raw(get("ret").map_or(b"\xa0", Value::raw))),
        };
        let (fields, body) = load.into_parts();
        Publish { fields, body, restricted: auth_list.is_some() }
    }

    /// Minions write to a master's `ext_job_cache` only because its clients add that to each job's returners.
    fn returners_with(&self, ext_job_cache: Option<&str>) -> Option<String> {
        let (added, named) = (ext_job_cache?, self.fields.text("ret").unwrap_or_default());
        let others = named.split(',').filter(|name| !name.is_empty() && *name != added);
        Some(others.chain([added]).collect::<Vec<_>>().join(","))
    }
}
