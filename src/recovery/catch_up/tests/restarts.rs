//! What the bookmark carries from one run to the next.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::*;
use crate::salt::msgpack::testing::from_json;

#[test]
fn all_that_was_held_dropped_or_missed_is_sent_and_nothing_that_was_saved_as_delivered() {
    let mut site = Site::with(false, &["before the start"]);
    site.store("queued for days", &[Step::Read, Step::Queued(B)]);
    site.deliver("its neighbour");
    site.wait(200_000);
    site.deliver("delivered");
    site.save();
    site.store("parked", &[Step::Read, Step::Parked]);
    site.store("dropped", &[Step::Read, Step::Missed(Some(B))]);
    site.store("moved", &[Step::Read, Step::Queued(A), Step::Queued(B), Step::Moved(A)]);
    site.save();
    site.deliver("delivered after the last write");
    site.wait(5);
    site.miss("while down");
    site.start();
    site.hand_over(None);
    let expected =
        ["queued for days", "parked", "dropped", "moved", "delivered after the last write", "while down"];
    assert_eq!(site.caught_up(B), expected);
}

#[test]
fn a_second_crash_before_or_during_the_pass_loses_nothing() {
    let mut site = Site::new();
    site.save();
    site.miss("m");
    for is_searching in [false, true] {
        site.wait(10_000);
        site.start();
        if is_searching {
            (0..2).for_each(|_| site.hand_over(None));
            site.wait(5);
            site.catch_up.begin(A, site.now).unwrap();
        }
        site.deliver(&is_searching.to_string());
        site.save();
    }
    site.start();
    site.hand_over(None);
    assert_eq!(site.caught_up(A), ["m"]);
}

#[test]
fn a_host_that_starts_again_with_its_clock_set_back_loses_nothing() {
    let mut site = Site::new();
    site.deliver("delivered");
    site.save();
    site.wait(20);
    site.miss("before the reboot");
    site.set_clock_back(7200);
    site.now.uptime = 10 * SECOND;
    site.miss("after it");
    site.wait(100);
    site.start();
    site.hand_over(None);
    assert_eq!(site.caught_up(A), ["before the reboot", "after it"]);
}

#[test]
fn nothing_is_written_while_nothing_moves() {
    let mut site = Site::new();
    site.save();
    site.wait(1000);
    assert!(!site.catch_up.has_news());
}

/// The key of the minion `handled` for the job `1`.
const HANDLED: u64 = 0x5efd_0cbf_b428_2142;

#[test]
fn a_version_1_bookmark_is_read() {
    let (mut site, time) = (Site::new(), |seconds| millis(at(seconds)));
    let mark = json!({
        "saved_at": time(900), "last_read": [time(900), 1], "complete_from": time(800),
        "owed": [["a", [[time(500), time(600)]]], ["b", []]], "absences": [],
    });
    let entry = [&HANDLED.to_le_bytes()[..], &(BASE as u32 + 550).to_le_bytes()].concat();
    site.frames = vec![[from_json(&mark), entry].concat(), b"\x80".to_vec()];
    site.cache = vec![stored("handled", 550), stored("missed", 550), stored("forgotten", 700)];
    site.start();
    site.hand_over(None);
    assert_eq!(site.caught_up(A), ["missed"]);
}

#[test]
fn the_marks_of_a_version_1_spool_are_taken_over_unless_the_bookmark_is_newer() {
    let mut site = Site::new();
    let windows = json!([
        {"upper": null, "from": BASE + 500, "until": BASE + 600, "due": BASE + 603},
        {"upper": "a", "from": BASE + 699, "until": BASE + 700, "due": BASE + 703},
    ]);
    let marks =
        [from_json(&json!({"began_ms": millis(at(520)), "read_until": BASE + 900, "windows": windows}))];
    let (dropped, rebuilt) = (stored("dropped", 700), stored("rebuilt", 700));
    let for_a = |stored: &StoredReturn| stored.id().key ^ xxh3_64(b"a") & !1;
    let records = [
        vec![BASE + 550, HANDLED],
        vec![BASE + 700, dropped.id().key, for_a(&dropped) | 1, rebuilt.id().key, for_a(&rebuilt) | 1],
        vec![BASE + 699, for_a(&rebuilt)],
    ];
    let records = records.map(|words| words.into_iter().flat_map(u64::to_le_bytes).collect());
    let others =
        [("before the start", 510), ("handled", 550), ("missed", 550), ("forgotten", 800), ("down", 950)];
    site.cache = others.map(|(minion, seconds)| stored(minion, seconds)).into();
    site.cache.extend([dropped, rebuilt]);

    assert!(!site.catch_up.restore_spooled(&marks, &records, Some(millis(at(901))), site.now));
    assert!(site.catch_up.restore_spooled(&marks, &records, None, site.now));
    assert_eq!(site.catch_up.absence(), Some(Absence { from: None, until: millis(at(520)) }));
    site.hand_over(Some(Span { from: 0, until: millis(at(520)) }));
    site.hand_over(None);
    assert_eq!(site.caught_up(A), ["missed", "down", "dropped"]);
}

#[test]
fn what_a_master_that_has_left_was_owed_goes_to_one_that_was_added() {
    let (mut site, added) = (Site::new(), UpperId::new(2));
    site.deliver("delivered");
    site.store("dropped", &[Step::Read, Step::Missed(Some(A))]);
    site.catch_up.add_upper(added, "c");
    site.catch_up.remove_upper(A, site.now);
    assert_eq!((site.caught_up(A), site.caught_up(added)), (vec![], vec!["dropped".into()]));
    site.miss("in a gap");
    site.end_gap();
    assert_eq!((site.caught_up(A), site.caught_up(added)), (vec![], vec!["in a gap".into()]));
}
