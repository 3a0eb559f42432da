//! Reading a master's event bus, and firing events on it.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use bytes::BufMut;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::net::{TcpStream, UnixStream};

pub use super::frames::BadFrame;
use super::frames::Frames;
use crate::config::{BusAddress, LowerSettings};
use crate::salt::msgpack::{Bin, MapBuilder};

/// The most that one read takes.
const READ_SIZE: usize = 256 << 10;

/// A connection to the bus. Call [`next`](Self::next) until it gives none, then [`fill`](Self::fill).
pub struct Bus {
    socket: OwnedFd,
    /// The runtime's copy of the socket, which it can read as it does a pipe.
    watched: Option<Receiver>,
    frames: Frames,
}

impl Bus {
    pub async fn connect(lower: &LowerSettings) -> io::Result<Self> {
        Ok(Self { socket: dial(&lower.bus).await?, watched: None, frames: Frames::default() })
    }

    /// The error as a command shows it.
    pub fn unreadable(master: &LowerSettings, error: io::Error) -> io::Error {
        let cure = "is salt-master running, and are you its user or root?";
        io::Error::other(format!("cannot read the event bus at {}: {error}; {cure}", master.bus))
    }

    /// Reads once, and gives the count of bytes. The end of the stream is an error. Safe to cancel.
    pub async fn fill(&mut self) -> io::Result<usize> {
        let watched = match &mut self.watched {
            Some(watched) => watched,
            none => none.insert(Receiver::from_owned_fd_unchecked(self.socket.try_clone()?)?),
        };
        // `read_buf` would take a short read for the last, though a busy master has written more by now.
        loop {
            watched.readable().await?;
            match watched.try_read_buf(&mut self.frames.buffer().limit(READ_SIZE)) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
        let place = if self.frames.is_between_frames() { "" } else { " in the middle of an event" };
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("the master closed its event bus{place}")))
    }

    /// Until the next [`fill`](Self::fill), events gather in the kernel without waking the process.
    pub fn stop_watching(&mut self) {
        self.watched = None;
    }

    /// The body of the next event that has been read.
    #[expect(clippy::should_implement_trait, reason = "an iterator cannot lend from itself")]
    pub fn next(&mut self) -> Option<Result<&[u8], BadFrame>> {
        self.frames.next_body()
    }
}

/// A connection to the end of the bus at which events are fired.
pub struct BusInlet(Sender);

impl BusInlet {
    pub async fn connect(address: &BusAddress) -> io::Result<Self> {
        Sender::from_owned_fd_unchecked(dial(address).await?).map(Self)
    }

    /// Frames the body as 3007.17 and 3008.7 do, with its length first.
    pub async fn fire(&mut self, body: &[u8]) -> io::Result<()> {
        let frame = MapBuilder::new().put("head", MapBuilder::new()).put("body", Bin(body)).finish();
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await
    }
}

async fn dial(address: &BusAddress) -> io::Result<OwnedFd> {
    let address = match address {
        BusAddress::Unix(path) => return Ok(UnixStream::connect(path).await?.into_std()?.into()),
        BusAddress::Tcp(address) => address,
    };
    let stream = match TcpStream::connect(address).await {
        // With `ipv6` only 3008 moves its bus to `::1`.
        Err(_) if address.is_ipv6() => TcpStream::connect((Ipv4Addr::LOCALHOST, address.port())).await?,
        connected => connected?,
    };
    Ok(stream.into_std()?.into())
}
