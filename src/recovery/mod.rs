//! What outlives a lost bus, a full queue or the process.

pub mod catch_up;
pub mod quarantine;
pub mod spool;
pub mod state;
