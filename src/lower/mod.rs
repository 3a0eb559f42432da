//! The lower master: its event bus, its publish port and its job cache.

pub mod job_cache;
