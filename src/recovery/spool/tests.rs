use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::record::{RecordKind, SpoolRecord};
use super::*;
use crate::queue::{Item, ItemFlags, ItemKind};
use crate::relay::UpperId;
use crate::salt::msgpack::testing::seeded;

const UPPERS: [&str; 2] = ["a", "b.example:4506"];
const QUEUE: UpperId = UpperId::new(0);
const OTHER: UpperId = UpperId::new(1);

type Stored = Vec<(UpperId, Vec<u8>)>;

/// A spool with its log. Entries found on disk are numbered from 0, in the order of `found`.
struct Opened {
    spool: Spool,
    log: SpoolFiles,
    found: Stored,
}

impl Opened {
    fn at(dir: &Path, max_bytes: u64) -> Self {
        let (mut spool, mut found) = (Spool::new(UPPERS.map(String::from)), Vec::new());
        let log = SpoolFiles::open(claimed(dir), max_bytes, |record, entry| {
            let RecordKind::Queue(name) = entry.kind else { panic!("only items are written") };
            let upper = UPPERS.iter().position(|upper| *upper == name).map(UpperId::new).unwrap();
            spool.adopt(upper, found.len() as u64, record);
            found.push((upper, entry.payload.to_vec()));
        });
        Self { spool, log: log.unwrap(), found }
    }

    fn flush(&mut self) -> Result<(), WriteError> {
        while let Some(group) = self.spool.take_write() {
            self.spool.on_written(group.write(&mut self.log))?;
        }
        Ok(())
    }
}

fn claimed(dir: &Path) -> Arc<crate::recovery::folder::RealFolder> {
    Arc::new(claim_spool_dir(dir).unwrap())
}

fn files(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|file| file.unwrap().path()).collect()
}

fn disk_use(dir: &Path) -> u64 {
    files(dir).iter().map(|file| file.metadata().unwrap().len()).sum()
}

fn item(payload: &[u8]) -> SpoolRecord<'_> {
    SpoolRecord { kind: RecordKind::Queue("a"), payload }
}

fn segment_of(payloads: &[&[u8]], salt: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    (0..).zip(payloads).for_each(|(index, payload)| item(payload).write(index, salt, &mut bytes));
    bytes
}

fn indices(bytes: &[u8], salt: u32) -> (Vec<u32>, u64) {
    let contents = record::read(bytes, salt);
    (contents.entries.iter().map(|(index, _)| *index).collect(), contents.damaged)
}

#[test]
fn a_flipped_bit_anywhere_costs_that_record_only() {
    let whole = segment_of(&[b"one", b"two", b"six"], 7);
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let hit = (bit / 8 / (whole.len() / 3)) as u32;
        assert_eq!(indices(&bytes, 7), ((0..3).filter(|index| *index != hit).collect(), 1), "bit {bit}");
    }
}

#[test]
fn a_torn_record_costs_neither_those_before_it_nor_those_written_later() {
    let whole = segment_of(&[b"one", b"two", &[0; 90]], 7);
    for cut in segment_of(&[b"one", b"two"], 7).len() + 1..whole.len() {
        let mut bytes = whole[..cut].to_vec();
        assert_eq!(indices(&bytes, 7), (vec![0, 1], 1));
        record::write_removal(&[0..=0], 7, &mut bytes);
        assert_eq!(indices(&bytes, 7), (vec![1], 1));
    }
}

#[test]
fn a_record_inside_the_payload_of_a_damaged_one_is_not_believed() {
    let mut bytes = segment_of(&[&segment_of(&[b"forged"], 0)], 7);
    bytes[0] = 0;
    assert_eq!(indices(&bytes, 7), (vec![], 1));
}

#[test]
fn a_version_1_spool_opens() {
    let dir = tempfile::tempdir().unwrap();
    let segment = concat!(
        "5352f10101000000000a000000dc59dce02b03fc1c01006172656d6f766564",
        "5352f1010101000000140000004cb7e025933fa9680e00622e6578616d706c653a343530366b657074",
        "5352f101020200000004000000d0bc569673ea72c56b657973",
        "5352f1010303000000040000004d0aac448d7e368b6d61726b",
        "5352f101040000000008000000ebb489f8e905905b0000000000000000",
    );
    fs::write(dir.path().join("00000003-5a175a17.v1"), hex::decode(segment).unwrap()).unwrap();
    let mut expected =
        [(RecordKind::Queue(UPPERS[1]), "kept"), (RecordKind::Finished, "keys"), (RecordKind::Mark, "mark")]
            .into_iter();
    let log = SpoolFiles::open(claimed(dir.path()), 1 << 20, |_, entry| {
        assert_eq!(
            Some(entry),
            expected.next().map(|(kind, text)| SpoolRecord { kind, payload: text.as_bytes() })
        );
    });
    assert_eq!((log.unwrap().damaged(), expected.len()), (0, 0));
}

