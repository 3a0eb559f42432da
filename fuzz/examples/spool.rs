//! Spool segments: whatever is done to some records, the untouched ones are read back and nothing else is.
#![no_main]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use arbitrary::Arbitrary;
use syndic_relay::recovery::spool::record::{self, RecordKind, SpoolRecord};

#[derive(Arbitrary, Debug, Hash)]
enum Piece<'a> {
    Item { upper: &'a str, payload: &'a [u8], harm: Option<Harm> },
    Finished(&'a [u8], Option<Harm>),
    Mark(&'a [u8], Option<Harm>),
    Removal(Vec<(u8, u8)>),
    Noise(&'a [u8]),
}

#[derive(Arbitrary, Debug, Hash)]
enum Harm {
    FlipBit(u16),
    /// Cuts into the record, which noise or the next record then follows.
    Tear(u16),
}

libfuzzer_sys::fuzz_target!(|pieces: Vec<Piece<'_>>| {
    // A real salt is secret. This one changes with the input, so the fuzzer cannot learn it and forge a record.
    let salt = BuildHasherDefault::<DefaultHasher>::new().hash_one(&pieces) as u32;
    let (mut segment, mut written, mut harmed, mut removed) = (vec![], vec![], vec![], vec![]);
    for (index, piece) in (0..).zip(&pieces) {
        let (entry, harm) = match piece {
            Piece::Item { upper, payload, harm } => {
                (SpoolRecord { kind: RecordKind::Queue(upper), payload }, harm)
            }
            Piece::Finished(payload, harm) => (SpoolRecord { kind: RecordKind::Finished, payload }, harm),
            Piece::Mark(payload, harm) => (SpoolRecord { kind: RecordKind::Mark, payload }, harm),
            Piece::Removal(runs) => {
                let runs: Vec<_> = runs.iter().map(|&(first, last)| first.into()..=last.into()).collect();
                record::write_removal(&runs, salt, &mut segment);
                removed.extend(runs);
                continue;
            }
            Piece::Noise(bytes) => {
                segment.extend_from_slice(bytes);
                continue;
            }
        };
        let start = segment.len();
        entry.write(index, salt, &mut segment);
        let whole = segment[start..].to_vec();
        match *harm {
            Some(Harm::FlipBit(bit)) => segment[start + usize::from(bit / 8) % whole.len()] ^= 1 << (bit % 8),
            Some(Harm::Tear(at)) => segment.truncate(start + usize::from(at) % whole.len()),
            None => {}
        }
        written.push((index, entry, harm.is_some()));
        harmed.extend(harm.is_some().then_some((start, whole)));
    }
    // If the next record begins with the very bytes that were torn off, it is the one that the tear costs.
    if harmed.iter().any(|(start, whole)| segment[*start..].starts_with(whole)) {
        return;
    }

    written.retain(|(index, ..)| !removed.iter().any(|run| run.contains(index)));
    let read = record::read(&segment, salt).entries;
    for found in &read {
        assert!(written.iter().any(|&(index, entry, _)| (index, entry) == *found), "made up: {found:?}");
    }
    for &(index, entry, harmed) in &written {
        assert!(harmed || read.contains(&(index, entry)), "lost: {index}");
    }
});
