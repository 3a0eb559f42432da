//! The stream of jobs from a master's publish port.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::connection::{Connection, HANDSHAKE_TIMEOUT, Incoming, Purpose, TOPICS};
use super::{Endpoint, SILENCE, timed_out, within, zmtp};
use crate::salt::msgpack::Value;

/// A fifth of [`SILENCE`], and just over the 10 s at which some releases ping, so that those need no ping from us.
const PING_INTERVAL: Duration = Duration::from_millis(10_400);

/// The time given to a publisher that cannot confirm a subscription. With TLS, 3008 looks for new clients every
/// 0.1 s.
const SETTLE: Duration = Duration::from_millis(500);

/// A connection to a master's publish port that is known to be receiving jobs.
pub struct Subscription {
    connection: Connection,
    /// What came while the subscription was being confirmed.
    early: Option<Incoming>,
    /// Silence means nothing until the publisher has shown that it answers pings.
    has_ponged: bool,
}

impl Subscription {
    /// Returns once the publisher has the subscription. `introduction` is sent on `tcp` only, and `filtering` asks
    /// ZeroMQ for our topics only.
    pub async fn open(to: &Endpoint, filtering: bool, introduction: Option<Vec<u8>>) -> io::Result<Self> {
        let mut connection = Connection::open(to, Purpose::Subscribe).await?;
        match (&mut connection, introduction) {
            (Connection::ZeroMq { stream, .. }, _) => {
                let topics = if filtering { &TOPICS[..] } else { &[&[][..]] };
                topics.iter().for_each(|topic| zmtp::subscribe(topic, &mut stream.output));
            }
            (Connection::Tcp(_), Some(introduction)) => connection.send(introduction).await?,
            _ => {}
        }
        connection.ping().await?;
        let early = match connection {
            // The publisher reads in order, so its pong follows the subscription.
            Connection::ZeroMq { answers_pings: true, .. } => {
                Some(within(HANDSHAKE_TIMEOUT, "answer to the subscription", answer(&mut connection)).await?)
            }
            // The publisher lists a client as it answers the upgrade.
            Connection::Ws(_) => None,
            _ => timeout(SETTLE, connection.receive()).await.ok().transpose()?,
        };
        Ok(Self { connection, early, has_ponged: false })
    }

    /// The envelope of the next publication. An error of the kind `TimedOut` means that the link fell silent.
    pub async fn next(&mut self) -> io::Result<Bytes> {
        // Counted in pings, not by the clock, so that a pause of this process is not blamed on the master.
        let mut quiet = Duration::ZERO;
        loop {
            let incoming = match self.early.take() {
                Some(incoming) => Ok(Ok(incoming)),
                None => timeout(PING_INTERVAL, self.connection.receive()).await,
            };
            match incoming.ok().transpose()? {
                Some(Incoming::Message(message)) => return Ok(unwrapped(message)),
                Some(Incoming::Ping) => quiet = Duration::ZERO,
                Some(Incoming::Pong) => (self.has_ponged, quiet) = (true, Duration::ZERO),
                None if self.has_ponged => {
                    quiet += PING_INTERVAL;
                    if quiet >= SILENCE {
                        return Err(timed_out("sign of life", SILENCE));
                    }
                    self.connection.ping().await?;
                }
                None => {}
            }
        }
    }
}

/// A ping does not show that the publisher has read anything.
async fn answer(connection: &mut Connection) -> io::Result<Incoming> {
    loop {
        match connection.receive().await? {
            Incoming::Ping => {}
            incoming => return Ok(incoming),
        }
    }
}

/// From 3007 on, `tcp` and `ws` pack the envelope a second time.
fn unwrapped(message: Bytes) -> Bytes {
    match Value::parse(&message).ok().and_then(Value::as_bytes) {
        Some(inner) => message.slice_ref(inner),
        None => message,
    }
}

#[cfg(test)]
mod tests;
