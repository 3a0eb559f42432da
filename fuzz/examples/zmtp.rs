//! ZMTP and the `tcp` transport's framing: how the bytes are cut into reads changes nothing.
#![no_main]

use std::io;

use bytes::{Bytes, BytesMut};
use syndic_relay::transport::{tcp, zmtp};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, bytes)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    assert_eq!(decode(zmtp::decode, bytes, size), decode(zmtp::decode, bytes, usize::MAX));
    assert_eq!(decode(tcp::decode, bytes, size), decode(tcp::decode, bytes, usize::MAX));
    assert_eq!(decode(zmtp::decode_greeting, bytes, size), decode(zmtp::decode_greeting, bytes, usize::MAX));

    let more = size % 2 == 0;
    let mut written = BytesMut::new();
    zmtp::part_header(bytes.len(), more, &mut written);
    written.extend_from_slice(bytes);
    zmtp::ping(&mut written);
    let frames =
        vec![zmtp::Frame::Part { body: bytes.to_vec().into(), more }, zmtp::Frame::Ping(Bytes::new())];
    assert_eq!(decode(zmtp::decode, &written, size), (frames, false));
});

/// What `next` finds when `bytes` come `size` at a time, and whether it ends in an error.
fn decode<T>(next: fn(&mut BytesMut) -> io::Result<Option<T>>, bytes: &[u8], size: usize) -> (Vec<T>, bool) {
    let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(size) {
        buffer.extend_from_slice(chunk);
        while let Some(result) = next(&mut buffer).transpose() {
            let Ok(item) = result else { return (found, true) };
            found.push(item);
        }
    }
    (found, false)
}