#[test]
fn a_version_1_item_is_read_back() {
    let payload = b"\x00\x01\x40\x42\x0f\0\0\0\0\0\x02\0\x03\x0042web\x81\xa6return\xc3";
    let item = Item::from_bytes(Bytes::from_static(payload)).unwrap();
    assert_eq!(
        (item.kind(), item.flags(), item.jid(), item.name()),
        (ItemKind::Return, ItemFlags::REBUILT, "42", "web")
    );
    assert_eq!(item.header().stamp, SystemTime::UNIX_EPOCH + Duration::from_secs(1));
    assert_eq!(item.map(), b"\x81\xa6return\xc3");
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("00000000-00000000.v2"), "future").unwrap();
    assert!(matches!(
        SpoolFiles::open(claimed(dir.path()), 1 << 20, |_, _| {}),
        Err(OpenError::OtherVersion(_))
    ));
    assert_eq!(disk_use(dir.path()), 6);
}

#[test]
fn the_spool_is_private_and_has_one_user() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("spool");
    let mut opened = Opened::at(&dir, 1 << 20);
    opened.spool.put(QUEUE, 0, "secret".into());
    opened.flush().unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&dir), mode(&files(&dir)[0])), (0o700, 0o600));
    assert!(matches!(claim_spool_dir(&dir), Err(OpenError::InUse)));
}

#[test]
fn an_item_delivered_before_its_group_is_taken_costs_no_write() {
    let mut spool = Spool::new(UPPERS.map(String::from));
    spool.put(QUEUE, 0, "quick".into());
    spool.remove(QUEUE, 0);
    assert!(spool.take_write().is_none());
}

#[test]
fn a_crash_at_any_point_of_a_large_failover_loses_nothing() {
    let payload = |number: u64| Bytes::from(number.to_be_bytes().repeat(1 << 17));
    for groups in 0..6 {
        let dir = tempfile::tempdir().unwrap();
        let mut opened = Opened::at(dir.path(), 1 << 30);
        (0..10).for_each(|number| opened.spool.put(QUEUE, number, payload(number)));
        opened.flush().unwrap();
        opened.spool.put(QUEUE, 10, payload(10));
        let mut writing = opened.spool.take_write();
        (0..11).for_each(|number| opened.spool.put(OTHER, number, payload(number)));
        (0..11).for_each(|number| opened.spool.remove_moved(QUEUE, number));
        for _ in 0..=groups {
            let Some(group) = writing.take().or_else(|| opened.spool.take_write()) else { break };
            opened.spool.on_written(group.write(&mut opened.log)).unwrap();
        }
        drop(opened);
        let found = Opened::at(dir.path(), 1 << 30).found;
        assert!((0..11).all(|number| found.iter().any(|(_, stored)| payload(number) == stored)), "{groups}");
        assert!(groups < 5 || found.iter().all(|(upper, _)| *upper == OTHER));
    }
}

#[test]
fn what_a_failing_disk_refused_is_written_once_it_works() {
    let parent = tempfile::tempdir().unwrap();
    let (dir, away) = (parent.path().join("spool"), parent.path().join("away"));
    let mut opened = Opened::at(&dir, 1 << 20);
    opened.spool.put(QUEUE, 0, "delivered".into());
    opened.spool.put(QUEUE, 1, "before".into());
    opened.flush().unwrap();

    fs::rename(&dir, &away).unwrap();
    opened.spool.remove(QUEUE, 0);
    opened.spool.put(QUEUE, 2, "during".into());
    assert!(matches!(opened.flush(), Err(WriteError::Io(_))));
    fs::rename(&away, &dir).unwrap();
    opened.flush().unwrap();

    drop(opened);
    assert_eq!(Opened::at(&dir, 1 << 20).found, [(QUEUE, "before".into()), (QUEUE, "during".into())]);
}

