//! Carries Salt jobs down from upper masters, and whole returns and events up.

#[macro_use]
pub mod choice;

pub mod admin;
pub mod backoff;
pub mod capture;
pub mod cli;
pub mod config;
pub mod contract;
pub mod daemon;
pub mod doctor;
pub mod escape;
pub mod fleet;
pub mod inventory;
pub mod log_limit;
pub mod lower;
pub mod process;
pub mod queue;
pub mod recovery;
pub mod relay;
pub mod salt;
#[cfg(test)]
mod simulation;
pub mod status;
pub mod transport;
pub mod upper;
