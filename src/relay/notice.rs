//! What the relay tells the parts that keep things on disk or read them from there.

use bytes::Bytes;

use super::history::Change;
use crate::contract::Violation;
use crate::recovery::catch_up::{ReturnId, Step};

pub enum Notice {
    /// A return has taken a step on its way up.
    Return(ReturnId, Step),
    /// The history of jobs has changed. It must be on disk before the next job is published.
    History(Change),
    /// An item was queued. Given only with `spool_dir`. The payload shares the queue's memory.
    Queued { upper: usize, id: u64, payload: Bytes },
    /// An item was delivered or dropped, or `has_moved` to another queue. Given only with `spool_dir`.
    Left { upper: usize, id: u64, has_moved: bool },
    /// A return is to be kept for the operator instead of being sent.
    Quarantine { body: Vec<u8>, violations: Vec<Violation> },
}
