use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use super::*;

fn held(size: usize) -> QuarantinedReturn {
    QuarantinedReturn { time: 7, violations: vec!["retcode is missing".into()], event: vec![0xff; size] }
}

#[test]
fn a_return_is_kept_privately_until_it_is_removed() {
    let dir = tempfile::tempdir().unwrap();
    let quarantine = Quarantine::new(dir.path(), 1 << 20);
    assert_eq!(quarantine.ids().unwrap(), []);

    let id = quarantine.hold(&[held(9)]).remove(0).unwrap();
    assert_eq!(quarantine.ids().unwrap(), [id]);
    assert!(quarantine.read(id).unwrap() == held(9));
    assert_eq!(quarantine.path(id).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    quarantine.remove(id).unwrap();
    assert_eq!(quarantine.read(id).err().unwrap().to_string(), "no such return is in quarantine");
}

#[test]
fn a_full_quarantine_takes_more_once_there_is_room() {
    let dir = tempfile::tempdir().unwrap();
    let quarantine = Quarantine::new(dir.path(), 4 * 1000);
    let results = quarantine.hold(&[held(600), held(600), held(100)]);
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);

    quarantine.remove(*results[0].as_ref().unwrap()).unwrap();
    assert!(quarantine.hold(&[held(600)])[0].is_ok());
}

#[test]
fn a_version_1_file_is_read_and_a_damaged_one_is_not() {
    let dir = tempfile::tempdir().unwrap();
    let (quarantine, id) = (Quarantine::new(dir.path(), 1 << 20), "00000000002a".parse().unwrap());
    let packed = b"\x83\xa4time\x07\xaaviolations\x91\xb2retcode is missing\xa5event\xc4\x01\xff";
    let mut file = [&crc32fast::hash(packed).to_le_bytes()[..], packed].concat();
    fs::create_dir(dir.path().join("quarantine")).unwrap();
    fs::write(dir.path().join("quarantine/00000000002a.v1"), &file).unwrap();
    assert!(quarantine.read(id).unwrap() == held(1));

    *file.last_mut().unwrap() = 0;
    fs::write(quarantine.path(id), file).unwrap();
    assert_eq!(quarantine.read(id).err().unwrap().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn an_id_cannot_be_a_path() {
    assert!(
        ["../00000002a", "2a", "+0000000002a", ""].iter().all(|text| text.parse::<QuarantineId>().is_err())
    );
}
