//! msgpack values and top-level fields, against `rmpv` as a second opinion.
#![no_main]

use rmpv::ValueRef;
use syndic_relay::salt::msgpack::{Fields, Kind, Malformed, MapBuilder, Value, value_len};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    let theirs = rmpv::decode::read_value_ref(&mut rest);
    let scanned = Fields::scan(bytes);
    match value_len(bytes) {
        Ok(length) => {
            let theirs = theirs.expect("rmpv reads what we read");
            assert_eq!(length, bytes.len() - rest.len());
            assert_eq!(value_len(&bytes[..length - 1]), Err(Malformed::Truncated));
            let value = Value::parse(&bytes[..length]).unwrap();
            compare(value, &theirs);
            assert_eq!(scanned.is_ok(), value.kind() == Kind::Map && rest.is_empty());
        }
        Err(error) => {
            assert!(error != Malformed::Truncated || theirs.is_err());
            assert!(scanned.is_err());
        }
    }
    if let Ok(fields) = scanned {
        splice_again(&fields);
    }
});

fn compare(ours: Value, theirs: &ValueRef) {
    ours.is_truthy();
    match theirs {
        ValueRef::Nil => assert!(ours.is_nil()),
        ValueRef::Boolean(value) => assert_eq!(ours.as_bool(), Some(*value)),
        ValueRef::Integer(value) => assert_eq!(ours.as_i64(), value.as_i64()),
        ValueRef::F32(value) => assert!(value.is_nan() || ours.as_f64() == Some((*value).into())),
        ValueRef::F64(value) => assert!(value.is_nan() || ours.as_f64() == Some(*value)),
        ValueRef::String(text) => assert_eq!(ours.as_bytes(), Some(text.as_bytes())),
        ValueRef::Binary(bytes) => assert_eq!(ours.as_bytes(), Some(*bytes)),
        ValueRef::Ext(code, payload) => assert_eq!(ours.as_ext(), Some((*code, *payload))),
        ValueRef::Array(items) => {
            assert_eq!([ours.len(), ours.items().count()], [items.len(); 2]);
            ours.items().zip(items).for_each(|(ours, theirs)| compare(ours, theirs));
        }
        ValueRef::Map(entries) => {
            assert_eq!([ours.len(), ours.entries().count()], [entries.len(); 2]);
            for (ours, theirs) in ours.entries().zip(entries) {
                compare(ours.0, &theirs.0);
                compare(ours.1, &theirs.1);
            }
        }
    }
}

fn splice_again(fields: &Fields) {
    let mut builder = MapBuilder::new();
    fields.iter().for_each(|field| _ = builder.splice(field.pair));
    let copy = builder.finish();
    assert!(Value::parse(&copy).unwrap().entries().eq(fields.as_value().entries()));
    let names = fields.iter().take(4).filter_map(|field| str::from_utf8(field.name).ok());
    for name in names.filter(|name| !name.is_empty()) {
        assert_eq!(fields.get(name), fields.as_value().get(name));
    }
}
