//! Catch-up over a pretend job cache, on pretend clocks.

mod other_daemons;
mod rebuilding;
mod restarts;

use std::time::{Duration, SystemTime};

use super::frame::Absence;
use super::other_daemon::OtherDaemon;
use super::search::PassEnd;
use super::span::system_time;
use super::times::SECOND;
use super::*;
use crate::relay::{ReturnId, ReturnStep as Step, UpperId};
use crate::salt::ids::{Jid, MinionId};

const A: UpperId = UpperId::new(0);
const B: UpperId = UpperId::new(1);

const BASE: u64 = 1_767_225_600;

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(BASE + seconds)
}

fn stored(minion: &str, seconds: u64) -> StoredReturn {
    StoredReturn { jid: Jid::new("1").unwrap(), minion: MinionId::new(minion).unwrap(), at: at(seconds) }
}

/// A relay under the masters `a` and `b`, with its lower job cache and its bookmark.
struct Site {
    catch_up: CatchUp,
    now: Clock,
    cache: Vec<StoredReturn>,
    frames: Vec<Vec<u8>>,
}

impl Site {
    fn new() -> Self {
        Self::with(false, &[])
    }

    /// Starts for the first time, 10 s after the `earlier` returns were stored.
    fn with(copies_to_all: bool, earlier: &[&str]) -> Self {
        let now = Clock { wall: millis(at(100_000)), uptime: 5000 * SECOND };
        let catch_up = CatchUp::new(["a", "b"].map(String::from), copies_to_all, now);
        let mut site = Self { catch_up, now, cache: Vec::new(), frames: Vec::new() };
        site.cache.extend(earlier.iter().map(|minion| stored(minion, 99_990)));
        site.hand_over(Some(Span { from: 0, until: now.wall }));
        site.wait(1);
        site
    }

    /// Ends an absence as the daemon does.
    fn hand_over(&mut self, carried: Option<Span>) {
        let recent = carried.map(CatchUp::recent_part);
        for stored in
            self.cache.iter().filter(|stored| recent.is_some_and(|span| span.contains(millis(stored.at))))
        {
            self.catch_up.pass_over(stored, self.now);
        }
        self.catch_up.end_absence(carried);
    }

    fn wait(&mut self, seconds: u64) {
        self.now =
            Clock { wall: self.now.wall + seconds * SECOND, uptime: self.now.uptime + seconds * SECOND };
    }

    fn set_clock_back(&mut self, seconds: u64) {
        self.now.wall -= seconds * SECOND;
    }

    /// The master stores a return, of which the relay hears `steps`.
    fn store(&mut self, minion: &str, steps: &[Step]) -> ReturnId {
        let stored = StoredReturn { at: system_time(self.now.wall), ..stored(minion, 0) };
        steps.iter().for_each(|&step| self.catch_up.on_step(stored.id(), step, self.now));
        self.cache.push(stored.clone());
        stored.id()
    }

    fn miss(&mut self, minion: &str) {
        self.store(minion, &[]);
    }

    fn deliver(&mut self, minion: &str) {
        self.store(minion, &[Step::Read, Step::Queued(A), Step::Left(A)]);
    }

    fn end_gap(&mut self) {
        self.catch_up.on_bus_lost();
        self.catch_up.on_bus_connected(self.now);
    }

    /// Runs a pass if one is due, and gives the minions that it delivered.
    fn pass(&mut self, upper: UpperId) -> Option<Vec<String>> {
        let (mut pass, mut sent) = (self.catch_up.begin(upper, self.now)?, Vec::new());
        let since = pass.since();
        for stored in self.cache.iter().filter(|stored| stored.at >= since) {
            if self.catch_up.is_owed(&mut pass, stored, self.now) {
                self.catch_up.on_step(stored.id(), Step::Queued(upper), self.now);
                self.catch_up.on_step(stored.id(), Step::Left(upper), self.now);
                sent.push(stored.minion.to_string());
            }
        }
        assert_eq!(self.catch_up.finish(pass, true, self.now), PassEnd::Done);
        Some(sent)
    }

