//! Tells the upper masters which minions to expect for a job.
//!
//! Two readers take these lists. The CLI adds the `minions` of any event tagged `syndic/<id>/<jid>`. The job
//! cache stores the `minions` of any event that also has a `jid`, and before 3008 each list replaces the last.
//!
//! Say that a job has the minions a and b, and that a relay below then names c. The first list, `[a, b]`, serves
//! both readers. The second, `[c]`, has no `jid` and so is for the CLI alone. A little later the whole list
//! `[a, b, c]` follows for the job cache, under a tag that the CLI does not watch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::list_events::WHOLE_LIST_EVENT;
use crate::queue::{ItemFlags, ItemHeader, ItemKind, Track};
use crate::relay::ids::UpperSet;
use crate::relay::jobs::{Job, JobTable};
use crate::relay::outbox::{Outbox, gate};
use crate::relay::site::Site;
use crate::salt::event::{Event, Tag};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::{Kind, MapBuilder, Pack};
use crate::salt::time::Now;

/// A whole list is sent once it has not grown for this long for each of its names, so that a large one costs the
/// upper master a bounded share of its time. One that keeps growing waits no more than [`MOST_WAITS`] times that.
const WAIT_PER_NAME: Duration = Duration::from_micros(100);
const MOST_WAITS: u32 = 10;

/// Adds minions to jobs, and keeps the upper masters' lists up with them.
#[derive(Default)]
pub struct MinionLists {
    /// The jobs whose list in an upper job cache is out of date.
    outdated: BTreeMap<Jid, OutdatedList>,
}

/// When a list became out of date, and when it is to be sent whole.
struct OutdatedList {
    since: Instant,
    due: Instant,
}

impl MinionLists {
    /// Whether no list waits to be sent.
    pub fn is_idle(&self) -> bool {
        self.outdated.is_empty()
    }

    /// Adds minions to a job that is in the table, and passes on those that are new.
    pub fn expect<'a>(
        &mut self,
        jid: &str,
        minions: impl Iterator<Item = &'a str>,
        site: &Site,
        jobs: &mut JobTable,
        outbox: &mut Outbox,
        now: Now,
    ) {
        let limit = jobs.most_bytes_of_minions();
        let Some(mut job) = jobs.get_mut(jid) else { return };
        let (mut new, mut is_too_long) = (Vec::new(), false);
        for minion in minions.filter(|minion| MinionId::is_valid(minion) && !site.leaves_to_partner(minion)) {
            if let Some(relay) = site.relays_below.only_a_relay(minion) {
                if !job.relays.contains(relay) {
                    job.relays.push(relay.clone());
                }
                continue;
            }
            let is_full = job.expected.bytes() >= limit;
            if if is_full { !job.expected.contains(minion) } else { job.expected.add(minion) } {
                new.push(minion);
                is_too_long |= is_full;
            }
        }
        if new.is_empty() {
            return;
        }
        for upper in outbox.route(&mut job, None).iter() {
            let was_listed = job.listed.has(upper);
            outbox.introduce(upper, &mut job, now);
            if was_listed || is_too_long {
                let list = MapBuilder::new().put("minions", &new).finish();
                outbox.push(
                    UpperSet::only(upper),
                    gate(ItemKind::List, &job, now).item(&list),
                    job.track,
                    now,
                );
                self.mark_outdated(&job, now);
            }
        }
    }

    /// For a job that nobody announced, the minions that answer are the list. `limit` bounds its bytes.
    pub fn expect_unannounced(&mut self, job: &mut Job, minion: &str, limit: usize, now: Now) {
        if job.is_stored()
            && job.expected.bytes() < limit
            && job.expected.add(minion)
            && job.expected.len() > 1
        {
            self.mark_outdated(job, now);
        }
    }

    /// Sees each plain event that goes up. Gives the packed `minions` with which a `new` event is to go, if they
    /// differ from its own. `inner` is the tag without the prefixes of the tiers below.
    pub fn rewrite_announcement(
        &mut self,
        event: &Event,
        inner: &str,
        site: &Site,
        jobs: &JobTable,
        now: Now,
    ) -> Option<Vec<u8>> {
        let Tag::New { jid } = Tag::of(inner) else { return None };
        let job = jobs.get(jid);
        // Such an event names only some of the minions, yet it will replace the list in the upper job cache.
        if let Some(job) = job.filter(|job| inner != event.tag || job.publications > 1) {
            self.mark_outdated(job, now);
        }
        let named = event.fields.get("minions").filter(|minions| minions.kind() == Kind::Array)?;
        if site.relays_below.is_empty() && !site.has_partner() {
            return None;
        }
        let is_left_out = |id| site.relays_below.only_a_relay(id).is_some() || site.leaves_to_partner(id);
        let kept: Vec<_> = named.items().filter(|minion| !minion.as_str().is_some_and(is_left_out)).collect();
        (kept.len() < named.len()).then(|| kept.packed())
    }

    /// Sends each whole list whose time has come.
    pub fn send_due(&mut self, jobs: &JobTable, outbox: &mut Outbox, now: Now) {
        for (jid, _) in self.outdated.extract_if(.., |_, list| list.due <= now.mono) {
            let Some(job) = jobs.get(jid.as_str()) else { continue };
            let mut data = MapBuilder::new();
            data.put("jid", &job.jid).put("minions", job.expected.names().collect::<Vec<_>>());
            let event = outbox.own_event(WHOLE_LIST_EVENT, data, ItemFlags::empty(), now);
            // With the job's id it waits for the job's lists, and as a plain event it follows each `new`.
            let event = ItemHeader { jid: job.jid.as_str(), ..event.header() }.item(event.map());
            outbox.push(job.listed, event, Track::MAIN, now);
        }
    }

    fn mark_outdated(&mut self, job: &Job, now: Now) {
        let wait = WAIT_PER_NAME * job.expected.len() as u32;
        let since = self.outdated.get(&job.jid).map_or(now.mono, |list| list.since);
        let due = (now.mono + wait).min(since + wait * MOST_WAITS);
        self.outdated.insert(job.jid.clone(), OutdatedList { since, due });
    }
}
