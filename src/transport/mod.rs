//! Salt's three transports behind one interface: a [`Pool`] for requests and a [`Subscription`] for jobs.
//!
//! Messages are packed msgpack. Nothing here knows what they mean.

mod connection;
mod dial;
mod pool;
mod stream;
mod subscription;
pub mod tcp;
mod tls;
pub mod zmtp;

use std::io;
use std::time::Duration;

pub use dial::Endpoint;
pub use pool::{Failure, Lease, Pool};
pub use subscription::Subscription;

use crate::config::Transport;

/// The largest message that is taken from a master. A larger one ends the connection.
pub const MAX_MESSAGE: usize = 64 << 20;

/// A peer that says nothing for this long is gone. It is over 40 s, so that a master can be frozen for that long,
/// and under the 60 s within which a dead link must be noticed.
const SILENCE: Duration = Duration::from_secs(52);

/// The most that the body of a request may hold, with room left for its envelope.
pub fn max_request_bytes(transport: Transport) -> usize {
    let limit = match transport {
        // The limit of the masters' WebSocket library.
        Transport::Ws => 4 << 20,
        // 3008 takes no larger msgpack value.
        Transport::ZeroMq | Transport::Tcp => 50 << 20,
    };
    limit - (8 << 10)
}

fn invalid(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the master closed the connection")
}

fn too_large() -> io::Error {
    invalid(format_args!("the master sent a message of over {} MiB", MAX_MESSAGE >> 20))
}

fn timed_out(what: &str, limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no {what} within {} s", limit.as_secs()))
}

/// Runs `step` under a deadline. `what` names the thing awaited.
async fn within<T>(limit: Duration, what: &str, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, step).await.unwrap_or_else(|_| Err(timed_out(what, limit)))
}
