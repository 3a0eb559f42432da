//! Takes returns to the quarantine.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::contract::Violation;
use crate::daemon::alarm::Alarm;
use crate::daemon::off_thread;
use crate::recovery::quarantine::{Quarantine, QuarantinedReturn};
use crate::salt::event::Event;
use crate::salt::time::Now;

/// What may wait for the disk. One return may always wait, whatever its size.
const MAX_WAITING_BYTES: usize = 4 << 20;
const OVERHEAD: usize = 256;

pub struct Warden {
    quarantine: Quarantine,
    waiting: RefCell<Vec<QuarantinedReturn>>,
    waiting_bytes: Cell<usize>,
    arrived: Notify,
    refused: Cell<u64>,
    alarm: RefCell<Alarm>,
}

impl Warden {
    pub fn new(spool_dir: &Path, spool_max_bytes: u64) -> Rc<Self> {
        Rc::new(Self {
            quarantine: Quarantine::new(spool_dir, spool_max_bytes),
            waiting: RefCell::default(),
            waiting_bytes: Cell::new(0),
            arrived: Notify::new(),
            refused: Cell::new(0),
            alarm: RefCell::default(),
        })
    }

    /// How many returns could not be kept.
    pub fn refused(&self) -> u64 {
        self.refused.get()
    }

    pub fn hold(&self, event: Vec<u8>, violations: &[Violation], now: Now) {
        if self.waiting_bytes.get() > MAX_WAITING_BYTES {
            return self.refuse(&event, "the disk does not keep up");
        }
        self.waiting_bytes.update(|bytes| bytes + event.len() + OVERHEAD);
        let time = now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let violations = violations.iter().map(Violation::to_string).collect();
        self.waiting.borrow_mut().push(QuarantinedReturn { time, violations, event });
        self.arrived.notify_one();
    }

    /// After `closing`, it ends as soon as nothing waits.
    pub async fn run(self: Rc<Self>, closing: CancellationToken) {
        while !(closing.is_cancelled() && self.waiting.borrow().is_empty()) {
            let (returns, quarantine) = (self.waiting.take(), self.quarantine.clone());
            self.waiting_bytes.set(0);
            if returns.is_empty() {
                closing.run_until_cancelled(self.arrived.notified()).await;
                continue;
            }
            let (results, returns) = off_thread(move || (quarantine.hold(&returns), returns)).await;
            for (held, result) in returns.iter().zip(results) {
                if let Err(error) = result {
                    self.refuse(&held.event, error);
                }
            }
        }
    }

    fn refuse(&self, event: &[u8], why: impl Display) {
        self.refused.update(|count| count + 1);
        if self.alarm.borrow_mut().rings(Instant::now()) {
            let (tag, count) = (Event::split(event).map_or("", |(tag, _)| tag), self.refused());
            tracing::error!("Dropped {tag} instead of keeping it in quarantine ({count} so far): {why}");
        }
    }
}
