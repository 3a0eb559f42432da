//! Makes the event that a stored return once was. It blocks.

use std::io;

use super::scan::StoredReturn;
use crate::lower::job_cache::{JobCache, JobFolder};
use crate::salt::event::Event;
use crate::salt::msgpack::{Fields, Kind, MapBuilder, Pack, Raw, Value, array_header, map_header};
use crate::salt::time::format_stamp;

/// What the master adds to a failed state before it stores the run, for the error events that it fires.
const ERROR_EVENT_KEYS: [&str; 7] = ["jid", "id", "success", "return", "fun", "user", "_stamp"];

/// The keys of a rebuilt return that never come from the job's load.
const STORED_KEYS: [&str; 8] = ["cmd", "id", "jid", "return", "retcode", "success", "out", "_stamp"];

/// Reads stored returns from the job cache. It is fastest when those of one job are asked for together.
pub struct Rebuilder {
    cache: JobCache,
    /// The last job and what its load has for its returns. The load may list 100,000 minions, so it is read once.
    last: Option<(JobFolder, ReturnTemplate)>,
}

/// What a job's load adds to its stored results, as packed maps.
pub struct ReturnTemplate {
    shared: Vec<u8>,
    /// For a job that was never published the load is its first return, so that minion's is known whole.
    first: Option<(String, Vec<u8>)>,
}

impl Rebuilder {
    pub fn new(cache: JobCache) -> Self {
        Self { cache, last: None }
    }

    /// The body of the event, stamped with the time of the file. `None` if the master has cleaned the job away, or
    /// if what it stored was never a return.
    pub fn rebuild(&mut self, stored: &StoredReturn) -> io::Result<Option<Vec<u8>>> {
        self.read(stored).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the return of {} for job {}: {error}", stored.minion, stored.jid),
            )
        })
    }

    fn read(&mut self, stored: &StoredReturn) -> io::Result<Option<Vec<u8>>> {
        if self.last.as_ref().is_none_or(|(job, ..)| job.jid != stored.jid) {
            let Some(job) = self.cache.job(&stored.jid)? else { return Ok(None) };
            let template = ReturnTemplate::new(&job.load()?.unwrap_or_default());
            self.last = Some((job, template));
        }
        let (job, template) = self.last.as_ref().expect("the job was just read");
        let Some(result) = job.result(&stored.minion)? else { return Ok(None) };
        template.event(stored, &result, &job.outputter(&stored.minion)?.unwrap_or_default())
    }
}

impl ReturnTemplate {
    pub fn new(load: &[u8]) -> Self {
        Self { shared: shared_fields(load), first: first_return(load) }
    }

    /// The event of a return with these stored files. `None` if what was stored was never a return.
    pub fn event(
        &self,
        stored: &StoredReturn,
        result: &[u8],
        outputter: &[u8],
    ) -> io::Result<Option<Vec<u8>>> {
        let shared = match &self.first {
            Some((minion, fields)) if minion == stored.minion.as_str() => fields,
            _ => &self.shared,
        };
        let damaged =
            |cause| io::Error::new(io::ErrorKind::InvalidData, format!("return.p is damaged: {cause}"));
        let (result, shared) =
            (Fields::scan(result).map_err(damaged)?, Fields::scan(shared).map_err(damaged)?);
        let (Some(returned), false) = (result.get("return"), is_runner_result(&result)) else {
            return Ok(None);
        };

        let mut event = MapBuilder::new();
        event.put("cmd", "_return").put("id", &stored.minion).put("jid", &stored.jid);
        event.put("return", Raw(&as_sent(shared.get("fun"), result.get("retcode"), returned)));
        event.put_some("retcode", result.get("retcode")).put_some("success", result.get("success"));
        for field in shared.iter() {
            event.splice(field.pair);
        }
        event.put_some("out", Value::parse(outputter).ok()).put("_stamp", format_stamp(stored.at));
        Ok(Some(Event::body(&format!("salt/job/{}/ret/{}", stored.jid, stored.minion), &event.finish())))
    }
}

