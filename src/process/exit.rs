//! Exit codes, the same as Salt's. Each subcommand documents its own.

/// A bad configuration, a second instance, or any other failure to start.
pub const FAILURE: u8 = 1;
/// An upper master's key does not match `syndic_finger`.
pub const WRONG_FINGERPRINT: u8 = 42;
/// A bad flag.
pub const USAGE: u8 = 64;
/// The account to run as does not exist, or cannot be switched to.
pub const NO_USER: u8 = 67;
/// An upper master rejected the relay's key.
pub const KEY_REJECTED: u8 = 77;
