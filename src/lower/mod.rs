//! The lower master: its event bus, its publish port and its job cache.

pub mod bus;
pub mod frames;
pub mod job_cache;
pub mod publisher;