/// The fields that a minion copies from the job into its return. A load can hold a password, a token or the
/// master's key, so each field is picked by name.
fn shared_fields(load: &[u8]) -> Vec<u8> {
    let mut shared = MapBuilder::new();
    if let Ok(load) = Fields::scan(load) {
        // The record of a job that was never published here is its first return, or came from a lower relay.
        let passed = |key| load.get("kwargs").and_then(|kwargs| kwargs.get(key)).or(load.get(key));
        shared
            .put_some("fun", load.get("fun"))
            .put_some("fun_args", load.get("fun_args").or(load.get("arg")));
        shared.put_some("user", load.get("user")).put_some("schedule", load.get("schedule"));
        for key in ["metadata", "master_id"] {
            shared.put_some(key, passed(key).filter(|value| value.is_truthy()));
        }
    }
    shared.finish()
}

/// The minion whose return stands as the load, and the keys of that return which a stored result lacks. For
/// `salt-call` they include the `arg` and `tgt` that show why it has no `success`.
fn first_return(load: &[u8]) -> Option<(String, Vec<u8>)> {
    let load = Fields::scan(load).ok().filter(|load| load.text("cmd") == Some("_return"))?;
    let minion = load.get("return").and(load.text("id"))?;
    let mut rest = MapBuilder::new();
    for field in load.iter().filter(|field| !STORED_KEYS.iter().any(|key| key.as_bytes() == field.name)) {
        rest.splice(field.pair);
    }
    Some((minion.into(), rest.finish()))
}

/// The master stores the results of its own runners and wheels beside those of minions, but fires no return for
/// them. They stay below: their arguments can hold credentials.
fn is_runner_result(result: &Fields) -> bool {
    let fun = result.get("return").and_then(|data| data.get("fun")?.as_str());
    result.get("retcode").is_none()
        && fun.is_some_and(|fun| fun.starts_with("runner.") || fun.starts_with("wheel."))
}

/// The value of `return` without what the master added to failed state runs.
fn as_sent(fun: Option<Value>, retcode: Option<Value>, returned: Value) -> Vec<u8> {
    let (Some(fun), Some(retcode)) = (fun, retcode) else { return returned.packed() };
    let mut out = Vec::new();
    match (fun.kind(), returned.kind()) {
        (Kind::Array, Kind::Array) => {
            let (mut funs, mut retcodes) = (fun.items(), retcode.items());
            array_header(returned.len(), &mut out);
            returned.items().for_each(|run| write_run(funs.next(), retcodes.next(), run, &mut out));
        }
        (Kind::Array, Kind::Map) => {
            map_header(returned.len(), &mut out);
            for (fun, run) in returned.entries() {
                fun.pack(&mut out);
                let retcode =
                    fun.as_str().filter(|name| fires_errors(name)).and_then(|name| retcode.get(name));
                write_run(Some(fun), retcode, run, &mut out);
            }
        }
        _ => write_run(Some(fun), Some(retcode), returned, &mut out),
    }
    out
}

fn fires_errors(fun: &str) -> bool {
    matches!(fun, "state.sls" | "state.highstate")
}

fn write_run(fun: Option<Value>, retcode: Option<Value>, run: Value, out: &mut Vec<u8>) {
    let failed =
        fun.and_then(Value::as_str).is_some_and(fires_errors) && retcode.is_some_and(Value::is_truthy);
    if !failed || run.kind() != Kind::Map {
        return run.pack(out);
    }
    map_header(run.len(), out);
    for (name, state) in run.entries() {
        name.pack(out);
        let Ok(fields) = Fields::scan(state.raw()) else {
            state.pack(out);
            continue;
        };
        let state_failed = fields.get("result").and_then(Value::as_bool) == Some(false);
        let was_added = |key: &[u8]| {
            key == b"retcode" || state_failed && ERROR_EVENT_KEYS.iter().any(|added| added.as_bytes() == key)
        };
        let mut kept = MapBuilder::new();
        for field in fields.iter().filter(|field| !was_added(field.name)) {
            kept.splice(field.pair);
        }
        kept.pack(out);
    }
}
