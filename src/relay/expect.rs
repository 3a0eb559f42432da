//! Tells the upper masters which minions to expect for a job.
//!
//! Two readers take these lists. The CLI adds the `minions` of any event tagged `syndic/<id>/<jid>`. The job
//! cache stores the `minions` of any event that also has a `jid`, and before 3008 each list replaces the last.
//! So the first list serves both, a later one gives the CLI the new names without a `jid`, and the whole roster
//! follows for the cache under a tag that the CLI does not watch.
//!
//! The batches of a 3008 CLI share a jid and take each other's events. One that has heard from all that it
//! expects ends, and reports as lost each minion that it saw in a `new` event of the upper master, even if that
//! one still runs in a later batch. So while batches overlap, every list names the relay, which never answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Relay;
use super::record;
use super::returns::Return;
use super::route::gate;
use crate::queue::{ItemFlags, ItemHeader, ItemKind, Track};
use crate::salt::event::{Event, Tag, split_prefix};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::{self, MapBuilder, Pack, Value};
use crate::salt::time::Now;

/// The name of the event that holds a whole roster.
const ROSTER_EVENT: &str = "expected";

/// A roster is sent again once it has not grown for this long for each of its names, so that a large one costs the
/// upper master a bounded share of its time. One that keeps growing waits no more than [`MOST_WAITS`] times that.
const WAIT_PER_NAME: Duration = Duration::from_micros(100);
const MOST_WAITS: u32 = 10;

/// A batch lives at least as long as its master's `syndic_wait`, which is 5 s by default.
const SHORTEST_BATCH: Duration = Duration::from_secs(6);

/// The jobs whose roster in an upper job cache is out of date.
pub type StaleRosters = BTreeMap<Jid, Stale>;

pub struct Stale {
    since: Instant,
    due: Instant,
}

/// The minions that an event names for a job.
pub struct List<'a> {
    pub jid: &'a str,
    pub minions: Value<'a>,
    /// Whether the lower master itself is publishing the job.
    pub is_announcement: bool,
}

pub fn list_in<'a>(event: &Event<'a>) -> Option<List<'a>> {
    let minions = event.fields.get("minions").filter(|minions| minions.kind() == msgpack::Kind::Array)?;
    let (jid, is_announcement) = match Tag::of(event.tag) {
        Tag::New { jid } => (jid, true),
        // Before 3008 a master fires this one just ahead of `new`, with no `jid` in it.
        _ if is_tagged_with_jid(event, event.tag) => (event.tag, event.fields.get("jid").is_none()),
        _ if event.tag.starts_with("syndic/") && event.tag.ends_with(ROSTER_EVENT) => {
            (event.fields.text("jid")?, false)
        }
        _ => return None,
    };
    Some(List { jid, minions, is_announcement })
}

/// Whether an event says nothing but which minions to expect. The relay sends its own list in its place.
pub fn is_only_a_list(event: &Event, inner: &str) -> bool {
    let is_roster = inner == ROSTER_EVENT && inner != event.tag;
    // A relay below that keeps a CLI waiting names itself, under a jid that may be of any form.
    let is_own_name = |minions: Value| {
        let names_itself = |(id, _)| minions.items().map(Value::as_str).eq([Some(id)]);
        !inner.contains('/') && split_prefix(event.tag).is_some_and(names_itself)
    };
    let minions = event.fields.get("minions");
    minions.is_some_and(|minions| is_roster || is_tagged_with_jid(event, inner) || is_own_name(minions))
}

fn is_tagged_with_jid(event: &Event, tag: &str) -> bool {
    let digits = tag.bytes().take_while(u8::is_ascii_digit).count();
    let is_salts = digits == 20 && matches!(tag.as_bytes().get(20), None | Some(b'_'));
    is_salts || event.fields.text("jid") == Some(tag)
}

