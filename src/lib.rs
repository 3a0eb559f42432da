//! Carries Salt jobs down from upper masters, and whole returns and events up.
pub mod admin;
pub mod capture;
pub mod cli;
pub mod config;
pub mod lower;
pub mod contract;
pub mod process;

pub mod salt;
pub mod spool;
pub mod status;
