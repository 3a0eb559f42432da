//! Decides which returns to rebuild from the lower job cache. [`CatchUp`] has no IO and no clock.
//!
//! What is owed is kept as windows of time, so it takes the same memory however many returns were missed. A pass
//! over the cache finds the returns stored in a window, and the ledger says which of them need to go up.
//!
//! The master fires a return's event first and stores it afterwards. So a window gets two passes: one as soon as
//! possible, and a last one for the returns that were still being written.

mod ledger;
mod rebuild;
mod scan;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use ledger::{Fate, Ledger, WRITE_DELAY};
pub use rebuild::Rebuilder;
pub use scan::{Scan, Stored};

// All times here are whole seconds since 1970.

/// How far the master's workers may overtake each other on the bus: a gap is searched from this long before the
/// last return that was read.
const LOOK_BACK: u64 = 30;
/// How long after a gap's end a return that was fired in it may be stored.
const TAIL: u64 = 10;
/// The waits from the end of a window to its passes. They let events that are on their way arrive.
const FIRST_PASS_AFTER: u64 = 3;
const LAST_PASS_AFTER: u64 = 2 * TAIL;
const RETRY_AFTER: u64 = 60;
const MAX_FAILURES: u8 = 3;
const MAX_WINDOWS: usize = 64;

pub struct CatchUp {
    uppers: Vec<String>,
    mark: Mark,
    /// Whether the mark differs from the last one saved.
    changed: bool,
    in_gap: bool,
    ledger: Ledger,
}

/// All that must outlive the process, apart from the ledger. It is stored as a msgpack map.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// When the relay first ran, in milliseconds. What was stored earlier was for the daemon before it.
    began_ms: u64,
    /// When the newest return read from the bus was fired.
    read_until: u64,
    windows: Vec<Window>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Window {
    /// The upper master whose queue dropped returns; none for a gap in the bus.
    upper: Option<String>,
    from: u64,
    until: u64,
    due: u64,
    #[serde(skip)]
    failures: u8,
    #[serde(skip)]
    running: bool,
}

/// One pass over the job cache.
#[derive(Debug)]
pub struct Pass {
    /// The upper master that it is for; none after a gap in the bus.
    pub upper: Option<usize>,
    from: u64,
    /// The last second in which a return that the ledger does not know can be owed.
    until: u64,
    is_last: bool,
}

impl Pass {
    pub fn since(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.from.min(u32::MAX.into()))
    }
}

/// What to write to the spool, in this order.
pub struct Checkpoint {
    pub ledger_records: Vec<(u64, Vec<u8>)>,
    pub obsolete_records: Vec<u64>,
    pub mark: Vec<u8>,
}

impl CatchUp {
    /// `saved` says whether checkpoints will be taken.
    pub fn new(uppers: Vec<String>, saved: bool, now: SystemTime) -> Self {
        let mark = Mark { began_ms: millisecond(now), read_until: second(now), windows: Vec::new() };
        Self { uppers, mark, changed: true, in_gap: false, ledger: Ledger::new(saved) }
    }

    /// Continues from an earlier run, whose end was a gap. Says whether the mark could be read.
    pub fn restore_mark(&mut self, packed: &[u8]) -> bool {
        let Ok(mut mark) = rmp_serde::from_slice::<Mark>(packed) else { return false };
        mark.windows.retain(|window| window.upper.as_ref().is_none_or(|name| self.uppers.contains(name)));
        for window in mark.windows.iter().filter(|window| window.upper.is_some()) {
            // The earlier run may have had to forget drops.
            self.ledger.widen_blind(window.from, window.until);
        }
        (self.mark, self.in_gap) = (mark, true);
        true
    }

