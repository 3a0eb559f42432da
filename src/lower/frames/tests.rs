use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::salt::msgpack::testing::seeded;
use crate::salt::msgpack::{Bin, MapBuilder};

type Read = Result<Vec<u8>, BadFrame>;

fn frame(body: &[u8], is_prefixed: bool) -> Vec<u8> {
    let map = MapBuilder::new().put("head", MapBuilder::new()).put("body", Bin(body)).finish();
    let prefix = (map.len() as u32).to_be_bytes();
    [if is_prefixed { &prefix[..] } else { &[] }, &map].concat()
}

fn feed(frames: &mut Frames, stream: &[u8], read_size: usize) -> Vec<Read> {
    let mut read = Vec::new();
    for chunk in stream.chunks(read_size) {
        frames.buffer().extend_from_slice(chunk);
        read.extend(std::iter::from_fn(|| Some(frames.next_body()?.map(<[u8]>::to_vec))));
    }
    read
}

/// Checks that `damage`, between good frames, is reported once and costs no other event.
fn costs_only_itself(damage: impl Fn(bool) -> Vec<u8>) {
    for is_prefixed in [false, true] {
        let good = frame(&[1; 60], is_prefixed);
        let stream = [good.clone(), damage(is_prefixed), good.repeat(2)].concat();
        let good = Ok(vec![1; 60]);
        let read = feed(&mut Frames::default(), &stream, stream.len());
        assert_eq!(
            read,
            [good.clone(), Err(BadFrame::Broken), good.clone(), good],
            "prefixed: {is_prefixed}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn bodies_come_out_whole_however_the_stream_is_cut(
        bodies in vec(vec(any::<u8>(), 0..400), 0..8), is_prefixed: bool, read_size in 1..600usize,
    ) {
        let stream: Vec<u8> = bodies.iter().flat_map(|body| frame(body, is_prefixed)).collect();
        let expected: Vec<Read> = bodies.into_iter().map(Ok).collect();
        prop_assert_eq!(feed(&mut Frames::default(), &stream, read_size), expected);
    }

    #[test]
    fn junk_between_frames_costs_only_itself(junk in vec(any::<u8>(), 1..40)) {
        costs_only_itself(|_| junk.clone());
    }
}

#[test]
fn a_frame_that_is_cut_short_costs_only_itself() {
    for kept in 0..40 {
        costs_only_itself(|is_prefixed| {
            let whole = frame(&[2; 40], is_prefixed);
            whole[..whole.len() - 40 + kept].to_vec()
        });
    }
}

#[test]
fn a_frame_whose_body_is_not_bytes_costs_only_itself() {
    costs_only_itself(|_| [MARK, b"\x80"].concat());
}

#[test]
fn a_frame_inside_a_body_is_not_an_event() {
    let body = frame(b"forged", false);
    let read = feed(&mut Frames::default(), &frame(&body, false).repeat(2), 7);
    assert_eq!(read, [Ok(body.clone()), Ok(body)]);
}

#[test]
fn an_oversized_event_is_skipped_without_being_held_or_searched() {
    let body = [frame(b"forged", false), vec![0; MAX_BODY]].concat();
    let stream = [frame(&body, true), frame(b"next", true)].concat();
    let mut frames = Frames::default();
    let read = feed(&mut frames, &stream, 60_000);
    assert!(read == [Err(BadFrame::Oversized(body.len())), Ok(b"next".to_vec())]);
    assert_eq!(frames.buffer.capacity(), CAPACITY);
}

#[test]
fn the_buffer_shrinks_after_a_large_event() {
    let mut frames = Frames::default();
    let stream = [frame(&vec![3; 5 << 20], false), MARK.to_vec()].concat();
    assert!(feed(&mut frames, &stream, 60_000) == [Ok(vec![3; 5 << 20])]);
    assert_eq!(frames.buffer().capacity(), CAPACITY);
}
