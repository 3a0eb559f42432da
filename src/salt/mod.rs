//! Salt's formats and cryptography. Nothing here has a socket or a clock.

pub mod event;
pub mod ids;
pub mod msgpack;
pub mod publish;
pub mod request;
pub mod time;
