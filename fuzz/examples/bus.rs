//! Bus frames: whole ones are read exactly, in both framings, and stray bytes between two cost neither.
#![no_main]

use arbitrary::Arbitrary;
use syndic_relay::lower::frames::{BadFrame, Frames};
use syndic_relay::salt::event::Event;
use syndic_relay::salt::msgpack::{Bin, MapBuilder};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    is_prefixed: bool,
    read_size: u8,
    bodies: [&'a [u8]; 3],
    noise: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let Input { is_prefixed, read_size, bodies, noise } = input;
    let [first, second, third] = bodies.map(|body| frame(body, is_prefixed));
    let read = |parts: &[&[u8]]| read(&parts.concat(), usize::from(read_size) + 1);

    assert_eq!(read(&[&first, &second, &third]), bodies.map(|body| Ok(body.to_vec())));

    let found: Vec<_> = read(&[&first, noise, &second, &third]).into_iter().flatten().collect();
    found.iter().for_each(|body| _ = Event::parse(body));
    // Bytes that look like a frame's start are rightly taken for one.
    let imitates_a_frame = |bytes: &[u8]| bytes.windows(4).any(|word| word == b"head");
    if !imitates_a_frame(&[bodies[0], noise].concat()) {
        assert_eq!(found, bodies);
    }

    read(&[&first[..noise.len() % first.len()], &second, &third]);
});

fn frame(body: &[u8], is_prefixed: bool) -> Vec<u8> {
    let map = MapBuilder::new().put("head", MapBuilder::new()).put("body", Bin(body)).finish();
    let prefix = (map.len() as u32).to_be_bytes();
    if is_prefixed { [&prefix, &map[..]].concat() } else { map }
}

fn read(stream: &[u8], size: usize) -> Vec<Result<Vec<u8>, BadFrame>> {
    let (mut frames, mut found) = (Frames::default(), Vec::new());
    for chunk in stream.chunks(size) {
        frames.buffer().extend_from_slice(chunk);
        while let Some(body) = frames.next_body() {
            found.push(body.map(<[u8]>::to_vec));
            assert!(found.len() <= stream.len(), "the reader makes no progress");
        }
    }
    found
}
