//! The link to an upper master: its keys, its jobs and the requests that go to it.

mod context;
mod error;
mod identity;
mod jobs;
mod link;
mod pins;
mod requests;
mod shared_session;
mod sign_in;
mod supervisor;
#[cfg(test)]
mod tests;

pub use context::LinkEvent;
pub use error::LinkError;
pub use identity::{Identity, KeyError, read_public};
pub use link::Link;
pub use pins::{Pins, fingerprint};
pub use sign_in::RequestPort;
