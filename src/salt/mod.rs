//! Salt's formats and cryptography. Nothing here has a socket or a clock.

pub mod body;
pub mod crypto;
mod envelope;
pub mod event;
pub mod ids;
pub mod inquiry;
pub mod msgpack;
pub mod publication;
pub mod publish;
pub mod request;
pub mod signin;
pub mod target;
#[cfg(test)]
pub(crate) mod testing;
pub mod time;
pub mod trace;
