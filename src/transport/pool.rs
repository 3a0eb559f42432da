//! Requests to one port. Each request in flight has a connection to itself, since `ws` cannot tell replies apart.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{Connection, Purpose};
use super::{Endpoint, within};

/// A connection that has been spare for this long is closed at the next request, since its keepalives cost traffic.
const SPARE_FOR: Duration = Duration::from_secs(30);

/// The connections to one request port. They are opened when needed and kept for the next request.
pub struct Pool {
    endpoint: Endpoint,
    idle: RefCell<Vec<IdleConnection>>,
    /// A fixed source port allows one connection at a time.
    slots: Semaphore,
}

/// A connection that is ready for one request.
pub struct Lease<'a> {
    pool: &'a Pool,
    connection: Connection,
    _slot: SemaphorePermit<'a>,
}

/// Why a request got no reply, which decides whether sending it again can repeat it.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request was not written in full, so the master cannot have acted on it.
    #[error(transparent)]
    NotSent(io::Error),
    #[error(transparent)]
    Unanswered(io::Error),
}

impl From<Failure> for io::Error {
    fn from((Failure::NotSent(error) | Failure::Unanswered(error)): Failure) -> Self {
        error
    }
}

impl Pool {
    pub fn new(endpoint: Endpoint) -> Self {
        let slots = Semaphore::new(if endpoint.source_port.is_some() { 1 } else { Semaphore::MAX_PERMITS });
        Self { endpoint, idle: RefCell::default(), slots }
    }

    /// An idle connection that is still open, or a new one.
    pub async fn lease(&self) -> io::Result<Lease<'_>> {
        let _slot = self.slots.acquire().await.map_err(io::Error::other)?;
        let connection = loop {
            let Some(parked) = self.idle.borrow_mut().pop() else {
                break Connection::open(&self.endpoint, Purpose::Request).await?;
            };
            if let Some(connection) = parked.take().await {
                break connection;
            }
        };
        self.idle.borrow_mut().retain(|spare| spare.since.elapsed() < SPARE_FOR);
        Ok(Lease { pool: self, connection, _slot })
    }

    /// Closes the idle connections, so that the next request looks the name up again.
    pub fn clear(&self) {
        self.idle.borrow_mut().clear();
    }
}

impl Lease<'_> {
    /// Sends `request` and waits for the reply, each for at most `limit`.
    pub async fn exchange(mut self, request: Vec<u8>, limit: Duration) -> Result<Bytes, Failure> {
        within(limit, "room to send", self.connection.send(request)).await.map_err(Failure::NotSent)?;
        let reply = within(limit, "reply", self.connection.message()).await.map_err(Failure::Unanswered)?;
        self.pool.idle.borrow_mut().push(IdleConnection::new(self.connection));
        Ok(reply)
    }
}

/// An idle connection, in a task that answers the master's pings and notices when it closes.
struct IdleConnection {
    since: Instant,
    recall: oneshot::Sender<()>,
    task: JoinHandle<Option<Connection>>,
}

impl IdleConnection {
    fn new(mut connection: Connection) -> Self {
        let (recall, recalled) = oneshot::channel();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection.message() => None,
                _ = recalled => Some(connection),
            }
        });
        Self { since: Instant::now(), recall, task }
    }

    async fn take(self) -> Option<Connection> {
        drop(self.recall);
        self.task.await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::{Settings, Transport};
    use crate::transport::tcp;

    #[tokio::test]
    async fn a_connection_that_a_burst_left_over_is_closed_and_the_last_one_is_kept() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = Settings::for_tests("/nonexistent");
        let pool = Pool::new(Endpoint {
            host: "127.0.0.1".into(),
            port: listener.local_addr().unwrap().port(),
            transport: Transport::Tcp,
            ..Endpoint::upper(&settings.link, &settings.uppers[0])
        });
        let mut ends = Vec::new();
        for lease in [pool.lease().await.unwrap(), pool.lease().await.unwrap()] {
            let (mut end, _) = listener.accept().await.unwrap();
            end.write_all(&[tcp::HEADER, b"\xc3"].concat()).await.unwrap();
            lease.exchange(b"\xc0".into(), Duration::from_secs(60)).await.unwrap();
            ends.push(end);
        }
        tokio::time::pause();
        tokio::time::advance(SPARE_FOR).await;
        tokio::time::resume();
        ends[1].read_exact(&mut vec![0; tcp::HEADER.len() + 1]).await.unwrap();

        let _kept = pool.lease().await.unwrap();
        let limit = Duration::from_secs(60);
        within(limit, "close", ends[0].read_to_end(&mut Vec::new())).await.unwrap();
        assert_eq!(ends[1].try_read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
