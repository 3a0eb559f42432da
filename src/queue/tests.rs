use std::time::SystemTime;

use super::*;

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
        let batch = queue.take(
            BatchLimits {
                returns: 1000,
                events: 1000,
                bytes: usize::MAX,
                lanes: 1,
                not_before: None,
                holds_bare_events: false,
            },
            |_| 1,
        );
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
    let limits = |returns| BatchLimits {
        returns,
        events: 9,
        bytes: usize::MAX,
        lanes: 9,
        not_before: None,
        holds_bare_events: false,
    };
    let list = queue.take(limits(0), |_| 1);
    queue.finish(&list);
    queue.push(ret("db"), Track::MAIN, Instant::now());

    let record = queue.take(limits(9), |_| 1);
    assert_eq!(Vec::from_iter(record.iter().map(|entry| entry.item.kind())), [ItemKind::Record]);
    assert!(queue.take(limits(9), |_| 1).is_empty());
    queue.finish(&record);
    assert_eq!(queue.take(limits(9), |_| 1).len(), 2);
}
