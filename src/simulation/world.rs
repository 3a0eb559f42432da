//! Time, and the agenda of all that is to happen in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::disk::PretendFolder;
use super::evidence::Evidence;
use super::job_cache::PretendCache;
use super::lower::LowerMaster;
use super::process::{Ending, Process};
use super::ring::Neighbour;
use super::scenario::{Lasting, Scenario};
use super::upper::UpperMaster;
use crate::config::Settings;
use crate::relay::{Relay, RelayLimits};
use crate::salt::time::Now;

/// The traffic and the faults begin once the first start is over.
pub const STORM_BEGINS: Duration = Duration::from_secs(2);
/// Longer than the longest series of retries, which is a quarter of an hour.
const TIME_TO_REST: Duration = Duration::from_secs(3600);
const MOST_HAPPENINGS: u64 = 200_000;

type Happening = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub scenario: Scenario,
    pub settings: Settings,
    pub limits: RelayLimits,
    pub random: Rng,
    pub now: Now,
    /// Since the schedule began. Unlike the clocks in `now`, it never goes back.
    pub elapsed: Duration,
    /// None while the relay is down.
    pub process: Option<Process>,
    /// How often the relay has been started.
    pub run: u32,
    /// How the process ends if the disk stops it in the middle of a write.
    pub planned_ending: Ending,
    pub lower: LowerMaster,
    pub cache: PretendCache,
    pub uppers: Vec<UpperMaster>,
    pub neighbour: Option<Neighbour>,
    pub state_dir: Arc<PretendFolder>,
    pub spool_dir: Arc<PretendFolder>,
    /// Until when the disk is slow, and until when it was slow or failing.
    pub disk_slow_until: Duration,
    pub disk_troubled_until: Duration,
    pub evidence: Evidence,
    /// The first promise that was broken on the way.
    pub broken: Option<String>,
    agenda: BTreeMap<(Duration, u64), Happening>,
    happenings: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        tracing::debug!("{scenario:?}");
        let (settings, limits) = scenario.settings(&mut random);
        let wall = SystemTime::UNIX_EPOCH + Duration::from_millis(1_800_000_000_000 + random.u64(..10_000));
        // Far from the start of the monotonic clock, so that nothing depends on how long this host has been up.
        let mono = Now::read().mono + Duration::from_secs(3600);
        let now = Now { mono, wall, uptime: Duration::from_secs(random.u64(10..100_000)) };
        Self {
            uppers: (0..scenario.uppers).map(|_| UpperMaster::default()).collect(),
            // A list of minions has no hops. It stops only at a relay that still has its job in the table.
            neighbour: scenario
                .has_ring
                .then(|| Neighbour::new(random.bool() && !scenario.has_small_table, now)),
            cache: PretendCache::new(&settings),
            scenario,
            settings,
            limits,
            random,
            now,
            elapsed: Duration::ZERO,
            process: None,
            run: 0,
            planned_ending: Ending::Kill,
            lower: LowerMaster::default(),
            state_dir: Arc::new(PretendFolder::new()),
            spool_dir: Arc::new(PretendFolder::new()),
            disk_slow_until: Duration::ZERO,
            disk_troubled_until: Duration::ZERO,
            evidence: Evidence::default(),
            broken: None,
            agenda: BTreeMap::new(),
            happenings: 0,
        }
    }

    /// Gives the hardships that the schedule met, or the first promise that was broken.
    pub fn run(mut self) -> Result<BTreeSet<&'static str>, String> {
        self.start_process();
        self.plan_traffic();
        self.plan_faults();
        let calm = STORM_BEGINS + self.scenario.storm;
        while self.broken.is_none() && !(self.elapsed > calm && self.is_at_rest()) {
            if self.elapsed > calm + TIME_TO_REST || self.happenings > MOST_HAPPENINGS {
                let status = self.process.as_ref().map(|process| process.summary(self.now));
                return Err(format!("the relay never came to rest: {status:?}"));
            }
            self.step();
        }
        self.note_counts();
        self.broken.take().map_or_else(|| self.judge(), Err)?;
        Ok(self.evidence.hardships)
    }

    /// Has something happen after a delay.
    pub fn after(&mut self, delay: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        self.happenings += 1;
        self.agenda.insert((self.elapsed + delay, self.happenings), Box::new(happening));
    }

    /// The same, unless the relay's process has ended by then.
    pub fn in_this_run(&mut self, delay: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        let run = self.run;
        self.after(delay, move |world| {
            if world.run == run && world.process.is_some() {
                happening(world);
            }
        });
    }

    /// Gives the relay some news, if it is running.
    pub fn tell_relay(&mut self, news: impl FnOnce(&mut Relay, Now)) {
        if let Some(process) = &mut self.process {
            news(&mut process.relay, self.now);
        }
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    /// A time in the storm, as a delay from the start of the schedule.
    pub fn time_in_storm(&mut self) -> Duration {
        STORM_BEGINS + self.millis(0..self.scenario.storm.as_millis() as u64)
    }

    pub fn lasts(&self, fault: Lasting) -> bool {
        self.scenario.lasting == Some(fault)
    }

    pub fn meet(&mut self, hardship: &'static str) {
        self.evidence.hardships.insert(hardship);
    }

    pub fn ensure(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds {
            self.broken.get_or_insert_with(fault);
        }
    }

    /// Adds a line to the story that `scripts/simulate --seed` tells.
    pub fn narrate(&self, line: std::fmt::Arguments) {
        tracing::debug!("*** {:.3} s: {line}", self.elapsed.as_secs_f64());
    }

    /// Goes on to the next happening, or to the relay's next timer if that is sooner.
    fn step(&mut self) {
        let next = self.agenda.first_key_value().map(|((time, _), _)| *time);
        let wake = self.process.as_ref().map(|process| process.wake_at);
        let time = next.into_iter().chain(wake).min().expect("a relay that is down is due to start");
        self.now = self.now + (time - self.elapsed);
        self.elapsed = time;
        if next == Some(time)
            && let Some((_, happening)) = self.agenda.pop_first()
        {
            happening(self);
        }
        self.drive_process();
    }

    /// The time to the next happening, if there is one.
    pub fn quiet_for(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|((time, _), _)| *time - self.elapsed)
    }

    fn is_at_rest(&self) -> bool {
        self.agenda.is_empty() && self.process.as_ref().is_some_and(|process| process.is_at_rest(self.now))
    }
}
