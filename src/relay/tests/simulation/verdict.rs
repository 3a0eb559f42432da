//! The promises that each schedule is held to.

use std::collections::{HashMap, HashSet};

use super::world::{World, number, numbers};
use crate::status::{Flow, Status};

macro_rules! ensure {
    ($holds:expr, $($fault:tt)*) => {
        if !$holds {
            return Err(format!($($fault)*));
        }
    };
}

impl World {
    /// The first broken promise, or else the hardships that the schedule met.
    pub fn judge(&self) -> Result<Vec<&'static str>, String> {
        ensure!(self.rig.relay.is_drained(), "the relay never emptied its queues");
        self.lives.iter().try_for_each(adds_up)?;
        let mut met = Vec::new();
        for upper in 0..self.rig.uppers.len() {
            met.extend(self.judge_master(upper)?);
        }
        self.judge_losses()?;
        met.extend(
            ["failed_over", "queue_full", "rejected"]
                .into_iter()
                .filter(|reason| self.dropped(reason, true) > 0),
        );
        met.extend((self.restored > 0).then_some("a restored item"));
        met.extend((!self.lost_in_crash.is_empty()).then_some("lost in a crash"));
        Ok(met)
    }

    /// Routes, repeats and order on one upper bus.
    fn judge_master(&self, upper: usize) -> Result<Option<&'static str>, String> {
        let (mut times_seen, mut latest, mut listed) = (HashMap::new(), HashMap::new(), HashSet::new());
        // A crash without a spool, and a full queue, take lists too. A move to another master reorders.
        let keeps_lists = self.lives.len() == 1 && self.dropped("queue_full", false) == 0;
        let keeps_order = self.dropped("failed_over", true) == 0;
        for event in self.rig.uppers[upper].bus.iter().filter(|event| !event.tag.starts_with("syndic/")) {
            let Some(n) = number(&event.data) else {
                listed.insert(&event.tag);
                continue;
            };
            let seen = times_seen.entry(n).or_insert(0);
            *seen += 1;
            let allowed = 1 + self.may_repeat.get(&(upper, n)).unwrap_or(&0);
            ensure!(*seen <= allowed, "{n} arrived {seen} times, though no request that held it failed");
            let source = self.fired[n].source;
            if *seen == 1 && (keeps_order || source.is_none()) {
                ensure!(latest.insert(source, n) < Some(n), "{n} was overtaken");
            }
            if let Some(job) = source.map(|(job, _)| &self.jobs[job]) {
                ensure!(job.origin.is_none_or(|origin| origin == upper), "{n} reached the wrong master");
                ensure!(
                    listed.contains(&job.jid) || !(job.is_announced && keeps_lists),
                    "{n} came before its list"
                );
            }
        }
        Ok(times_seen.values().any(|&seen| seen > 1).then_some("a repeat"))
    }

    /// Whatever did not arrive is poison, was reported, or was in memory in a crash without a spool.
    fn judge_losses(&self) -> Result<(), String> {
        let arrived: HashSet<_> = self.rig.uppers.iter().flat_map(|master| numbers(master, 0)).collect();
        let (mut poisoned, mut lost_returns, mut lost_events) = (0, 0, 0);
        for (n, fired) in self.fired.iter().enumerate() {
            poisoned += u64::from(fired.is_poison && fired.source.is_some());
            if arrived.contains(&n) || self.lost_in_crash.contains(&n) {
                continue;
            }
            match fired.source {
                Some(source) => {
                    ensure!(fired.is_poison || self.was_missed(source), "the return {n} vanished");
                    lost_returns += 1;
                }
                None => lost_events += 1,
            }
        }
        for (lost, of_returns) in [(lost_returns, true), (lost_events, false)] {
            let counted = self.dropped("queue_full", of_returns) + self.dropped("rejected", of_returns);
            ensure!(lost <= counted, "{lost} were lost, but only {counted} counted");
        }
        ensure!(self.dropped("rejected", true) <= poisoned, "the upper master failed on a sound return");
        Ok(())
    }

    fn dropped(&self, reason: &str, of_returns: bool) -> u64 {
        let uppers = self.lives.iter().flat_map(|life| &life.uppers);
        uppers.map(|upper| if of_returns { &upper.returns } else { &upper.events }.dropped[reason]).sum()
    }
}

fn adds_up(status: &Status) -> Result<(), String> {
    for flow in status.uppers.iter().flat_map(|upper| [&upper.returns, &upper.events]) {
        let Flow { received, delivered, queued, dropped, .. } = flow;
        ensure!(*received == delivered + queued + dropped.values().sum::<u64>(), "{flow:?} does not add up");
    }
    Ok(())
}
