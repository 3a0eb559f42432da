//! The promises of docs/guarantees.md, as checks on what the masters saw. Each exception is one that the page names.

use std::collections::{HashMap, HashSet};

use super::evidence::{CopyFacts, FiredFacts, JobFacts, number};
use super::faults::COSTLESS_STEPS;
use super::scenario::{Fault, Lasting};
use super::world::World;

/// However many requests fail, nothing arrives more often than this.
const MOST_ARRIVALS: u32 = 60;

macro_rules! ensure {
    ($holds:expr, $($fault:tt)*) => {
        if !$holds {
            return Err(format!($($fault)*));
        }
    };
}

impl World {
    /// The first broken promise, once the relay has come to rest.
    pub fn judge(&mut self) -> Result<(), String> {
        for job in &self.evidence.jobs {
            ensure!(job.runs <= job.allowed_runs, "job {} ran {} times", job.jid, job.runs);
        }
        for (n, fired) in self.evidence.fired.iter().enumerate() {
            match fired.source {
                Some((job, _)) => self.judge_return(n, fired, &self.evidence.jobs[job])?,
                None => self.judge_event(n, fired)?,
            }
            self.judge_repeats(n, fired)?;
        }
        (0..self.uppers.len()).try_for_each(|upper| self.judge_order(upper))?;
        if self.evidence.fired.iter().flat_map(|fired| &fired.copies).any(|copy| copy.arrivals > 1) {
            self.meet("a repeat");
        }
        Ok(())
    }

    /// It reaches the right masters, whole, and they store it.
    fn judge_return(&self, n: usize, fired: &FiredFacts, job: &JobFacts) -> Result<(), String> {
        let Self { scenario, evidence, .. } = self;
        let reached: Vec<_> =
            (0..self.uppers.len()).filter(|&upper| fired.copies[upper].arrivals > 0).collect();
        let has_cache_faults = scenario.has_cache_faults();
        // With the history gone and no answer from the job cache, an announcement is taken for a job begun below.
        let is_route_lost = job.is_forgotten
            && job.announced_to > job.published.map(|(_, run)| run)
            && (has_cache_faults || scenario.has_small_waiting_room);
        if let Some(origin) = job.origin
            && !scenario.copies_to_all
            && !is_route_lost
        {
            ensure!(
                reached.iter().all(|&upper| upper == origin),
                "{n} is top{origin}'s, but reached {reached:?}"
            );
        }
        let key = (job.jid.to_string(), fired.source.map_or("", |(_, minion)| minion).to_owned());
        let is_settled = |&&upper: &&usize| {
            self.uppers[upper].master.stored.contains(&key) || fired.copies[upper].has_met_full_cache
        };
        let (stored, wanted) = (
            reached.iter().filter(is_settled).count(),
            if scenario.copies_to_all { self.uppers.len() } else { 1 },
        );
        let cannot_be_rebuilt = fired.has_twin || self.lasts(Lasting::DeadCache);
        if !(fired.is_poison || (cannot_be_rebuilt && evidence.has_missed)) {
            ensure!(reached.len() >= wanted, "the return {n} was lost: it reached {reached:?}");
            // A job that came round and ran again is taken for one from above, and so is sent no record.
            let has_come_round = job.origin.is_none() && job.runs > 1;
            ensure!(stored >= wanted || has_come_round, "{n} reached {reached:?}, but was not stored");
        }
        ensure!(
            !fired.has_arrived_trimmed || has_cache_faults || scenario.has_small_waiting_room,
            "{n} arrived trimmed"
        );
        Ok(())
    }

    /// It reaches every master, unless the relay never read it, dropped it, or had it in memory only.
    fn judge_event(&self, n: usize, fired: &FiredFacts) -> Result<(), String> {
        if fired.read_at.is_none() || fired.is_poison || self.evidence.has_dropped_events {
            return Ok(());
        }
        let lost = fired.copies.iter().position(|copy| copy.arrivals == 0 && !copy.may_be_lost);
        lost.map_or(Ok(()), |upper| Err(format!("the event {n} never reached top{upper}")))
    }

