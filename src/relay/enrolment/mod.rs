//! Serves the engines above with the [inventory](crate::inventory). Until one asks, nothing is read or sent.

mod heard;
mod passed_on;
mod scans;

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heard::LastHeard;
use passed_on::{PassedOn, ProofFromBelow};
use scans::ScanSchedule;

use super::action::Action;
use super::ids::{UpperId, UpperSet};
use super::outbox::Outbox;
use super::site::Site;
use crate::config::Settings;
use crate::inventory::{
    ASK_FUNCTION, Ask, DOCTOR_EVENT, InventoryOutcome, InventoryTask, PROOF_EVENT, Proof, Roster,
};
use crate::log_limit::LineBudget;
use crate::queue::{ItemFlags, Track};
use crate::salt::event::{Event, Tag, split_prefix};
use crate::salt::ids::MinionId;
use crate::salt::msgpack::MapBuilder;
use crate::salt::time::{Now, unix_seconds};
use crate::status::InventoryStatus;

/// How often the times at which minions were heard go up, if there are new ones.
const NEWS_INTERVAL: Duration = Duration::from_secs(15);

/// One for each upper master, member of a cluster and engine further up is enough.
const MOST_ASKS: usize = 64;

/// Decides which inventory task is next, and sends what it gives to the masters that asked.
pub struct Enrolment {
    asks: VecDeque<(UpperId, Ask)>,
    passed_on: PassedOn,
    heard: LastHeard,
    scans: ScanSchedule,
    running: Option<RunningTask>,
    /// Why the last scan failed.
    failure: Option<String>,
    has_changed: bool,
    /// Whether the next scan is to begin a new epoch, which makes each engine ask.
    wants_new_epoch: bool,
    next_news: Instant,
    first_epoch: u32,
    dropped: u64,
    drop_log: LineBudget,
    settings: Rc<Settings>,
}

/// What to do with the outcome of the task that is under way.
enum RunningTask {
    Scan { began: Instant },
    Message { uppers: UpperSet, nonce: Option<String> },
}

impl Enrolment {
    pub fn new(settings: Rc<Settings>, seed: u64, now: Instant) -> Self {
        Self {
            asks: VecDeque::new(),
            passed_on: PassedOn::default(),
            heard: LastHeard::default(),
            scans: ScanSchedule::default(),
            running: None,
            failure: None,
            has_changed: false,
            wants_new_epoch: false,
            next_news: now,
            // The seed is secret, and an epoch is not.
            first_epoch: openssl::sha::sha256(&seed.to_le_bytes())
                .first_chunk()
                .copied()
                .map_or(0, u32::from_le_bytes),
            dropped: 0,
            drop_log: LineBudget::default(),
            settings,
        }
    }

    pub fn reload(&mut self, settings: Rc<Settings>) {
        let gets_grains = |settings: &Settings, name| settings.relay.jobs_allow.of(name).covers_grains();
        let mut names = self.settings.uppers.iter().map(|upper| upper.name.as_str());
        if names.any(|name| gets_grains(&self.settings, name) != gets_grains(&settings, name)) {
            // What waits was judged by the old policy. An engine repeats an ask that gets no answer.
            (self.asks, self.passed_on, self.wants_new_epoch) = (VecDeque::new(), PassedOn::default(), true);
            self.scans.hurry();
        }
        self.settings = settings;
    }

    /// Takes the asks that are for this relay, and gives those to pass on.
    pub fn on_asks(&mut self, upper: UpperId, asks: Vec<Ask>, outbox: &mut Outbox) -> Vec<Ask> {
        let mut onward = Vec::new();
        for mut ask in asks {
            if ask.path.first() != Some(&self.settings.id) {
                continue;
            }
            ask.path.remove(0);
            if ask.path.is_empty() && !ask.is_passed_on {
                // In a cluster each event goes up once as it is, and two that look alike are two.
                outbox.leave_bare_tags_to_engine(
                    upper,
                    ask.has_partner && self.settings.lower.cluster.is_none(),
                );
            }
            match ask.path.first() {
                None if self.asks.len() >= MOST_ASKS => self.drop_message("too many asks are waiting"),
                None => self.asks.push_back((upper, ask)),
                Some(next) if self.settings.lower.order_masters && self.may_vouch_for(next) => {
                    self.passed_on.note(&ask.nonce, upper);
                    onward.push(Ask { is_passed_on: true, ..ask });
                }
                Some(_) => {}
            }
        }
        onward
    }

