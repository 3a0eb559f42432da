//! The serving side of ZeroMQ's wire protocol, with a thread for each connection.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::{BufMut, BytesMut};
use syndic_relay::transport::zmtp::{self, GREETING};

use crate::Result;

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

pub struct Reader {
    socket: BufReader<TcpStream>,
    /// It never shrinks, so that no message pays for fresh memory.
    buffer: Vec<u8>,
    pub writer: Writer,
}

#[derive(Clone)]
pub struct Writer(Arc<Mutex<TcpStream>>);

/// Answers each request with what `answer` makes of it. Each connection gets a copy of `answer`.
pub fn serve(
    listener: TcpListener,
    answer: impl FnMut(&mut [u8]) -> Result<Vec<u8>> + Clone + Send + 'static,
) {
    thread::spawn(move || {
        while let Ok(mut peer) = Reader::accept(&listener, "ROUTER") {
            let mut answer = answer.clone();
            thread::spawn(move || -> io::Result<()> {
                loop {
                    let reply = answer(peer.next()?).expect("a request that a master would take");
                    peer.writer.send(&[b"", &reply])?;
                }
            });
        }
    });
}

impl Reader {
    pub fn accept(listener: &TcpListener, socket_type: &str) -> io::Result<Self> {
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        let mut hello = BytesMut::from(&GREETING[..]);
        zmtp::ready(socket_type, &mut hello);
        socket.write_all(&hello)?;
        socket.read_exact(&mut [0; GREETING.len()])?;
        let writer = Writer(Arc::new(Mutex::new(socket.try_clone()?)));
        Ok(Self { socket: BufReader::new(socket), buffer: Vec::new(), writer })
    }

    /// The last part of the next message. Pings are answered meanwhile.
    pub fn next(&mut self) -> io::Result<&mut [u8]> {
        loop {
            let (mut flags, mut length) = ([0], [0; 8]);
            self.socket.read_exact(&mut flags)?;
            self.socket.read_exact(&mut length[if flags[0] & LONG == 0 { 7 } else { 0 }..])?;
            let length = u64::from_be_bytes(length) as usize;
            self.buffer.resize(self.buffer.len().max(length), 0);
            self.socket.read_exact(&mut self.buffer[..length])?;
            match flags[0] & (MORE | COMMAND) {
                0 => return Ok(&mut self.buffer[..length]),
                COMMAND if self.buffer.starts_with(b"\x04PING") => {
                    self.writer.write(|out| zmtp::pong(b"", out))?;
                }
                _ => {}
            }
        }
    }
}

impl Writer {
    pub fn send(&self, parts: &[&[u8]]) -> io::Result<()> {
        self.write(|out| {
            for (index, part) in parts.iter().enumerate() {
                zmtp::part_header(part.len(), index + 1 < parts.len(), out);
                out.put_slice(part);
            }
        })
    }

    fn write(&self, frames: impl FnOnce(&mut BytesMut)) -> io::Result<()> {
        let mut out = BytesMut::new();
        frames(&mut out);
        self.0.lock().unwrap().write_all(&out)
    }
}
