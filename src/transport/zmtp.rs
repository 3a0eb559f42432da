//! ZeroMQ's wire protocol, ZMTP 3.1, as far as a client with the NULL mechanism needs it.
//!
//! After a 64-byte greeting each way, all is frames: a flags byte, a length of one or eight bytes, and a body. The
//! body of a command starts with its name, which has a length byte of its own.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{MAX_MESSAGE, invalid, too_large};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

pub const GREETING: [u8; 64] = {
    let mut greeting = [0; 64];
    let start = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL";
    greeting.split_at_mut(start.len()).0.copy_from_slice(start);
    greeting
};

/// The unit of a ZeroMQ stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// A part of a message. `more` says that another follows.
    Part {
        body: Bytes,
        more: bool,
    },
    Ready,
    /// The answer must hold this context.
    Ping(Bytes),
    Pong,
    /// A command that a client has no use for.
    Other,
}

/// Takes the peer's greeting from `input`, and gives the minor version of its protocol.
pub fn decode_greeting(input: &mut BytesMut) -> io::Result<Option<u8>> {
    let is_wrong = |at: usize, is_right: fn(u8) -> bool| input.get(at).is_some_and(|&byte| !is_right(byte));
    if is_wrong(0, |byte| byte == 0xff)
        || is_wrong(9, |byte| byte & 1 == 1)
        || is_wrong(10, |major| major >= 3)
    {
        return Err(invalid("the peer does not speak ZMTP 3"));
    }
    let Some(greeting) = input.get(..GREETING.len()) else { return Ok(None) };
    if greeting[12..32] != GREETING[12..32] {
        return Err(invalid("the peer wants a ZeroMQ security mechanism other than NULL"));
    }
    Ok(Some(input.split_to(GREETING.len())[11]))
}

/// Takes one frame from `input`, if all of it is there. One over [`MAX_MESSAGE`] is refused by its header.
pub fn decode(input: &mut BytesMut) -> io::Result<Option<Frame>> {
    let Some(&flags) = input.first() else { return Ok(None) };
    if flags & !(MORE | LONG | COMMAND) != 0 {
        return Err(invalid("a ZMTP frame has reserved flags"));
    }
    let header = if flags & LONG == 0 { 2 } else { 9 };
    let Some(mut length) = input.get(1..header) else { return Ok(None) };
    let length = usize::try_from(length.get_uint(header - 1)).ok().filter(|&length| length <= MAX_MESSAGE);
    let length = length.ok_or_else(too_large)?;
    if input.len() < header + length {
        return Ok(None);
    }
    input.advance(header);
    let body = input.split_to(length).freeze();
    if flags & COMMAND == 0 {
        return Ok(Some(Frame::Part { body, more: flags & MORE != 0 }));
    }
    let named = body.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()));
    Ok(Some(match named.ok_or_else(|| invalid("a ZMTP command has no name"))? {
        (b"READY", _) => Frame::Ready,
        (b"PING", [_, _, context @ ..]) => Frame::Ping(body.slice_ref(&context[..context.len().min(16)])),
        (b"PONG", _) => Frame::Pong,
        (b"ERROR", _) => return Err(invalid("the peer refused the ZeroMQ handshake")),
        _ => Frame::Other,
    }))
}

/// Writes the header of a message part of `length` bytes.
pub fn part_header(length: usize, more: bool, out: &mut BytesMut) {
    header(if more { MORE } else { 0 }, length, out);
}

/// Sends no identity: a master would let another connection with the same one take our replies.
pub fn ready(socket_type: &str, out: &mut BytesMut) {
    let length = (socket_type.len() as u32).to_be_bytes();
    command(&[b"\x05READY\x0bSocket-Type", &length, socket_type.as_bytes()], out);
}

/// Subscribes in the form of ZMTP 3.0, which every libzmq takes.
pub fn subscribe(topic: &[u8], out: &mut BytesMut) {
    part_header(1 + topic.len(), false, out);
    out.put_u8(1);
    out.put_slice(topic);
}

/// A PING that sets the peer no deadline.
pub fn ping(out: &mut BytesMut) {
    command(&[b"\x04PING\0\0"], out);
}

pub fn pong(context: &[u8], out: &mut BytesMut) {
    command(&[b"\x04PONG", context], out);
}

fn command(parts: &[&[u8]], out: &mut BytesMut) {
    let body = parts.concat();
    header(COMMAND, body.len(), out);
    out.put_slice(&body);
}

fn header(flags: u8, length: usize, out: &mut BytesMut) {
    match u8::try_from(length) {
        Ok(length) => out.put_slice(&[flags, length]),
        Err(_) => {
            out.put_u8(flags | LONG);
            out.put_u64(length as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_when_fed_a_byte_at_a_time() {
        let mut wire = BytesMut::new();
        ready("SUB", &mut wire);
        wire.put_slice(b"\x04\x09\x04PING\0\x64hi");
        pong(b"", &mut wire);
        let mut expected = vec![Frame::Ready, Frame::Ping("hi".into()), Frame::Pong];
        for (length, more) in [(0, true), (255, true), (256, false)] {
            part_header(length, more, &mut wire);
            wire.put_bytes(7, length);
            expected.push(Frame::Part { body: vec![7; length].into(), more });
        }
        let mut input = BytesMut::new();
        let frames = wire.iter().filter_map(|&byte| {
            input.put_u8(byte);
            decode(&mut input).unwrap()
        });
        assert_eq!(frames.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_bad_frame_is_refused_without_waiting_for_more() {
        let mut oversized = BytesMut::new();
        part_header(MAX_MESSAGE + 1, false, &mut oversized);
        for bad in
            [&oversized[..], b"\x02\xff\xff\xff\xff\xff\xff\xff\xff", b"\x08", b"\x04\x00", b"\x04\x01\x09"]
        {
            assert!(decode(&mut bad.into()).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn another_protocol_is_refused_by_its_first_byte() {
        assert!(decode_greeting(&mut "H".into()).is_err());
        assert_eq!(decode_greeting(&mut GREETING[..63].into()).unwrap(), None);
        assert_eq!(decode_greeting(&mut GREETING[..].into()).unwrap(), Some(1));
    }
}