impl Relay {
    /// Adds minions to a job that is in the table, and passes on what is news.
    pub(super) fn expect<'a>(&mut self, jid: &str, minions: impl Iterator<Item = &'a str>, now: Now) {
        let limit = self.jobs.roster_limit();
        let Some(job) = self.jobs.get_mut(jid) else { return };
        let mut news = Vec::new();
        let mut is_too_long = false;
        for minion in
            minions.filter(|minion| MinionId::is_valid(minion) && !self.below.is_only_a_relay(minion))
        {
            let is_full = job.roster.bytes() >= limit;
            let is_new = if is_full { !job.roster.contains(minion) } else { job.roster.add(minion) };
            if is_new {
                news.push(minion);
                is_too_long |= is_full;
            }
        }
        let mut is_stale = false;
        for upper in self.uppers.route(job, None).iter().filter(|_| !news.is_empty()) {
            let was_listed = job.listed.has(upper);
            self.uppers.introduce(upper, job, now);
            if was_listed || is_too_long {
                let awaited: Vec<_> = match job.has_overlap {
                    // Each batch listens from its own start, so it has missed the earlier lists.
                    true => {
                        let untracked = news.iter().copied().filter(|minion| !job.roster.contains(minion));
                        job.roster.silent().chain(untracked).chain([self.settings.id.as_str()]).collect()
                    }
                    false => news.clone(),
                };
                let list =
                    gate(ItemKind::List, job, now).item(&MapBuilder::new().put("minions", awaited).finish());
                self.uppers.push(upper, list, job.track, now.mono);
                is_stale = true;
            }
        }
        if is_stale {
            self.mark_stale(jid, now);
        }
        self.jobs.account(jid);
    }

    /// For a job that nobody announced, the minions that answer are the roster.
    pub(super) fn expect_unannounced(&mut self, ret: &Return, now: Now) {
        let limit = self.jobs.roster_limit();
        let Some(job) = self.jobs.get_mut(ret.jid) else { return };
        if job.fun.is_empty() {
            job.fun = record::function_name(ret.fields);
        }
        if job.is_stored() && job.roster.bytes() < limit && job.roster.add(ret.minion) && job.roster.len() > 1
        {
            self.mark_stale(ret.jid, now);
        }
        self.jobs.account(ret.jid);
    }

    /// The packed `minions` with which a `new` event is forwarded, if they differ from its own.
    pub(super) fn announced_minions(&mut self, event: &Event, inner: &str, now: Now) -> Option<Vec<u8>> {
        let Tag::New { jid } = Tag::of(inner) else { return None };
        // It names only part of the roster, yet it will replace the list in the upper job cache.
        if self.jobs.get(jid).is_some_and(|job| inner != event.tag || job.publications > 1) {
            self.mark_stale(jid, now);
        }
        let named = event.fields.get("minions").filter(|minions| minions.kind() == msgpack::Kind::Array)?;
        // The CLI reads this event as a list too. It cannot name the relay, since the job cache stores it.
        let has_overlap = self.jobs.get(jid).is_some_and(|job| job.has_overlap);
        if !has_overlap && self.below.is_empty() {
            return None;
        }
        let is_left_out =
            |minion: &Value| has_overlap || minion.as_str().is_some_and(|id| self.below.is_only_a_relay(id));
        let kept: Vec<_> = named.items().filter(|minion| !is_left_out(minion)).collect();
        (kept.len() < named.len()).then(|| kept.packed())
    }

    /// Notes a publication, and says whether it is a batch beside an earlier one of the same jid.
    pub(super) fn note_batch(&mut self, jid: &str, at: Now) -> bool {
        let Some(job) = self.jobs.get_mut(jid) else { return false };
        let previous = std::mem::replace(&mut job.last_published, at.mono);
        let is_beside = job.roster.silent_count() > 0 || at.mono < previous + SHORTEST_BATCH;
        job.has_overlap = job.publications > 1 && is_beside;
        job.has_overlap
    }

    fn mark_stale(&mut self, jid: &str, now: Now) {
        let Some(job) = self.jobs.get(jid) else { return };
        let wait = WAIT_PER_NAME * job.roster.len() as u32;
        let since = self.stale_rosters.get(jid).map_or(now.mono, |stale| stale.since);
        let due = (now.mono + wait).min(since + wait * MOST_WAITS);
        self.stale_rosters.insert(job.jid.clone(), Stale { since, due });
    }

    pub(super) fn send_stale_rosters(&mut self, now: Now) {
        let due: Vec<_> = self.stale_rosters.extract_if(.., |_, stale| stale.due <= now.mono).collect();
        for job in due.iter().filter_map(|(jid, _)| self.jobs.get(jid.as_str())) {
            let mut data = MapBuilder::new();
            data.put("jid", &job.jid).put("minions", job.roster.names().collect::<Vec<_>>());
            let event = self.own_event(ROSTER_EVENT, data, ItemFlags::empty(), now);
            // With the job's id it waits for the job's lists, and as a plain event it follows each `new`.
            let event = ItemHeader { jid: job.jid.as_str(), ..event.header() }.item(event.map());
            self.uppers.push_to_each(job.listed, event, Track::MAIN, now.mono);
        }
    }
}
