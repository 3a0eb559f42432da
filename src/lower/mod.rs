//! The lower master: its event bus, its publish port, its job cache and its minions.

pub mod bus;
mod folder;
pub mod frames;
pub mod host_minion;
pub mod job_cache;
pub mod minion_files;
pub mod publisher;
pub mod targeted;
