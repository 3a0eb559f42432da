use std::time::SystemTime;

use super::*;
use crate::salt::msgpack::{Fields, MapBuilder, map_header};

const LIMITS: BatchLimits = BatchLimits {
    returns: 1000,
    events: 1000,
    bytes: usize::MAX,
    lanes: 1,
    not_before: None,
    one_trace_from: None,
    holds_bare_events: false,
};

fn label(kind: ItemKind) -> ItemHeader<'static> {
    ItemHeader {
        kind,
        flags: ItemFlags::REBUILT,
        stamp: SystemTime::UNIX_EPOCH + Duration::from_micros(258),
        jid: "7",
        name: "web",
    }
}

#[test]
fn the_layout_that_spools_hold_does_not_change() {
    let stored = b"\x01\x01\x02\x01\0\0\0\0\0\0\x01\0\x03\x007web\x80";
    assert_eq!(label(ItemKind::Record).item(b"\x80").bytes(), &stored[..]);
    let item = Item::from_bytes(stored[..].into()).unwrap();
    assert_eq!(
        (item.kind(), item.jid(), item.name(), item.map()),
        (ItemKind::Record, "7", "web", &b"\x80"[..])
    );
    assert_eq!(item.header().stamp, label(ItemKind::Record).stamp);
}

#[test]
fn a_damaged_item_is_refused() {
    let whole = label(ItemKind::Return).item(b"\x81\xa1k\x01").bytes().clone();
    assert!((0..whole.len()).all(|end| Item::from_bytes(whole.slice(..end)).is_none()));
    assert!(Item::from_bytes([&[6], &whole[1..]].concat().into()).is_none());
}

#[test]
fn an_emptied_queue_gives_its_memory_back() {
    let mut queue = Queue::new(usize::MAX / 2, 0, 1);
    for _ in 0..20_000 {
        queue.push(label(ItemKind::Return).item(b"\x80"), Track::MAIN, Instant::now());
    }
    while !queue.is_empty() {
        let batch = queue.take(LIMITS, |_| 1);
        queue.finish(&batch);
    }
    assert!(queue.lanes.iter().all(|lane| lane.waiting.capacity() <= 1024));
}

#[test]
fn a_list_that_overtakes_a_held_record_does_not_let_the_returns_past_it() {
    let mut queue = Queue::new(usize::MAX / 2, 0, 9);
    let gate = |kind| ItemHeader { flags: ItemFlags::GATE, ..label(kind) }.item(b"\x80");
    let ret = |name| ItemHeader { name, ..label(ItemKind::Return) }.item(b"\x80");
    for item in [gate(ItemKind::Record), gate(ItemKind::List), ret("web")] {
        queue.push(item, Track::MAIN, Instant::now());
    }
    let limits = |returns| BatchLimits { returns, lanes: 9, ..LIMITS };
    let list = queue.take(limits(0), |_| 1);
    queue.finish(&list);
    queue.push(ret("db"), Track::MAIN, Instant::now());

    let record = queue.take(limits(9), |_| 1);
    assert_eq!(Vec::from_iter(record.iter().map(|entry| entry.item.kind())), [ItemKind::Record]);
    assert!(queue.take(limits(9), |_| 1).is_empty());
    queue.finish(&record);
    assert_eq!(queue.take(limits(9), |_| 1).len(), 2);
}

#[test]
fn traces_go_apart_until_they_have_waited_and_then_under_a_parent_that_is_not_sampled() {
    let parent = |trace: u8, span: u8| format!("00-{trace:032x}-{span:016x}-01");
    let (mut queue, now) = (Queue::new(usize::MAX / 2, 0, 1), Instant::now());
    let untraced = "00-not a trace".to_string();
    for text in [parent(1, 1), parent(1, 2), untraced, parent(2, 3), parent(3, 4), parent(4, 5)] {
        let data = MapBuilder::new().put("traceparent", &text).put("after", 1).finish();
        let item = label(ItemKind::Event).splice(&Fields::scan(&data).unwrap(), |_| true, MapBuilder::new());
        assert_eq!(Fields::scan(item.map()).unwrap().iter().count(), 2);
        queue.push(item, Track::MAIN, now);
    }
    let mut next = |one_trace_from| {
        let limits = BatchLimits { one_trace_from: Some(one_trace_from), ..LIMITS };
        let batch = queue.take(limits, |_| 1);
        let request = request(&batch.iter().map(|queued| &queued.item).collect::<Vec<_>>(), "relay");
        queue.finish(&batch);
        let mut load = Vec::new();
        map_header(request.fields as usize, &mut load);
        load.extend(request.body.parts().concat());
        (batch.len(), Fields::scan(&load).unwrap().text("traceparent").map(String::from))
    };
    assert_eq!(
        [next(now), next(now), next(now)],
        [(2, Some(parent(1, 1))), (1, None), (1, Some(parent(2, 3)))]
    );
    let unsampled = "00-0000000000000000ffffffffffffffff-0000000000000004-00";
    assert_eq!(next(now + BACKLOG_AGE), (2, Some(unsampled.into())));
}

#[test]
fn a_record_between_two_traces_does_not_join_them() {
    let (mut queue, now) = (Queue::new(usize::MAX / 2, 0, 1), Instant::now());
    let parent = |trace: u8| format!("00-{trace:032x}-{trace:016x}-01");
    for (kind, trace) in [(ItemKind::Return, Some(1)), (ItemKind::Record, None), (ItemKind::Return, Some(2))]
    {
        let data = MapBuilder::new().put_some("traceparent", trace.map(parent).as_deref()).finish();
        let item = label(kind).splice(&Fields::scan(&data).unwrap(), |_| true, MapBuilder::new());
        queue.push(item, Track::MAIN, now);
    }
    let batch = queue.take(BatchLimits { one_trace_from: Some(now), ..LIMITS }, |_| 1);
    let kinds: Vec<_> = batch.iter().map(|queued| queued.item.kind()).collect();
    assert_eq!(kinds, [ItemKind::Return, ItemKind::Record]);
}
