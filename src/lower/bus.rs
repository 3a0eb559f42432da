//! Reading a master's event bus.

use std::io;
use std::net::Ipv4Addr;

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpStream, UnixStream};

pub use super::frames::BadFrame;
use super::frames::Frames;
use crate::config::{BusAddress, LowerSettings};

/// The most that one read takes, which bounds the work between two turns of the event loop.
const READ_SIZE: usize = 256 << 10;

/// A connection to the bus. Call [`next`](Self::next) until it gives none, then [`fill`](Self::fill).
pub struct Bus {
    socket: Box<dyn AsyncRead + Unpin + Send>,
    frames: Frames,
}

impl Bus {
    pub async fn connect(lower: &LowerSettings) -> io::Result<Self> {
        let socket: Box<dyn AsyncRead + Unpin + Send> = match &lower.bus {
            BusAddress::Unix(path) => Box::new(UnixStream::connect(path).await?),
            BusAddress::Tcp(address) => Box::new(match TcpStream::connect(address).await {
                // With `ipv6` only 3008 moves its bus to `::1`.
                Err(_) if address.is_ipv6() => {
                    TcpStream::connect((Ipv4Addr::LOCALHOST, address.port())).await?
                }
                connected => connected?,
            }),
        };
        Ok(Self { socket, frames: Frames::default() })
    }

    /// Reads once. The end of the stream is an error. Safe to cancel.
    pub async fn fill(&mut self) -> io::Result<()> {
        if self.socket.read_buf(&mut self.frames.buffer().limit(READ_SIZE)).await? > 0 {
            return Ok(());
        }
        let place = if self.frames.is_between_frames() { "" } else { " in the middle of an event" };
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("the master closed its event bus{place}")))
    }

    /// The body of the next event that has been read.
    #[expect(clippy::should_implement_trait, reason = "an iterator cannot lend from itself")]
    pub fn next(&mut self) -> Option<Result<&[u8], BadFrame>> {
        self.frames.next_body()
    }
}
