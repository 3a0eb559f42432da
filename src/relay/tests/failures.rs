//! An upper master that fails, is slow or would discard returns.

use super::delivery::{answer_many, requests, rig_with_job};
use super::master::POISON;
use super::*;

#[test]
fn an_item_that_the_master_always_fails_on_holds_up_no_other_and_is_given_up() {
    let mut rig = rig_with_job(|_| {});
    (0..5)
        .for_each(|n| rig.answer(JID, "web", if n == 2 { json!({POISON: 1}) } else { json!({"return": n}) }));
    assert_eq!(column(&rig.returns(0), "return"), json!([0, 1, 0, 1, 3, 4]));
    rig.wait(seconds(290));
    assert_eq!(rig.status().uppers[0].returns.queued, 1);
    rig.wait(seconds(20));
    let flow = &rig.status().uppers[0].returns;
    assert_eq!((flow.delivered, flow.queued, flow.dropped["rejected"], flow.resent), (4, 0, 1, 5 + 10));
}

#[test]
fn a_return_or_an_event_outlasts_a_fault_of_four_minutes() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({}));
    rig.fire("app/event", json!({}));
    for _ in 0..240 {
        for (ticket, _) in requests(&mut rig) {
            rig.end_request(0, ticket, Outcome::Raised);
        }
        rig.now = rig.now + seconds(1);
    }
    rig.wait(seconds(61));
    assert_eq!((rig.returns(0).len(), rig.uppers[0].find("app/event").len()), (1, 1));
}

#[test]
fn what_the_master_cannot_decode_is_not_tried_again() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({}));
    let [(ticket, _)] = requests(&mut rig).try_into().unwrap();
    rig.end_request(0, ticket, Outcome::Undecodable);
    assert!(rig.relay.is_drained());
}

/// How many of 50 returns are stored that come once a job cache has room again, and the target on record.
fn after_a_full_cache(is_announced: bool, outage: Duration) -> (usize, Json) {
    let mut rig = Rig::new();
    rig.uppers[0].is_full = true;
    if is_announced {
        rig.announce(JID, &["early"]);
    }
    rig.answer(JID, "early", json!({}));
    rig.wait(outage);
    rig.uppers[0].is_full = false;
    answer_many(&mut rig, JID, 50);
    rig.wait(seconds(1));
    let stored = rig.uppers[0].stored.iter().filter(|(_, minion)| minion.starts_with("web")).count();
    (stored, to_json(&rig.uppers[0].loads[JID])["tgt"].take())
}

#[test]
fn returns_are_stored_once_a_full_job_cache_has_room_however_long_it_took() {
    for outage in [1, 100, 1000].map(seconds) {
        assert_eq!(after_a_full_cache(true, outage), (50, json!("*")));
        assert_eq!(after_a_full_cache(false, outage).0, 50);
    }
}

#[test]
fn a_record_that_could_not_be_read_is_looked_up_again_for_the_returns_that_fail_without_it() {
    let mut rig = Rig::new();
    rig.loads.insert(JID.into(), json!({"cmd": "publish", "tgt": "web*", "fun": "f"}));
    (rig.is_cache_failing, rig.uppers[0].is_full) = (true, true);
    rig.answer(JID, "early", json!({}));
    rig.run();
    rig.uppers[0].is_full = false;
    answer_many(&mut rig, JID, 3);
    rig.wait(seconds(5));
    rig.is_cache_failing = false;
    rig.wait(seconds(400));
    assert_eq!((rig.uppers[0].stored.len(), &to_json(&rig.uppers[0].loads[JID])["tgt"]), (3, &json!("web*")));
}

#[test]
fn a_late_record_does_not_travel_beside_a_return_of_its_job() {
    let mut rig = Rig::new();
    rig.uppers[0].is_full = true;
    rig.announce(JID, &["web"]);
    rig.run();
    rig.answer(JID, "web", json!({}));
    while let Some((ticket, request)) = rig.next_request(0) {
        if rig.uppers[0].handle(&request) == Outcome::Done {
            break;
        }
        rig.end_request(0, ticket, Outcome::Raised);
    }
    rig.now = rig.now + seconds(100);
    assert_eq!((rig.uppers[0].find("*/ret/web").len(), requests(&mut rig).len()), (1, 0));
}

#[test]
fn a_record_that_was_stored_in_part_is_mended_unless_the_master_published_the_job() {
    for (is_from_above, stored, target) in [(false, 3, json!("*")), (true, 0, json!(null))] {
        let mut rig = Rig::new();
        if is_from_above {
            rig.publish(0, JID, json!({}));
        }
        rig.announce(JID, &["web0"]);
        rig.run();
        rig.uppers[0].loads.insert(JID.into(), from_json(&json!({"jid": JID})));
        answer_many(&mut rig, JID, 3);
        rig.run();
        assert_eq!(
            (rig.uppers[0].stored.len(), &to_json(&rig.uppers[0].loads[JID])["tgt"]),
            (stored, &target)
        );
    }
}

