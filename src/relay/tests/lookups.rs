//! Routes and records when the job table has forgotten a job, or the lower job cache does not help.

use super::*;
use crate::config::Failover;

fn two_masters() -> Rig {
    Rig::with(2, |settings| settings.failover = Failover::Ordered)
}

/// The second master publishes a job, and the lower one stores it.
fn publish_second(rig: &mut Rig, jid: &str) {
    rig.publish(1, jid, json!({}));
    let stored = rig.published().remove(0);
    rig.loads.insert(jid.into(), stored);
}

fn flood(rig: &mut Rig, count: usize) {
    (0..count).for_each(|n| rig.answer(&format!("other{n}"), "noise", json!({})));
}

fn arrived(rig: &mut Rig, upper: usize) -> usize {
    rig.run();
    rig.uppers[upper].find("salt/job/*/ret/web*").len()
}

#[test]
fn a_return_goes_home_behind_more_lookups_than_the_waiting_room_holds() {
    let mut rig = two_masters();
    publish_second(&mut rig, JID);
    rig.restart(false);
    flood(&mut rig, 9000);
    rig.answer(JID, "web", json!({}));
    assert_eq!([0, 1].map(|upper| arrived(&mut rig, upper)), [0, 1]);
}

#[test]
fn with_no_memory_to_borrow_a_return_is_left_to_catch_up_unless_its_route_is_remembered() {
    for remembers in [true, false] {
        let mut rig = Rig::with(2, |settings| settings.relay.queue_max_bytes = 100_000);
        publish_second(&mut rig, JID);
        rig.restart(remembers);
        flood(&mut rig, 9000);
        rig.take_updates().for_each(drop);
        rig.answer(JID, "web", json!({}));
        let is_owed = rig
            .take_updates()
            .any(|update| matches!(update, RecoveryUpdate::Return(_, ReturnStep::Missed(None))));
        assert_eq!(
            ([0, 1].map(|upper| arrived(&mut rig, upper)), is_owed),
            ([0, remembers.into()], !remembers)
        );
    }
}

#[test]
fn the_history_has_the_route_when_the_job_cache_has_nothing() {
    let mut rig = two_masters();
    rig.publish(1, JID, json!({}));
    rig.restart(true);
    rig.is_cache_failing = true;
    rig.answer(JID, "web", json!({}));
    assert_eq!([0, 1].map(|upper| arrived(&mut rig, upper)), [0, 1]);
}

#[test]
fn a_lookup_that_could_not_be_made_is_made_again() {
    let mut rig = two_masters();
    publish_second(&mut rig, JID);
    rig.restart(false);
    rig.is_cache_failing = true;
    rig.answer(JID, "early", json!({}));
    rig.wait(seconds(3));
    rig.is_cache_failing = false;
    rig.answer(JID, "web", json!({}));
    assert_eq!([0, 1].map(|upper| arrived(&mut rig, upper)), [0, 1]);
}

#[test]
fn an_announcement_is_the_record_although_the_bare_list_was_looked_up_first() {
    let mut rig = Rig::new();
    rig.fire(JID, json!({"minions": ["web1", "web2"]}));
    rig.run();
    rig.announce(JID, &["web1", "web2"]);
    rig.answer(JID, "web1", json!({}));
    assert_eq!(
        (rig.returns(0)[0].get("tgt"), &to_json(&rig.uppers[0].loads[JID])["tgt"]),
        (None, &json!("*"))
    );
}

#[test]
fn a_request_that_was_in_flight_to_a_dead_master_fails_over_too() {
    let mut rig = two_masters();
    rig.answer(JID, "first", json!({}));
    rig.wait(seconds(1));
    rig.answer(JID, "web", json!({}));
    let (ticket, _) = rig.next_request(0).unwrap();
    rig.link(0, LinkState::Connecting);
    rig.wait(seconds(10));
    rig.end_request(0, ticket, Outcome::Unknown("silent".into()));
    rig.wait(seconds(1));
    assert_eq!(arrived(&mut rig, 1), 1);
}

#[test]
fn spooled_returns_fail_over_with_their_record_unless_their_master_has_a_claim() {
    let mut rig = Rig::with(2, |settings| settings.relay.spool_dir = Some("/nonexistent".into()));
    (0..2).for_each(|upper| rig.link(upper, LinkState::Connecting));
    rig.publish(0, "claimed", json!({}));
    rig.loads.insert(JID.into(), json!({"cmd": "publish", "tgt": "G@role:web", "fun": "f"}));
    ["claimed", JID].into_iter().for_each(|jid| rig.answer(jid, "web", json!({})));
    rig.run();
    let updates: Vec<_> = rig.take_updates().collect();
    rig.restart(false);
    rig.link(0, LinkState::Connecting);
    for update in updates {
        if let RecoveryUpdate::Queued { upper, payload, .. } = update {
            rig.relay.restore_item(upper, payload, rig.now).unwrap();
        }
    }
    rig.wait(seconds(6));
    assert_eq!(column(&rig.returns(1), "jid"), json!([JID]));
    assert_eq!(to_json(&rig.uppers[1].loads[JID])["tgt"], "G@role:web");
}

#[test]
fn what_is_fed_in_while_there_is_room_fits_the_queue_once_its_job_is_known() {
    let mut rig = Rig::with(1, |settings| settings.relay.queue_max_bytes = 200_000);
    while rig.relay.has_room(UpperId::new(0)) {
        rig.answer(JID, "web", json!({"return": "x".repeat(5000)}));
    }
    assert_eq!((arrived(&mut rig, 0) > 10, rig.status().uppers[0].returns.dropped["queue_full"]), (true, 0));
}

/// For how many seconds the relay asks again, if each read gives `answer`.
fn asks_for(rig: &mut Rig, answer: fn() -> LookupAnswer) -> u64 {
    let began = rig.now.mono;
    while let Some(Action::LookUp { lookup, after }) =
        rig.take(|action| matches!(action, Action::LookUp { .. }))
    {
        rig.now = rig.now + after;
        rig.relay.on_lookup(lookup, answer(), rig.now);
    }
    (rig.now.mono - began).as_secs()
}

#[test]
fn the_job_cache_is_waited_for_only_where_the_master_is_about_to_write() {
    let mut rig = Rig::new();
    rig.answer("scheduled", "web", json!({}));
    assert_eq!(asks_for(&mut rig, || LookupAnswer::Absent), 0);
    rig.announce(JID, &["web"]);
    assert_eq!(asks_for(&mut rig, || LookupAnswer::Absent), 3);
    rig.answer(JID, "web", json!({"return": "VALUE_TRIMMED"}));
    assert_eq!((asks_for(&mut rig, || LookupAnswer::Absent), arrived(&mut rig, 0)), (10, 2));
}

#[test]
fn a_failing_job_cache_is_waited_for_longest_where_it_decides_the_route() {
    for (uppers, seconds) in [(1, 3), (2, 120)] {
        let mut rig = Rig::with(uppers, |_| {});
        rig.answer(JID, "web", json!({}));
        assert_eq!(asks_for(&mut rig, || LookupAnswer::Failed(ErrorKind::TimedOut.into())), seconds);
    }
}