    #[inline]
    pub fn on_return(&mut self, minion: &str, now: Now) {
        self.heard.note(minion, || unix_seconds(now.wall));
    }

    /// Sees each plain event. Says whether it is part of an exchange with an engine, and so does not go up as it is.
    pub fn on_event(&mut self, event: &Event, site: &Site, now: Now) -> bool {
        let Event { tag, fields } = event;
        if site.roster.is_some() {
            self.scans.on_tag(tag);
            let is_from_minion =
                fields.text("cmd") == Some("_minion_event") || tag.starts_with("salt/beacon/");
            if let Some(id) = fields.text("id").filter(|_| is_from_minion) {
                self.on_return(id, now);
            }
        }
        match (split_prefix(tag), Tag::of(tag)) {
            (Some((relay, PROOF_EVENT)), _) => self.on_proof(relay, event, site),
            (Some((_, DOCTOR_EVENT)), _) => {}
            (_, Tag::New { .. } | Tag::Publish { .. }) => return fields.text("fun") == Some(ASK_FUNCTION),
            _ => return *tag == "syndic_relay/forgotten",
        }
        true
    }

    /// Asks for the next task, if none is under way.
    pub fn start_task(&mut self, site: &mut Site, outbox: &mut Outbox, now: Now) {
        let is_wanted = !self.asks.is_empty()
            || self.passed_on.has_waiting()
            || site.uppers_with_engine() != UpperSet::NONE;
        if self.running.is_none()
            && is_wanted
            && let Some((running, task)) = self.next_task(site, outbox.largest_item(), now.mono)
        {
            self.running = Some(running);
            outbox.ask(Action::Inventory(task));
        }
    }

    pub fn on_outcome(
        &mut self,
        outcome: io::Result<InventoryOutcome>,
        site: &mut Site,
        outbox: &mut Outbox,
        now: Now,
    ) {
        match (self.running.take(), outcome) {
            (Some(RunningTask::Scan { began }), outcome) => {
                self.scans.end(began, now.mono);
                match outcome {
                    Ok(InventoryOutcome::Rescanned(roster)) => self.on_rescanned(roster, site),
                    Ok(InventoryOutcome::Signed(_)) => {}
                    Err(error) => self.on_scan_failed(&error),
                }
            }
            (Some(RunningTask::Message { uppers, nonce }), Ok(InventoryOutcome::Signed(proof))) => {
                let mut data = proof.event_data();
                data.put_some("nonce", nonce);
                let event = outbox.own_event(PROOF_EVENT, data, ItemFlags::TRANSIENT, now);
                outbox.push(uppers, event, Track::EXPRESS, now);
            }
            (_, Err(error)) => self.drop_message(error),
            (_, Ok(_)) => {}
        }
    }

    pub fn status(&self, site: &Site) -> InventoryStatus {
        let notes = site.roster.iter().flat_map(|roster| &roster.notes);
        InventoryStatus {
            minions: site.roster.as_ref().map(|_| self.heard.count() as u64),
            notes: notes.chain(&self.failure).cloned().collect(),
            dropped: self.dropped,
        }
    }

    pub fn refill_log(&mut self) {
        self.drop_log.refill(format_args!("messages about the inventory were dropped"));
    }

