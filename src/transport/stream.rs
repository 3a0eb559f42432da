//! A byte stream with the buffers that framing needs.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const READ_SIZE: usize = 16 << 10;

/// A socket, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// A socket, plain or under TLS, with what has been read from it and what waits to be written.
pub struct Stream {
    socket: Box<dyn Socket>,
    input: BytesMut,
    /// Small things to write before the next read or message. They survive a cancelled call.
    pub output: BytesMut,
}

impl Stream {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Writes `output`, then `payload` from where it lies.
    pub async fn write(&mut self, payload: &[u8]) -> io::Result<()> {
        self.socket.write_all_buf(&mut (&mut self.output).chain(payload)).await?;
        self.socket.flush().await
    }

    /// Reads until `decode` takes something from the input. Safe to cancel.
    pub async fn read<T>(
        &mut self,
        decode: impl Fn(&mut BytesMut) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        loop {
            if !self.output.is_empty() {
                self.write(&[]).await?;
            }
            let buffered = self.input.len();
            if let Some(decoded) = decode(&mut self.input)? {
                if buffered - self.input.len() > 4 * READ_SIZE {
                    // The message shares this large buffer. Moving to a new one lets it be freed with the message.
                    self.input = BytesMut::from(&self.input[..]);
                }
                return Ok(decoded);
            }
            if self.input.capacity() - buffered < READ_SIZE / 4 {
                self.input.reserve(READ_SIZE);
            }
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(super::closed());
            }
        }
    }
}