#[test]
fn a_few_old_items_do_not_hold_the_space_of_the_many_that_left() {
    let dir = tempfile::tempdir().unwrap();
    let mut opened = Opened::at(dir.path(), 64 << 10);
    for round in 0..40 {
        opened.spool.put(OTHER, round, "stays".into());
        opened.spool.put(QUEUE, round, vec![0; 3000].into());
        opened.flush().unwrap();
        opened.spool.remove(QUEUE, round);
    }
    opened.flush().unwrap();
    drop(opened);
    assert_eq!(Opened::at(dir.path(), 64 << 10).found, vec![(OTHER, "stays".into()); 40]);
}

#[derive(Debug, Clone)]
enum Step {
    Put {
        upper: UpperId,
        size: usize,
    },
    Remove(Index),
    /// Takes a group, or lets the disk finish the one that was taken.
    Disk,
    Crash,
    Stop,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        12 => (0..2usize, 8..900usize).prop_map(|(upper, size)| Step::Put { upper: UpperId::new(upper), size }),
        7 => any::<Index>().prop_map(Step::Remove),
        7 => Just(Step::Disk),
        1 => prop_oneof![Just(Step::Crash), Just(Step::Stop)],
    ];
    vec(step, 0..120)
}

proptest! {
    #![proptest_config(seeded(48))]

    /// The model is two lists: what is queued now, and what was queued when the last whole group was taken.
    #[test]
    fn the_spool_agrees_with_a_list(steps in steps(), max_bytes in 4096..32_768u64) {
        let dir = tempfile::tempdir().unwrap();
        let mut opened = Opened::at(dir.path(), max_bytes);
        let mut queued: BTreeMap<u64, (UpperId, Vec<u8>)> = BTreeMap::new();
        let (mut durable, mut maybe): (Stored, Stored) = Default::default();
        let mut taken: Option<(SpoolWrite, Stored)> = None;
        for (number, step) in (1000u64..).zip(steps.into_iter().chain([Step::Stop])) {
            match step {
                Step::Put { upper, size } => {
                    let payload: Vec<_> = number.to_be_bytes().into_iter().cycle().take(size).collect();
                    opened.spool.put(upper, number, payload.clone().into());
                    queued.insert(number, (upper, payload));
                }
                Step::Remove(which) if !queued.is_empty() => {
                    let number = *queued.keys().nth(which.index(queued.len())).unwrap();
                    opened.spool.remove(queued.remove(&number).unwrap().0, number);
                }
                Step::Remove(_) => {}
                Step::Disk | Step::Crash | Step::Stop => {
                    let rounds = match step { Step::Disk => 1, Step::Stop => 5, _ => 0 };
                    for _ in 0..rounds {
                        let Some((group, then)) = taken.take() else {
                            taken = opened.spool.take_write().map(|group| (group, queued.values().cloned().collect()));
                            continue;
                        };
                        match opened.spool.on_written(group.write(&mut opened.log)) {
                            Ok(()) => durable = then.clone(),
                            Err(_) => durable.retain(|entry| then.contains(entry)),
                        }
                        maybe = then;
                    }
                }
            }
            prop_assert!(disk_use(dir.path()) <= max_bytes);
            prop_assert_eq!(disk_use(dir.path()), opened.log.bytes());
            if matches!(step, Step::Crash | Step::Stop) {
                if matches!(step, Step::Stop) && opened.spool.unwritten_items() == 0 {
                    prop_assert_eq!(&durable, &queued.values().cloned().collect::<Stored>());
                }
                drop(opened);
                (opened, taken) = (Opened::at(dir.path(), max_bytes), None);
                prop_assert_eq!(opened.log.damaged(), 0);
                prop_assert!(durable.iter().all(|entry| opened.found.contains(entry)), "an item was lost");
                prop_assert!(opened.found.iter().all(|entry| maybe.contains(entry)), "an item came back");
                for kind in [QUEUE, OTHER] {
                    let payloads = opened.found.iter().filter(|entry| entry.0 == kind).map(|entry| &entry.1);
                    prop_assert!(payloads.is_sorted_by(|earlier, later| earlier < later));
                }
                queued = (0..).zip(opened.found.clone()).collect();
                (durable, maybe) = (opened.found.clone(), opened.found.clone());
            }
        }
    }
}
