//! Captures: any text can be read, checked and compared, and any event survives being saved.
#![no_main]

use syndic_relay::capture::{self, Reader, verify};
use syndic_relay::contract;
use syndic_relay::salt::event::{Event, Tag};
use syndic_relay::salt::msgpack::{Fields, Kind, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(fields) = Fields::scan(bytes) {
        save_and_read(&Event { tag: "tag", fields });
    }
    for record in Reader::new(bytes).flatten() {
        let event = Event { tag: &record.tag, fields: record.fields() };
        if let Tag::Return { jid, minion } = Tag::of(event.tag) {
            contract::check(jid, minion, &event.fields);
        }
        save_and_read(&event);
    }

    let compare = |lower, upper| verify::compare(&mut Reader::new(lower), &mut Reader::new(upper), 2);
    let first_line = bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0);
    if let Ok(report) = compare(&bytes[..first_line], &bytes[first_line..]) {
        serde_json::to_string(&report).unwrap();
    }
    if let Ok(report) = compare(bytes, bytes) {
        assert_eq!(report.lost, 0, "a capture differs from itself");
    }
});

fn save_and_read(event: &Event) {
    let line = capture::json_line(event);
    for text in [&line, &capture::text(event)] {
        assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)));
    }
    let records: Vec<_> = Reader::new(line.as_bytes()).map(Result::unwrap).collect();
    let [record] = &records[..] else { panic!("{line} was read as {} events", records.len()) };
    assert_eq!(record.tag, event.tag);
    assert!(same(record.fields().as_value(), event.fields.as_value()), "{line} lost something");
}

/// Equal but for the widths of their encodings.
fn same(a: Value, b: Value) -> bool {
    let bits = |value: Value| value.as_f64().map(f64::to_bits);
    let scalars =
        |value| (Value::as_bool(value), value.as_int(), bits(value), value.as_bytes(), value.as_ext());
    (a.kind(), a.len()) == (b.kind(), b.len())
        && match a.kind() {
            Kind::Array => a.items().zip(b.items()).all(|(a, b)| same(a, b)),
            Kind::Map => a.entries().zip(b.entries()).all(|(a, b)| same(a.0, b.0) && same(a.1, b.1)),
            _ => scalars(a) == scalars(b),
        }
}