    /// Gives the record's number in this run.
    pub fn restore_ledger(&mut self, record: &[u8]) -> u64 {
        self.ledger.restore(record)
    }

    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        std::mem::take(&mut self.changed).then(|| {
            let (ledger_records, obsolete_records) = self.ledger.take_changes();
            let mark = rmp_serde::to_vec_named(&self.mark).expect("a mark is plain data");
            Checkpoint { ledger_records, obsolete_records, mark }
        })
    }

    /// The bus was lost, or could not be reached.
    pub fn on_bus_lost(&mut self) {
        self.in_gap = true;
    }

    pub fn on_bus_connected(&mut self, now: SystemTime) {
        if std::mem::take(&mut self.in_gap) {
            // The clock may have been set back in the gap.
            self.mark.began_ms = self.mark.began_ms.min(millisecond(now));
            let now = second(now);
            let from = self.mark.read_until.min(now).saturating_sub(LOOK_BACK).max(self.mark.began_ms / 1000);
            self.owe(None, from, now);
            self.mark.read_until = now;
        }
    }

    /// A return from the bus was queued, or held back on purpose.
    pub fn on_read(&mut self, key: u64, fired: SystemTime, now: SystemTime) {
        let (fired, now) = (second(fired), second(now));
        self.ledger.note(fired.min(now), key, Fate::Read);
        self.changed = true;
        let before = self.mark.read_until;
        self.mark.read_until = before.max(fired).min(now);
        if self.mark.read_until != before {
            self.prune();
        }
    }

    /// A return that a pass gave the relay was queued, or held back on purpose.
    pub fn on_rebuilt(&mut self, key: u64, stored: SystemTime, upper: Option<usize>) {
        self.ledger.note(second(stored), self.key_for(upper, key), Fate::Rebuilt);
        self.changed = true;
    }

    /// A full queue dropped a return.
    pub fn on_dropped(&mut self, key: u64, fired: SystemTime, upper: usize, now: SystemTime) {
        let fired = second(fired).min(second(now));
        self.ledger.note(fired, self.key_for(Some(upper), key), Fate::Dropped);
        self.owe(Some(upper), fired.saturating_sub(1), fired);
    }

    /// How many windows are still to be caught up.
    pub fn windows(&self) -> usize {
        self.mark.windows.len()
    }

    /// Gives up all that is owed, for want of a job cache. Says whether anything was.
    pub fn abandon(&mut self) -> bool {
        let was_owed = !std::mem::take(&mut self.mark.windows).is_empty();
        self.changed |= was_owed;
        was_owed
    }

    /// Starts a pass that is due for that upper master, or with `None` for the bus. Each has one at a time.
    pub fn begin(&mut self, upper: Option<usize>, now: SystemTime) -> Option<Pass> {
        let (name, now) = (upper.map(|upper| &self.uppers[upper]), second(now));
        let window =
            self.mark.windows.iter_mut().find(|window| window.upper.as_ref() == name && window.due <= now)?;
        window.running = true;
        let is_last = now >= window.until.saturating_add(LAST_PASS_AFTER);
        Some(Pass { upper, from: window.from, until: window.until + if is_last { TAIL } else { 0 }, is_last })
    }

    pub fn is_owed(&mut self, pass: &Pass, stored: &Stored) -> bool {
        let (at, key) = (second(stored.at), stored.key());
        let in_time = at <= pass.until && millisecond(stored.at) >= self.mark.began_ms;
        let is_unknown = |ledger: &mut Ledger| in_time && ledger.was_dropped(at, key).is_none();
        if pass.upper.is_none() {
            return is_unknown(&mut self.ledger);
        }
        self.ledger.was_dropped(at, self.key_for(pass.upper, key)).unwrap_or_else(|| {
            let in_blind = |(first, last): (u64, u64)| at + 1 >= first && at <= last.saturating_add(TAIL);
            self.ledger.blind.is_some_and(in_blind) && is_unknown(&mut self.ledger)
        })
    }

    /// Ends a pass. One that could not read everything is repeated; the result is false once that is given up.
    pub fn finish(&mut self, pass: Pass, read_all: bool, now: SystemTime) -> bool {
        let name = pass.upper.map(|upper| &self.uppers[upper]);
        let windows = &mut self.mark.windows;
        let Some(at) = windows.iter().position(|window| window.running && window.upper.as_ref() == name)
        else {
            return true;
        };
        let window = &mut windows[at];
        window.running = false;
        window.failures += u8::from(!read_all);
        let gave_up = window.failures >= MAX_FAILURES;
        if gave_up || read_all && pass.is_last {
            windows.remove(at);
        } else if read_all {
            window.from = window.from.max(window.until.saturating_sub(TAIL));
            window.due = window.until.saturating_add(LAST_PASS_AFTER);
        } else {
            window.due = second(now) + RETRY_AFTER;
        }
        if windows.iter().all(|window| window.upper.is_none()) {
            self.ledger.blind = None;
        }
        self.changed = true;
        self.prune();
        !gave_up
    }

    fn owe(&mut self, upper: Option<usize>, from: u64, until: u64) {
        let name = upper.map(|upper| &self.uppers[upper]);
        // The ledger names each dropped return, so one window does for them all. What lies between two gaps it
        // may have forgotten, so those are joined only if they touch or there are too many.
        let always = upper.is_some() || self.mark.windows.len() >= MAX_WINDOWS;
        let joins = |window: &&mut Window| {
            !window.running && window.upper.as_ref() == name && (always || from <= window.until)
        };
        let due = until + FIRST_PASS_AFTER;
        match self.mark.windows.iter_mut().rev().find(joins) {
            Some(window) => {
                (window.from, window.until) = (window.from.min(from), window.until.max(until));
                window.due = window.until.saturating_add(FIRST_PASS_AFTER);
            }
            None => self.mark.windows.push(Window {
                upper: name.cloned(),
                from,
                until,
                due,
                failures: 0,
                running: false,
            }),
        }
        self.changed = true;
    }

    /// Forgets what neither a window nor a gap that began now would ask about.
    fn prune(&mut self) {
        let Mark { read_until, windows, .. } = &self.mark;
        self.ledger.retain(|second| {
            let is_after = |from: u64| second.saturating_add(WRITE_DELAY) >= from;
            let covers =
                |window: &Window| is_after(window.from) && second <= window.until.saturating_add(WRITE_DELAY);
            is_after(read_until.saturating_sub(LOOK_BACK)) || windows.iter().any(covers)
        });
    }

    /// What happened for one upper master has a key of its own. The name gives it, as the order may change.
    fn key_for(&self, upper: Option<usize>, key: u64) -> u64 {
        key ^ upper.map_or(0, |upper| xxh3_64(self.uppers[upper].as_bytes()))
    }
}

fn second(time: SystemTime) -> u64 {
    millisecond(time) / 1000
}

fn millisecond(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