    fn next_task(
        &mut self,
        site: &mut Site,
        largest_item: usize,
        now: Instant,
    ) -> Option<(RunningTask, InventoryTask)> {
        let (subscribers, has_asks) = (site.uppers_with_engine(), !self.asks.is_empty());
        if (has_asks || subscribers != UpperSet::NONE) && self.scans.is_due(has_asks, now) {
            self.scans.begin();
            let roster = site.roster.clone().unwrap_or_else(|| Roster::empty(self.first_epoch).into());
            return Some((RunningTask::Scan { began: now }, InventoryTask::Rescan(roster)));
        }
        if let Some((upper, ask)) = self.asks.pop_front() {
            let running =
                RunningTask::Message { uppers: UpperSet::only(upper), nonce: Some(ask.nonce.clone()) };
            return Some((running, self.answer(upper, ask, site, largest_item)));
        }
        let has_news = self.has_changed || (self.heard.has_news() && now >= self.next_news);
        if let Some(roster) = site.roster.as_ref().filter(|_| has_news && subscribers != UpperSet::NONE) {
            (self.has_changed, self.next_news) = (false, now + NEWS_INTERVAL);
            let mut news = MapBuilder::new();
            news.put("cursor", roster.cursor).put("heard", self.heard.take_news());
            return Some((
                RunningTask::Message { uppers: subscribers, nonce: None },
                InventoryTask::Sign("news", news),
            ));
        }
        let ProofFromBelow { relay, proof, nonce, uppers } = self.passed_on.pop()?;
        Some((RunningTask::Message { uppers, nonce }, InventoryTask::Vouch(relay, proof)))
    }

    /// A roster that could not be read is never sent as an empty one, which would remove the site's minions above.
    fn answer(
        &mut self,
        upper: UpperId,
        mut ask: Ask,
        site: &mut Site,
        largest_item: usize,
    ) -> InventoryTask {
        let had_engine = site.engines[upper].has_any();
        site.engines[upper].note(&ask, site.roster.as_deref());
        let (Some(roster), None) = (&site.roster, &self.failure) else {
            let mut page = MapBuilder::new();
            page.put("nonce", &ask.nonce).put("failure", &self.failure);
            return InventoryTask::Sign("page", page);
        };
        if !had_engine || roster.version_of(&ask).is_none() {
            self.heard.send_all_again();
        }
        ask.page_bytes = ask.page_bytes.min(largest_item / 4);
        InventoryTask::Answer(Arc::clone(roster), ask)
    }

    fn on_rescanned(&mut self, mut roster: Roster, site: &mut Site) {
        roster.cursor.epoch =
            roster.cursor.epoch.wrapping_add(std::mem::take(&mut self.wants_new_epoch).into());
        let earlier = site.roster.as_deref();
        for note in
            roster.notes.iter().filter(|note| earlier.is_none_or(|earlier| !earlier.notes.contains(note)))
        {
            tracing::warn!("In the inventory, {note}");
        }
        self.has_changed |= self.failure.take().is_some();
        if earlier.is_none_or(|earlier| earlier.cursor != roster.cursor) {
            self.has_changed |= earlier.is_some();
            self.heard.follow(&roster);
        }
        site.roster = Some(roster.into());
    }

    fn on_scan_failed(&mut self, error: &io::Error) {
        let failure = format!("the minions cannot be listed: {error}");
        if self.failure.as_ref() != Some(&failure) {
            tracing::warn!("For the inventory, {failure}");
        }
        self.failure = Some(failure);
    }

    fn on_proof(&mut self, relay: &str, Event { fields, .. }: &Event, site: &Site) {
        let nonce = fields.text("nonce");
        // An answer with another nonce is for an engine on the lower master.
        let uppers = match nonce {
            Some(nonce) => self.passed_on.asker(nonce).map_or(UpperSet::NONE, UpperSet::only),
            None => site.uppers_with_engine(),
        };
        if uppers == UpperSet::NONE || !self.settings.lower.order_masters || !self.may_vouch_for(relay) {
            return;
        }
        let Some((relay, proof)) = MinionId::new(relay).zip(Proof::in_event(fields)) else {
            return self.drop_message("it has no valid id, body or signature");
        };
        if !self.passed_on.push(ProofFromBelow { relay, proof, nonce: nonce.map(String::from), uppers }) {
            self.drop_message("too many wait to be checked");
        }
    }

    fn may_vouch_for(&self, relay: &str) -> bool {
        self.settings.relay.inventory_relays.iter().any(|glob| glob.matches(relay))
    }

    fn drop_message(&mut self, why: impl std::fmt::Display) {
        self.dropped += 1;
        self.drop_log.warn(format_args!("Dropped a message about the inventory: {why}"));
    }
}

/// Whether this is the word of an engine on the lower master that a site is up, degraded or down.
pub fn is_site_state(tag: &str) -> bool {
    matches!(split_prefix(tag), Some((_, "up" | "degraded" | "down")))
}
