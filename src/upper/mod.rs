//! The link to an upper master: its keys, its jobs and the requests that go to it.

mod access;
mod backoff;
mod error;
mod identity;
mod jobs;
mod link;
mod pins;
mod requests;
mod sign_in;
mod supervisor;
#[cfg(test)]
mod tests;

pub use error::LinkError;
pub use identity::{Identity, KeyError};
pub use link::{Link, LinkEvent};
pub use pins::{Pins, fingerprint};
pub use sign_in::Doorway;

pub use crate::transport::max_request_bytes;
