//! The framing of Salt's `tcp` transport: a bare stream of `{head, body}` maps.

use std::io;

use bytes::{Bytes, BytesMut};

use super::{MAX_MESSAGE, invalid, too_large};
use crate::salt::msgpack::{Malformed, Value, value_len};

/// `{head: {mid: 1}, body:`. A connection carries one request at a time, so the id need not change.
pub const HEADER: &[u8] = b"\x82\xa4head\x81\xa3mid\x01\xa4body";

/// Takes one message from `input`, if all of it is there, and gives its packed body.
pub fn decode(input: &mut BytesMut) -> io::Result<Option<Bytes>> {
    let foreign = || invalid("the peer does not speak Salt's tcp transport");
    if input.first().is_some_and(|marker| marker & 0xf0 != 0x80) {
        return Err(foreign());
    }
    let message = match value_len(input) {
        Ok(length) => input.split_to(length).freeze(),
        Err(Malformed::Truncated) if input.len() > MAX_MESSAGE => return Err(too_large()),
        Err(Malformed::Truncated) => return Ok(None),
        Err(error) => return Err(invalid(error)),
    };
    let body = Value::parse(&message).ok().and_then(|message| message.get("body")).ok_or_else(foreign)?;
    Ok(Some(message.slice_ref(body.raw())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_comes_out_once_its_message_is_whole() {
        let mut input = BytesMut::from(&[HEADER, b"\xa2ok", HEADER, b"\xa2o"].concat()[..]);
        assert_eq!(decode(&mut input).unwrap().unwrap(), b"\xa2ok"[..]);
        assert_eq!(decode(&mut input).unwrap(), None);
    }

    #[test]
    fn another_protocol_is_refused() {
        for bad in [&b"\xff\0\0"[..], b"HTTP/1.1 400", b"\x80", b"\x81\xc1"] {
            assert!(decode(&mut bad.into()).is_err(), "{bad:?}");
        }
    }
}