/// Delivers 600 returns to a master that takes `per_return` over each, and gives how many it had twice.
fn repeats_at(rig: &mut Rig, per_return: Duration, timeout: Duration) -> usize {
    let before = rig.returns(0).len();
    answer_many(rig, JID, 600);
    for _ in 0..2000 {
        let Some((ticket, request)) = rig.next_request(0) else {
            if rig.relay.is_drained() {
                break;
            }
            rig.now = rig.now + seconds(1);
            continue;
        };
        let fired = rig.uppers[0].bus.len();
        let outcome = rig.uppers[0].handle(&request);
        let took = per_return * (rig.uppers[0].bus.len() - fired) as u32;
        rig.now = rig.now + took.min(timeout);
        let outcome = if took < timeout { outcome } else { Outcome::Unfinished("late".into()) };
        rig.end_request(0, ticket, outcome);
    }
    assert!(rig.relay.is_drained());
    rig.returns(0).len() - before - 600
}

#[test]
fn a_slow_master_gets_batches_that_it_answers_in_time() {
    for (millis, timeout, most_repeats) in [(2000, 180, 0), (100, 5, 0), (2000, 5, 16 + 4)] {
        let mut rig = rig_with_job(|settings| {
            (settings.relay.request_timeout, settings.relay.requests_in_flight) = (seconds(timeout), 1)
        });
        assert_eq!(repeats_at(&mut rig, Duration::from_millis(millis), seconds(timeout)), most_repeats);
    }
}

#[test]
fn a_master_that_turns_slow_repeats_one_batch() {
    let mut rig = rig_with_job(|_| {});
    (0..3).for_each(|_| assert_eq!(repeats_at(&mut rig, Duration::ZERO, seconds(180)), 0));
    assert!((91..=600).contains(&repeats_at(&mut rig, seconds(2), seconds(180))));
}

#[test]
fn a_batch_that_is_too_slow_gets_through_although_quick_returns_keep_overtaking_it() {
    let mut rig = rig_with_job(|settings| settings.relay.requests_in_flight = 1);
    (0..4).for_each(|n| rig.answer(JID, "slow", json!({"return": n})));
    for round in 0..20 {
        while let Some((ticket, request)) = rig.next_request(0) {
            let before = rig.uppers[0].find("*/ret/slow").len();
            let outcome = rig.uppers[0].handle(&request);
            if rig.uppers[0].find("*/ret/slow").len() - before > 2 {
                rig.end_request(0, ticket, Outcome::Unfinished("late".into()));
                break;
            }
            rig.end_request(0, ticket, outcome);
        }
        rig.now = rig.now + seconds(5);
        let quick = round.to_string();
        rig.publish(0, &quick, json!({}));
        rig.answer(&quick, "quick", json!({}));
    }
    assert!(rig.uppers[0].find("*/ret/slow").len() <= 3 * 4);
}

#[test]
fn an_item_that_always_times_out_is_given_up() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({}));
    for _ in 0..400 {
        for (ticket, request) in requests(&mut rig) {
            let outcome =
                if request.command == "_return" { Outcome::Done } else { Outcome::Unfinished("late".into()) };
            rig.end_request(0, ticket, outcome);
        }
        rig.now = rig.now + seconds(1);
    }
    assert_eq!(rig.status().uppers[0].returns.dropped["rejected"], 1);
}

fn restart_master(rig: &mut Rig, demands_signatures: bool) {
    rig.uppers[0].demands_signatures = demands_signatures;
    [LinkState::Connecting, LinkState::Connected].into_iter().for_each(|state| rig.link(0, state));
}

#[test]
fn returns_wait_for_a_master_that_demands_signatures_while_events_go_on() {
    let mut rig = Rig::new();
    restart_master(&mut rig, true);
    rig.announce(JID, &["web0"]);
    answer_many(&mut rig, JID, 3);
    rig.fire("app/event", json!({}));
    rig.wait(seconds(10));
    let status = rig.status();
    assert_eq!((status.uppers[0].returns.queued, rig.uppers[0].find("app/event").len()), (3, 1));
    assert!(status.unready_reason().unwrap().contains("require_minion_sign_messages"));

    restart_master(&mut rig, false);
    assert_eq!((rig.returns(0).len(), rig.status().is_ready()), (3, true));
}

#[test]
fn returns_of_nobodys_job_avoid_a_master_that_demands_signatures() {
    let mut rig = Rig::with(2, |settings| settings.failover = crate::config::Failover::Ordered);
    restart_master(&mut rig, true);
    rig.answer(JID, "web", json!({}));
    assert_eq!(rig.returns(1).len(), 1);
}
