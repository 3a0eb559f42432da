//! Keeps the queues on disk, so that they outlive the process.
//!
//! [`Spool`] does no IO. It notes what comes and goes, and hands the difference to the [`SpoolFiles`] one
//! [`SpoolWrite`] at a time, on another thread. [`SpoolWriter`] says when. An item that is delivered before its
//! write is taken never reaches the disk.
//!
//! - What waits for the disk is a reference to each queued item, so it is bounded as the queues are.
//! - An item that moves to another queue keeps its old record until the new one is on disk.

mod changes;
mod files;
pub mod record;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

pub use changes::{BYTES_PER_ITEM, Spool, SpoolWrite, SpoolWritten};
pub use files::{OpenError, RecordId, SpoolFiles, WriteError, claim_spool_dir};
pub use writer::{OldMarks, SpoolWriter};
