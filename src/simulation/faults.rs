//! Makes the faults of a scenario happen.

use std::time::Duration;

use super::process::{Ending, WRITE_BACK};
use super::scenario::{Fault, Lasting};
use super::world::{STORM_BEGINS, World};
use crate::recovery::state::JOBS_FILE;

/// Long enough after the storm for all to have failed over, restarts and their catch-up included.
const DEAD_MASTER_STAYS: Duration = Duration::from_secs(200);

/// The list of finished returns reaches back an hour, less the time that a schedule takes.
pub const COSTLESS_STEPS: Duration = Duration::from_secs(3400);

impl World {
    pub fn plan_faults(&mut self) {
        for fault in self.scenario.faults.clone() {
            for _ in 0..self.random.usize(1..=3) {
                let time = self.time_in_storm();
                self.after(time, move |world| world.begin_fault(fault));
            }
        }
        if self.scenario.has(&[Fault::PowerLoss]) {
            for time in [WRITE_BACK, WRITE_BACK * 2] {
                self.after(time, |world| {
                    [&world.state_dir, &world.spool_dir].iter().for_each(|folder| folder.state().write_back())
                });
            }
        }
        let time = self.time_in_storm();
        match self.scenario.lasting {
            Some(Lasting::DeadCache) => self.after(time, |world| world.cache.state().is_failing = true),
            Some(Lasting::DeadMaster) => {
                let end = STORM_BEGINS + self.scenario.storm + DEAD_MASTER_STAYS;
                self.after(end, Self::judge_failover);
                // A master that is slow before it dies is likely to die with requests in flight.
                self.uppers[0].slow_until = if self.random.bool() { time } else { Duration::ZERO };
                self.after(time, move |world| world.take_down(0, end - time));
            }
            Some(Lasting::SlowMaster) | None => {}
        }
    }

    fn begin_fault(&mut self, fault: Fault) {
        let longest = [300, 5000, 30_000][self.random.usize(..3)];
        let (length, upper) = (self.millis(1..longest), self.random.usize(..self.uppers.len()));
        self.narrate(format_args!("{fault:?} for {length:?}, on top{upper} if on any"));
        let until = self.elapsed + length;
        let extend = |time: &mut Duration| *time = until.max(*time);
        match fault {
            Fault::BusLost => {
                extend(&mut self.lower.bus_down_until);
                self.lose_bus();
                self.after(length, Self::connect_bus);
            }
            Fault::Crash => self.crash(Ending::Kill),
            Fault::PowerLoss => {
                self.meet("a loss of power");
                self.crash(Ending::PowerLoss);
            }
            Fault::Restart => self.stop_process(),
            Fault::HistoryLost => {
                self.end_process(Ending::Kill);
                self.state_dir.state().forget(JOBS_FILE);
                self.evidence
                    .jobs
                    .iter_mut()
                    .for_each(|job| (job.is_forgotten, job.allowed_runs) = (true, job.allowed_runs + 1));
            }
            Fault::DiskFails => {
                extend(&mut self.disk_troubled_until);
                let folder = if self.random.bool() { self.state_dir.clone() } else { self.spool_dir.clone() };
                folder.state().is_failing = true;
                self.after(length, move |_| folder.state().is_failing = false);
            }
            Fault::DiskSlow => {
                extend(&mut self.disk_slow_until);
                // The last slow write may begin at the end of that time.
                self.disk_troubled_until = self.disk_troubled_until.max(until + Duration::from_millis(2500));
            }
            Fault::CacheFails => {
                self.cache.state().is_failing = true;
                if !self.lasts(Lasting::DeadCache) {
                    self.after(length, |world| world.cache.state().is_failing = false);
                }
            }
            Fault::CacheSlow => extend(&mut self.lower.cache_slow_until),
            Fault::ClockStep => self.step_clock(),
            Fault::LowerMasterAway => extend(&mut self.lower.away_until),
            Fault::LinkDown => self.take_down(upper, length),
            Fault::MasterRaises => extend(&mut self.uppers[upper].raises_until),
            Fault::MasterSlow => extend(&mut self.uppers[upper].slow_until),
            Fault::KeysRotate => extend(&mut self.uppers[upper].rotates_until),
            Fault::MasterCacheFull => {
                self.uppers[upper].master.is_full = true;
                self.after(length, move |world| world.uppers[upper].master.is_full = false);
            }
            Fault::MasterDemandsSignatures => {
                self.restart_master(upper, true);
                self.after(length, move |world| world.restart_master(upper, false));
            }
        }
    }

    /// At once, or a few steps into the writes of the next second.
    fn crash(&mut self, ending: Ending) {
        if self.process.is_none() || self.one_in(3) {
            return self.end_process(ending);
        }
        self.planned_ending = ending;
        for folder in [&self.state_dir, &self.spool_dir] {
            folder.state().steps_to_live = Some(self.random.u32(..8));
        }
        self.in_this_run(Duration::from_secs(1), move |world| world.end_process(ending));
    }

    /// By seconds, minutes or hours, either way. A relay that is down sees only the sum of the steps, so one of more
    /// than an hour comes alone.
    fn step_clock(&mut self) {
        self.meet("a clock step");
        let longest = [5000, 200_000, 1_000_000, 20_000_000][self.random.usize(..4)];
        let (step, earlier) = (self.millis(0..longest), self.evidence.clock_steps);
        if !earlier.is_zero() && earlier + step > COSTLESS_STEPS {
            return;
        }
        self.evidence.clock_steps += step;
        let is_back = !self.one_in(3);
        self.narrate(format_args!("the clock steps by {step:?}, back: {is_back}"));
        self.now.wall = if is_back { self.now.wall - step } else { self.now.wall + step };
        // A pass may take a return for missed whose event is still on the bus, since its file looks older or newer.
        for fired in self.evidence.fired.iter_mut().filter(|fired| fired.read_at.is_none()) {
            fired.allowed_repeats += u32::from(fired.fired_at + Duration::from_secs(2) > self.elapsed);
        }
    }

    fn take_down(&mut self, upper: usize, length: Duration) {
        self.uppers[upper].down_until = self.uppers[upper].down_until.max(self.elapsed + length);
        let is_silent = self.random.bool();
        self.disconnect(upper, is_silent);
        self.after(length, move |world| world.connect(upper));
    }

    fn restart_master(&mut self, upper: usize, demands_signatures: bool) {
        self.disconnect(upper, false);
        self.uppers[upper].master.demands_signatures = demands_signatures;
        self.after(Duration::from_millis(10), move |world| world.connect(upper));
    }
}