    /// All that the passes for one master deliver in the next half minute, after which it must be owed nothing.
    fn caught_up(&mut self, upper: UpperId) -> Vec<String> {
        let mut sent = Vec::new();
        for _ in 0..30 {
            self.wait(1);
            sent.extend(self.pass(upper).unwrap_or_default());
        }
        assert!(self.catch_up.uppers[upper].search.is_none());
        sent
    }

    fn save(&mut self) {
        let BookmarkFrame { frame, is_whole } = self.catch_up.take_bookmark_frame(false, self.now);
        self.frames.retain(|_| !is_whole);
        self.frames.push(frame);
    }

    /// Starts again from the bookmark as it was last saved.
    fn start(&mut self) {
        self.catch_up = CatchUp::new(["b", "a"].map(String::from), self.catch_up.copies_to_all, self.now);
        self.catch_up.restore(&self.frames, self.now).unwrap();
        // The masters have changed places in the config, and are put back for the test's sake.
        self.catch_up.uppers = self.catch_up.uppers.values().rev().cloned().collect();
        self.catch_up.on_bus_connected(self.now);
    }
}

#[test]
fn a_first_start_owes_nothing() {
    let mut site = Site::with(false, &["earlier"]);
    site.catch_up.on_bus_connected(site.now);
    assert_eq!(site.catch_up.open_spans(), 0);
}

#[test]
fn a_gap_is_caught_up_without_its_neighbours() {
    let mut site = Site::with(false, &["before the start"]);
    site.miss("overtaken");
    site.wait(2);
    site.deliver("before");
    site.wait(300);
    site.miss("in the gap");
    site.wait(200);
    site.end_gap();
    site.deliver("after");
    site.store("queued", &[Step::Read, Step::Queued(B)]);
    site.store("parked", &[Step::Read, Step::Parked]);
    site.store("withheld", &[Step::Read, Step::Withheld]);

    assert_eq!(site.pass(A), None);
    site.wait(4);
    assert_eq!(site.pass(A).unwrap(), ["overtaken", "in the gap"]);
    site.wait(5);
    site.miss("stored late");
    assert_eq!(site.caught_up(A), ["stored late"]);
    assert_eq!((site.caught_up(B).len(), site.catch_up.open_spans()), (0, 0));
}

#[test]
fn a_return_that_was_parked_for_another_master_is_owed_once_it_is_let_go() {
    let mut site = Site::new();
    let id = site.store("m", &[Step::Parked]);
    site.end_gap();
    assert!(site.catch_up.is_parked(&site.cache[0]));
    site.catch_up.on_step(id, Step::Unparked, site.now);
    assert!(!site.catch_up.is_parked(&site.cache[0]));
    assert_eq!(site.caught_up(A), ["m"]);
}

#[test]
fn a_return_whose_event_is_still_on_a_slow_bus_is_not_sent_twice() {
    let mut site = Site::new();
    site.end_gap();
    let mut on_the_bus = std::collections::VecDeque::new();
    for second in 0..90 {
        on_the_bus.push_back(site.store(&second.to_string(), &[]));
        site.wait(1);
        // The bus falls behind by half a second each second.
        if second % 2 == 0 {
            let id = on_the_bus.pop_front().unwrap();
            [Step::Read, Step::Withheld]
                .into_iter()
                .for_each(|step| site.catch_up.on_step(id, step, site.now));
        }
        assert_eq!(site.pass(A).unwrap_or_default(), [""; 0]);
    }
}

#[test]
fn passes_that_had_to_wait_for_hours_repeat_nothing() {
    let mut site = Site::new();
    site.deliver("before");
    site.miss("first gap");
    site.end_gap();
    for number in 0..2000 {
        site.wait(7);
        site.deliver(&number.to_string());
    }
    site.miss("second gap");
    site.end_gap();
    assert!(site.catch_up.finished.take_unsaved(true).0.len() < 700);
    assert_eq!(site.caught_up(A), ["first gap", "second gap"]);
}

#[test]
fn with_copies_a_dropped_return_is_owed_to_each_master_that_dropped_it_and_no_other() {
    let mut site = Site::with(true, &[]);
    site.store("queued", &[Step::Queued(A), Step::Queued(B)]);
    site.store("only a", &[Step::Missed(Some(A)), Step::Queued(B), Step::Left(B)]);
    site.store("both", &[Step::Missed(Some(A)), Step::Missed(Some(B))]);
    assert_eq!([A, B].map(|upper| site.caught_up(upper)), [&["only a", "both"][..], &["both"]]);
}

