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
            BatchLimits { returns: 1000, events: 1000, bytes: usize::MAX, lanes: 1, not_before: None },
            |_| 1,
        );
        queue.finish(&batch);
    }
    assert!(queue.lanes.iter().all(|lane| lane.waiting.capacity() <= 1024));
}