    fn judge_repeats(&self, n: usize, fired: &FiredFacts) -> Result<(), String> {
        let total = |copies: &[CopyFacts]| {
            copies.iter().fold((0, 0), |(arrivals, allowed), copy| {
                (arrivals + copy.arrivals, allowed + copy.allowed_repeats)
            })
        };
        // Until a relay has proved a ring, what has come round once goes up a second time.
        let rounds = if self.scenario.has_ring { total(&fired.copies).0.div_ceil(2) } else { 0 };
        // After a larger step each search may send again what has gone up already.
        let forgotten = if self.evidence.clock_steps > COSTLESS_STEPS { self.run + 3 } else { 0 };
        let is_copied = fired.source.is_none() || self.scenario.copies_to_all;
        for copies in fired.copies.chunks(if is_copied { 1 } else { self.uppers.len() }) {
            let (arrivals, allowed) = total(copies);
            let allowed = 1 + allowed + fired.allowed_repeats + rounds + forgotten;
            ensure!(
                arrivals <= allowed.min(MOST_ARRIVALS),
                "{n} arrived {arrivals} times, and {allowed} are allowed"
            );
        }
        Ok(())
    }

    /// Plain events keep their order, a minion's returns for one job keep theirs, and a list comes before its returns.
    fn judge_order(&self, upper: usize) -> Result<(), String> {
        let Self { scenario, evidence, .. } = self;
        // An item that the master failed on comes late.
        if scenario.has(&[Fault::MasterRaises, Fault::MasterCacheFull]) || scenario.has_ring {
            return Ok(());
        }
        let is_undisturbed = !evidence.has_missed && !evidence.has_failed_over && !scenario.has_small_table;
        // A spool that has lost the note of a drop gives the event back, among the repeats of those that followed it.
        let may_undo_drops = scenario.has_spool
            && evidence.has_dropped_events
            && scenario
                .faults
                .iter()
                .any(|fault| matches!(fault, Fault::Crash | Fault::PowerLoss | Fault::HistoryLost));
        let has_cache_faults = scenario.has_cache_faults();
        let (mut seen, mut latest, mut listed) = (HashSet::new(), HashMap::new(), HashSet::new());
        for event in &self.uppers[upper].master.bus {
            let Some(n) = number(&event.tag, &event.data) else {
                listed.insert(event.tag.as_str());
                continue;
            };
            let source = evidence.fired[n].source;
            if seen.insert(n) && (is_undisturbed || (source.is_none() && !may_undo_drops)) {
                ensure!(latest.insert(source, n) < Some(n), "{n} was overtaken");
            }
            if let Some(job) = source.map(|(job, _)| &evidence.jobs[job])
                && job.is_announced
                && is_undisturbed
                && !has_cache_faults
            {
                ensure!(listed.contains(job.jid.as_str()), "{n} came before its list");
            }
        }
        Ok(())
    }

    /// While the first master is still dead, each return that is no master's own has been acknowledged.
    pub fn judge_failover(&mut self) {
        self.note_counts();
        let Self { scenario, evidence, .. } = &*self;
        // A return that was missed is searched for by its own master's pass, which waits for room in that queue.
        if scenario.has_small_queue || scenario.copies_to_all {
            return;
        }
        let is_stuck = |fired: &FiredFacts| {
            let is_free = fired
                .source
                .is_some_and(|(job, _)| evidence.jobs[job].origin.is_none() && evidence.jobs[job].runs <= 1);
            is_free
                && !fired.is_poison
                && !fired.has_twin
                && fired.copies.iter().all(|copy| copy.acknowledged_at.is_empty())
        };
        let stuck = evidence.fired.iter().position(is_stuck);
        self.ensure(stuck.is_none(), || {
            format!("{stuck:?} waits for a dead master, and could go to another")
        });
    }
}
