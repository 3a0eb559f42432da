//! One connection to a master, over any transport.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use super::stream::{Socket, Stream};
use super::zmtp::{self, Frame};
use super::{Endpoint, MAX_MESSAGE, closed, invalid, tcp, tls, within};
use crate::config::Transport;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// With `zmq_filtering` a job comes once under one of these topics, and again for each minion that it matches.
pub const TOPICS: [&[u8]; 2] = [b"syndic", b"broadcast"];

/// An open connection that carries whole messages, after any handshake.
pub enum Connection {
    ZeroMq {
        stream: Stream,
        /// Whether the peer's version has PING.
        answers_pings: bool,
        /// Whether the message under way has a topic that is not ours.
        skipping: bool,
    },
    Tcp(Stream),
    Ws(Box<WebSocketStream<Box<dyn Socket>>>),
}

/// What a connection is for, which decides its port and its handshake.
#[derive(Clone, Copy)]
pub enum Purpose {
    Request,
    Subscribe,
}

/// What can come from a master.
pub enum Incoming {
    Message(Bytes),
    /// Its answer goes out with the next read.
    Ping,
    Pong,
}

impl Connection {
    pub async fn open(to: &Endpoint, role: Purpose) -> io::Result<Self> {
        let socket = to.dial().await?;
        let handshakes = async {
            let socket: Box<dyn Socket> = match &to.tls {
                Some(settings) => Box::new(tls::secure(socket, to, settings).await?),
                None => Box::new(socket),
            };
            let opened = match to.transport {
                Transport::ZeroMq => Self::greet(Stream::new(socket), role).await,
                Transport::Tcp => Ok(Self::Tcp(Stream::new(socket))),
                Transport::Ws => Self::upgrade(socket, to).await,
            };
            let failed = |error| format!("the {} handshake with {to} failed: {error}", to.transport);
            opened.map_err(|error| io::Error::new(error.kind(), failed(error)))
        };
        within(HANDSHAKE_TIMEOUT, &format!("{} handshake with {to}", to.transport), handshakes).await
    }

    async fn greet(mut stream: Stream, role: Purpose) -> io::Result<Self> {
        stream.output.put_slice(&zmtp::GREETING);
        let minor_version = stream.read(zmtp::decode_greeting).await?;
        let socket_type = match role {
            Purpose::Request => "REQ",
            Purpose::Subscribe => "SUB",
        };
        zmtp::ready(socket_type, &mut stream.output);
        match stream.read(zmtp::decode).await? {
            Frame::Ready => Ok(Self::ZeroMq { stream, answers_pings: minor_version > 0, skipping: false }),
            _ => Err(invalid("the peer sent no READY")),
        }
    }

    async fn upgrade(socket: Box<dyn Socket>, to: &Endpoint) -> io::Result<Self> {
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_message_size(Some(MAX_MESSAGE))
            .max_frame_size(Some(MAX_MESSAGE));
        let upgraded = client_async_with_config(format!("ws://{to}/ws"), socket, Some(config)).await;
        Ok(Self::Ws(Box::new(upgraded.map_err(from_ws)?.0)))
    }

    /// Sends one message. After an error, or if the call is cancelled, the connection is of no more use.
    pub async fn send(&mut self, message: Vec<u8>) -> io::Result<()> {
        match self {
            Self::ZeroMq { stream, .. } => {
                zmtp::part_header(0, true, &mut stream.output);
                zmtp::part_header(message.len(), false, &mut stream.output);
                stream.write(&message).await
            }
            Self::Tcp(stream) => {
                stream.output.put_slice(tcp::HEADER);
                stream.write(&message).await
            }
            Self::Ws(socket) => socket.send(Message::binary(message)).await.map_err(from_ws),
        }
    }

    /// Asks for a pong, if the transport has such a thing.
    pub async fn ping(&mut self) -> io::Result<()> {
        match self {
            Self::ZeroMq { stream, answers_pings: true, .. } => zmtp::ping(&mut stream.output),
            Self::Ws(socket) => socket.send(Message::Ping(Bytes::new())).await.map_err(from_ws)?,
            _ => {}
        }
        Ok(())
    }

    /// Waits for whatever comes next. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Incoming> {
        loop {
            match self {
                Self::ZeroMq { stream, skipping, .. } => match stream.read(zmtp::decode).await? {
                    // Before the last part comes the empty one of a reply, or the topic of a job.
                    Frame::Part { body, more: true } => {
                        *skipping = !body.is_empty() && !TOPICS.contains(&&*body)
                    }
                    Frame::Part { body, more: false } if !std::mem::take(skipping) => {
                        return Ok(Incoming::Message(body));
                    }
                    Frame::Ping(context) => {
                        zmtp::pong(&context, &mut stream.output);
                        return Ok(Incoming::Ping);
                    }
                    Frame::Pong => return Ok(Incoming::Pong),
                    _ => {}
                },
                Self::Tcp(stream) => return stream.read(tcp::decode).await.map(Incoming::Message),
                Self::Ws(socket) => match socket.next().await.ok_or_else(closed)?.map_err(from_ws)? {
                    Message::Binary(body) => return Ok(Incoming::Message(body)),
                    Message::Pong(_) => return Ok(Incoming::Pong),
                    Message::Close(_) => return Err(closed()),
                    _ => {}
                },
            }
        }
    }

    /// Waits for a message, and answers pings meanwhile. Safe to cancel.
    pub async fn message(&mut self) -> io::Result<Bytes> {
        loop {
            if let Incoming::Message(message) = self.receive().await? {
                return Ok(message);
            }
        }
    }
}

fn from_ws(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        error => invalid(error),
    }
}