#[test]
fn a_return_is_sent_once_though_its_file_is_dated_a_second_before_its_event() {
    let mut site = Site::new();
    site.miss("m");
    site.wait(1);
    let id = ReturnId { fired: site.now.wall, ..site.cache[0].id() };
    site.catch_up.on_step(id, Step::Missed(Some(A)), site.now);
    assert_eq!(site.caught_up(A), ["m"]);
}

#[test]
fn a_rebuilt_return_that_is_dropped_again_is_owed_again() {
    let mut site = Site::new();
    let id = site.store("m", &[Step::Missed(Some(A))]);
    site.wait(100);
    let pass = site.catch_up.begin(A, site.now).unwrap();
    site.catch_up.on_step(id, Step::Missed(Some(A)), site.now);
    site.catch_up.finish(pass, true, site.now);
    assert_eq!(site.caught_up(A), ["m"]);
}

#[test]
fn a_full_list_of_finished_returns_keeps_the_neighbours_of_what_is_owed() {
    let mut site = Site::new();
    site.deliver("neighbour");
    site.store("dropped", &[Step::Missed(Some(A))]);
    for number in 0..2 * finished::MAX_ENTRIES as u64 {
        site.now.wall += 1;
        let id = ReturnId { key: number << 1, fired: site.now.wall + 200 * SECOND };
        site.catch_up.on_step(id, Step::Withheld, site.now);
    }
    assert!(site.catch_up.finished.take_unsaved(true).0.len() <= finished::MAX_ENTRIES);
    assert_eq!(site.caught_up(A), ["dropped"]);
}

#[test]
fn a_clock_that_steps_back_in_a_gap_of_any_length_costs_nothing() {
    for (step, rest_of_gap) in [(120, 1), (120, 110), (120, 500), (3000, 5), (86_400, 5)] {
        let mut site = Site::with(false, &["before the start"]);
        site.deliver("before");
        site.wait(60);
        site.miss("early");
        site.set_clock_back(step);
        site.miss("late");
        site.wait(rest_of_gap);
        site.end_gap();
        assert_eq!(site.caught_up(A), ["early", "late"], "{step}, {rest_of_gap}");
    }
}

#[test]
fn a_clock_that_steps_back_after_an_overflow_stalls_nothing() {
    let mut site = Site::new();
    site.deliver("delivered");
    site.store("dropped", &[Step::Read, Step::Missed(Some(A))]);
    site.set_clock_back(600);
    site.deliver("live");
    assert_eq!(site.caught_up(A), ["dropped"]);
}

#[test]
fn a_pass_that_cannot_read_the_cache_is_tried_for_a_quarter_of_an_hour() {
    let mut site = Site::new();
    site.end_gap();
    let (owed, mut verdicts) = (site.catch_up.owed().unwrap(), Vec::new());
    for second in 0..2000 {
        site.wait(1);
        let pass = site.catch_up.begin(A, site.now);
        verdicts.extend(pass.map(|pass| (second, site.catch_up.finish(pass, false, site.now))));
    }
    assert_eq!((verdicts.len(), verdicts.pop()), (9, Some((918, PassEnd::GivenUp(owed)))));
}

#[test]
fn a_return_that_is_stored_just_after_the_clock_goes_back_by_hours_is_found() {
    let mut site = Site::new();
    site.end_gap();
    site.wait(1);
    site.set_clock_back(7200);
    site.miss("fired in the gap");
    site.catch_up.watch_clock(site.now);
    assert_eq!(site.caught_up(A), ["fired in the gap"]);
}

#[test]
fn a_gap_is_left_to_the_partner_that_listened_through_it() {
    let mut site = Site::new();
    site.catch_up.on_bus_lost();
    site.wait(10);
    site.miss("before");
    site.wait(10);
    let from = site.now.wall;
    site.wait(10);
    site.miss("during");
    site.wait(10);
    site.catch_up.on_bus_connected(site.now);
    site.catch_up.on_partner_listened(A, Span { from, until: site.now.wall });
    assert_eq!(site.caught_up(A), ["before"]);
}
