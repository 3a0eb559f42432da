//! What a seed decides before anything happens.

use std::time::Duration;

use fastrand::Rng;

use crate::config::{Failover, Settings};
use crate::recovery::bytes_per_item;
use crate::relay::RelayLimits;
use crate::relay::tests::settings;

/// Something that can go wrong for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    BusLost,
    /// SIGKILL, at once or in the middle of a write.
    Crash,
    /// The host goes down: what was not synced is gone, and its uptime starts again.
    PowerLoss,
    /// SIGTERM, and a new start.
    Restart,
    /// A crash after which `jobs.v1` is gone, so that only the job cache has the routes.
    HistoryLost,
    DiskFails,
    DiskSlow,
    CacheFails,
    CacheSlow,
    ClockStep,
    LowerMasterAway,
    LinkDown,
    /// The master raises on some requests, whatever they hold.
    MasterRaises,
    /// The master takes so long over each item that whole batches time out.
    MasterSlow,
    MasterCacheFull,
    MasterDemandsSignatures,
    KeysRotate,
}

const FAULTS: [Fault; 17] = {
    use Fault::*;
    [
        BusLost,
        Crash,
        PowerLoss,
        Restart,
        HistoryLost,
        DiskFails,
        DiskSlow,
        CacheFails,
        CacheSlow,
        ClockStep,
        LowerMasterAway,
        LinkDown,
        MasterRaises,
        MasterSlow,
        MasterCacheFull,
        MasterDemandsSignatures,
        KeysRotate,
    ]
};

/// A fault that stays after the storm, to show that the relay comes to rest in spite of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
    SlowMaster,
    /// The first upper master is down until all that can fail over has.
    DeadMaster,
    DeadCache,
}

/// Each schedule has only a few kinds of fault. With all of them at once, the excuse for one would hide the rest.
#[derive(Debug)]
pub struct Scenario {
    pub uppers: usize,
    pub faults: Vec<Fault>,
    pub lasting: Option<Lasting>,
    pub storm: Duration,
    pub has_spool: bool,
    pub copies_to_all: bool,
    pub has_small_queue: bool,
    pub has_small_table: bool,
    pub has_small_waiting_room: bool,
    pub has_poison: bool,
    /// Whether the first upper master has a relay that leads back to the lower one.
    pub has_ring: bool,
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let uppers = [1, 2, 2, 3][random.usize(..4)];
        let mut faults: Vec<_> = (0..random.usize(..6)).filter_map(|_| random.choice(FAULTS)).collect();
        let lasting = match random.u8(..20) {
            0 => Some(Lasting::SlowMaster),
            1 | 2 if uppers > 1 => Some(Lasting::DeadMaster),
            3 => Some(Lasting::DeadCache),
            _ => None,
        };
        if lasting == Some(Lasting::DeadCache) {
            // A relay that starts on a dead cache waits for it, as for a master, since it has no other way.
            faults.retain(|fault| !fault.ends_the_process());
        }
        let storm = Duration::from_secs(random.u64(5..60));
        let mut one_in = |count| random.u8(..count) == 0;
        Self {
            uppers,
            faults,
            lasting,
            storm,
            has_spool: one_in(2),
            copies_to_all: uppers > 1 && one_in(6),
            has_small_queue: one_in(4),
            has_small_table: one_in(3),
            has_small_waiting_room: one_in(3),
            has_poison: one_in(4),
            has_ring: one_in(8),
        }
    }

    pub fn has(&self, faults: &[Fault]) -> bool {
        faults.iter().any(|fault| self.faults.contains(fault))
    }

    pub fn has_cache_faults(&self) -> bool {
        self.has(&[Fault::CacheFails, Fault::CacheSlow]) || self.lasting == Some(Lasting::DeadCache)
    }

    pub fn settings(&self, random: &mut Rng) -> (Settings, RelayLimits) {
        let mut settings = settings(self.uppers);
        settings.failover = if random.bool() { Failover::Ordered } else { Failover::Random };
        settings.forward_all_events = self.copies_to_all;
        settings.lower.order_masters = self.has_ring;
        let own = &mut settings.relay;
        own.spool_dir = self.has_spool.then(|| "/spool".into());
        // Small enough for several segments, and for some compaction.
        own.spool_max_bytes = 256 << 10;
        own.requests_in_flight = random.usize(1..=4);
        own.batch_max_items = [2, 8, 1000][random.usize(..3)];
        own.request_timeout = Duration::from_secs(5);
        own.heartbeat_interval = random.bool().then_some(Duration::from_secs(60));
        own.queue_max_bytes = if self.has_small_queue { 8000 } else { 1 << 20 };
        own.job_table_max_bytes = if self.has_small_table { 2000 } else { 1 << 20 };
        let mut limits = RelayLimits::new(4 << 20, bytes_per_item(&settings));
        if self.has_small_waiting_room {
            limits.waiting_room_bytes = 3000;
        }
        (settings, limits)
    }
}

impl Fault {
    pub fn ends_the_process(self) -> bool {
        matches!(self, Self::Crash | Self::PowerLoss | Self::Restart | Self::HistoryLost)
    }
}
