//! Batches, failures and a full queue.

use super::master::POISON;
use super::*;

pub fn answer_many(rig: &mut Rig, jid: &str, count: usize) {
    (0..count).for_each(|n| rig.answer(jid, &format!("web{n}"), json!({"return": n})));
}

pub fn rig_with_job(change: impl FnOnce(&mut Settings)) -> Rig {
    let mut rig = Rig::with(1, change);
    rig.publish(0, JID, json!({}));
    rig
}

pub fn requests(rig: &mut Rig) -> Vec<(u64, Request)> {
    std::iter::from_fn(|| rig.next_request(0)).collect()
}

#[test]
fn a_return_leaves_at_once_but_after_its_list() {
    let mut rig = rig_with_job(|settings| settings.mode = crate::config::Mode::Cluster);
    rig.announce(JID, &["web0"]);
    answer_many(&mut rig, JID, 1);
    let [(ticket, list)] = requests(&mut rig).try_into().unwrap();
    rig.end_request(0, ticket, Outcome::Done);
    assert_eq!((list.command, requests(&mut rig)[0].1.command), ("_minion_event", "_syndic_return"));
}

#[test]
fn the_relay_is_behind_only_while_each_upper_master_is() {
    let mut rig = Rig::with(2, |_| {});
    for (upper, jid) in [JID, "20260101010203000005"].into_iter().enumerate() {
        assert!(!rig.relay.is_behind());
        rig.publish(upper, jid, json!({}));
        answer_many(&mut rig, jid, crate::relay::BEHIND_RETURNS as usize);
    }
    assert!(rig.relay.is_behind());
    rig.run();
    assert!(!rig.relay.is_behind());
}

#[test]
fn a_slow_answer_is_no_reason_to_resend() {
    let mut rig = rig_with_job(|_| {});
    answer_many(&mut rig, JID, 1);
    assert_eq!(requests(&mut rig).len(), 1);
    rig.wait(seconds(100));
    assert!(rig.returns(0).is_empty());
}

#[test]
fn an_item_known_to_make_the_master_fail_repeats_no_other() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({"return": 0}));
    rig.answer(JID, "web", json!({"fun": ["a", "b"], "retcode": 1, POISON: 1}));
    rig.fire("first", json!({}));
    rig.fire("second", json!({"jid": "1", "minions": 5, POISON: 1}));
    assert_eq!((rig.returns(0).len(), rig.uppers[0].find("first").len()), (1, 1));
}

#[test]
fn a_link_that_loses_answers_gets_only_empty_requests() {
    let mut rig = rig_with_job(|_| {});
    answer_many(&mut rig, JID, 1);
    for _ in 0..10 {
        for (ticket, request) in requests(&mut rig) {
            rig.uppers[0].handle(&request);
            rig.end_request(0, ticket, Outcome::Unknown("lost".into()));
        }
        rig.now = rig.now + seconds(10);
    }
    assert_eq!(rig.returns(0).len(), 2);
}

#[test]
fn no_request_passes_the_transports_limit() {
    let mut rig = rig_with_job(|settings| settings.relay.batch_max_bytes = usize::MAX);
    for (n, size) in [3 << 20, 1 << 20, 1 << 20, 5 << 20, 3 << 19].into_iter().enumerate() {
        rig.answer(JID, "web", json!({"return": "x".repeat(size)}));
        rig.fire(if n % 2 == 0 { "plain" } else { "syndic/low/prefixed" }, json!({"data": "x".repeat(size)}));
    }
    while let Some((ticket, request)) = rig.next_request(0) {
        assert!(request.body.size() <= REQUEST_BYTES);
        rig.end_request(0, ticket, Outcome::Done);
    }
    let upper = &rig.status().uppers[0];
    assert_eq!(
        [&upper.returns, &upper.events].map(|flow| (flow.delivered, flow.dropped["too_large"])),
        [(4, 1); 2]
    );
}

#[test]
fn a_full_queue_drops_events_first_and_notes_the_returns_it_misses() {
    let mut rig = rig_with_job(|settings| settings.relay.queue_max_bytes = 20_000);
    (0..10).for_each(|_| rig.fire("beacon", json!({})));
    answer_many(&mut rig, JID, 100);
    let missed = rig
        .take_updates()
        .filter(|update| matches!(update, RecoveryUpdate::Return(_, ReturnStep::Missed(_))))
        .count();
    let upper = rig.status().uppers.remove(0);
    assert!(upper.queue_bytes <= 20_000 && missed > 0);
    assert_eq!(
        (upper.events.dropped["queue_full"], upper.returns.dropped["queue_full"]),
        (10, missed as u64)
    );
    assert_eq!(rig.returns(0).len(), 100 - missed);
}

#[test]
fn a_live_job_overtakes_a_backlog_that_fills_the_queue() {
    let mut rig = rig_with_job(|settings| settings.relay.queue_max_bytes = 1 << 20);
    rig.link(0, LinkState::Connecting);
    answer_many(&mut rig, JID, 5000);
    rig.wait(seconds(30));
    rig.link(0, LinkState::Connected);
    rig.now = rig.now + seconds(5);
    let mut flying = requests(&mut rig);
    // Batches go one at a time until the master is calm and they have grown.
    while let [(ticket, _)] = flying[..] {
        rig.end_request(0, ticket, Outcome::Done);
        flying = requests(&mut rig);
    }
    assert_eq!(flying.len(), 2, "the backlog leaves one of three slots free");
    rig.publish(0, "live", json!({}));
    rig.announce("live", &["web0"]);
    answer_many(&mut rig, "live", 1);
    assert!(rig.returns(0).iter().any(|ret| ret["jid"] == "live"));
    assert!(rig.status().uppers[0].returns.queued > 1000);
}

#[test]
fn one_minions_returns_keep_their_order_across_jobs() {
    let mut rig = Rig::new();
    for job in 0..3 {
        rig.publish(0, &job.to_string(), json!({}));
        answer_many(&mut rig, &job.to_string(), 200);
    }
    while !rig.relay.is_drained() {
        for (ticket, request) in requests(&mut rig).into_iter().rev() {
            let outcome = rig.uppers[0].handle(&request);
            rig.end_request(0, ticket, outcome);
        }
    }
    for n in 0..200 {
        assert_eq!(column(&rig.uppers[0].find(&format!("*/ret/web{n}")), "jid"), json!(["0", "1", "2"]));
    }
}
