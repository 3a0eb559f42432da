//! The daemon as a Unix process.

mod escape;
pub mod exit;
pub mod systemd;

pub use escape::{Escaped, is_unsafe};
