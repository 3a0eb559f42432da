//! What the relay tells the parts that keep things on disk or read them from there.

use std::time::SystemTime;

use bytes::Bytes;

use crate::contract::Violation;

pub enum Notice {
    /// A return has left the waiting room and is about to be queued or set aside. `key` is its
    /// [`return_key`](crate::lower::job_cache::return_key), and `stamp` its time on the lower bus.
    Settled { key: u64, stamp: SystemTime, rebuilt: bool, only_upper: Option<usize> },
    /// A return found its queue full. The lower job cache may still have it.
    Missed { upper: usize, key: u64, stamp: SystemTime },
    /// An item was queued. Given only with `spool_dir`. The payload shares the queue's memory.
    Queued { upper: usize, seq: u64, payload: Bytes },
    /// An item was delivered or dropped. Given only with `spool_dir`.
    Left { upper: usize, seq: u64 },
    /// A return is to be kept for the operator instead of being sent.
    Quarantine { body: Vec<u8>, violations: Vec<Violation> },
}
