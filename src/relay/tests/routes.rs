//! Which upper master gets a return, and what its job cache is told.

use super::*;
use crate::config::Failover;

fn counts(rig: &mut Rig) -> [usize; 2] {
    [0, 1].map(|upper| rig.returns(upper).len())
}

fn ordered() -> Rig {
    Rig::with(2, |settings| settings.failover = Failover::Ordered)
}

fn stored_load(kwargs: Json) -> Json {
    json!({"cmd": "publish", "jid": JID, "fun": "f", "arg": [1], "tgt": "*", "tgt_type": "glob", "user": "bob", "ret": "", "key": "secret", "kwargs": kwargs})
}

#[test]
fn a_return_waits_for_the_master_that_asked_whatever_it_names() {
    let mut rig = ordered();
    rig.publish(1, JID, json!({}));
    let record = rig.uppers[1].loads[JID].clone();
    rig.link(1, LinkState::Connecting);
    rig.answer(JID, "web", json!({"master_id": "top0"}));
    rig.wait(seconds(60));
    rig.link(1, LinkState::Connected);
    assert_eq!((counts(&mut rig), &rig.uppers[1].loads[JID]), ([0, 1], &record));
}

#[test]
fn the_lower_job_cache_has_the_route_of_a_job_that_the_table_forgot() {
    let mut rig = Rig::with(2, |settings| settings.relay.job_table_max_bytes = 8000);
    rig.publish(1, JID, json!({}));
    let kwargs = rig.published()[0]["kwargs"].clone();
    rig.loads.insert(JID.into(), stored_load(kwargs));
    (0..100).for_each(|n| rig.publish(0, &format!("other{n}"), json!({})));
    assert!(rig.status().job_table.bytes <= 8000 && rig.relay.jobs.get(JID).is_none());
    rig.answer(JID, "web", json!({"master_id": "top0"}));
    assert_eq!(counts(&mut rig), [0, 1]);
    assert_eq!(to_json(&rig.uppers[1].loads[JID])["user"], "ann");
}

#[test]
fn a_job_begun_below_is_recorded_without_its_credentials() {
    let mut rig = Rig::new();
    rig.loads.insert(JID.into(), stored_load(json!({"password": "secret", "metadata": {"a": 1}})));
    rig.announce(JID, &["web", "db"]);
    ["web", "db"].into_iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    assert_eq!(rig.returns(0).len(), 2);
    let public = json!({"cmd": "absent", "key": "absent", "kwargs": "absent", "metadata": {"a": 1}});
    assert_eq!(to_json(&rig.uppers[0].loads[JID]), merged(stored_load(json!({})), public));
    assert_eq!(rig.uppers[0].lists[JID], json!(["web", "db"]));
}

#[test]
fn with_no_job_cache_the_announcement_is_the_record_unless_a_minion_made_it() {
    let mut rig = Rig::new();
    rig.announce(JID, &["web"]);
    rig.fire("salt/job/forged/new", json!({"cmd": "_minion_event", "tgt": "*", "fun": "f", "minions": []}));
    rig.answer("forged", "web", json!({}));
    rig.run();
    assert_eq!(to_json(&rig.uppers[0].loads[JID])["user"], "bob");
    assert_eq!(to_json(&rig.uppers[0].loads["forged"])["tgt"], "web");
}

#[test]
fn a_load_that_a_minion_or_another_syndic_wrote_does_not_replace_the_record_above() {
    for load in [merged(stored_load(json!({})), json!({"return": 1})), stored_load(json!({"user": "ann"}))] {
        let mut rig = Rig::new();
        rig.uppers[0].loads.insert(JID.into(), from_json(&json!({"tgt": "theirs"})));
        rig.loads.insert(JID.into(), load);
        rig.answer(JID, "web", json!({}));
        assert_eq!((rig.returns(0).len(), to_json(&rig.uppers[0].loads[JID])), (1, json!({"tgt": "theirs"})));
    }
}

#[test]
fn a_job_on_no_record_delivers_every_return_and_lists_who_answered() {
    let mut rig = Rig::new();
    (0..20).for_each(|n| rig.answer(JID, &format!("web{n}"), json!({"fun_args": ["a"]})));
    rig.wait(seconds(1));
    let returns = rig.returns(0);
    assert_eq!((returns.len(), returns.iter().filter(|ret| ret.get("tgt").is_some()).count()), (20, 1));
    assert_eq!(to_json(&rig.uppers[0].loads[JID])["arg"], json!(["a"]));
    assert_eq!(rig.uppers[0].lists[JID].as_array().unwrap().len(), 20);
}

#[test]
fn a_return_of_nobodys_job_follows_its_master_id_or_else_the_order() {
    let mut rig = ordered();
    rig.answer("one", "web", json!({"master_id": "top1"}));
    rig.answer("two", "web", json!({"master_id": "elsewhere"}));
    assert_eq!(counts(&mut rig), [1, 1]);
    rig.link(0, LinkState::Connecting);
    rig.answer("two", "db", json!({}));
    assert_eq!(counts(&mut rig), [1, 2]);
}

#[test]
fn random_failover_spreads_jobs_but_keeps_each_together() {
    let mut rig = Rig::with(2, |_| {});
    (0..60).for_each(|n| rig.answer(&format!("job{}", n / 3), &format!("web{n}"), json!({})));
    let [first, second] = counts(&mut rig);
    assert!(first > 0 && second > 0 && first + second == 60);
    assert_eq!(rig.uppers[0].loads.len() + rig.uppers[1].loads.len(), 20);
}

#[test]
fn returns_queued_for_a_master_that_stays_down_move_with_their_record() {
    let mut rig = ordered();
    (0..2).for_each(|upper| rig.link(upper, LinkState::Connecting));
    rig.announce(JID, &["web", "db"]);
    ["web", "db"].into_iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    rig.run();
    rig.link(1, LinkState::Connected);
    rig.wait(seconds(6));
    assert_eq!((counts(&mut rig), &to_json(&rig.uppers[1].loads[JID])["user"]), ([0, 2], &json!("bob")));
    assert_eq!(rig.status().uppers[0].returns.dropped["failed_over"], 2);
}

#[test]
fn forward_all_events_gives_the_other_masters_a_copy_and_a_record() {
    let mut rig = Rig::with(2, |settings| settings.forward_all_events = true);
    rig.publish(0, JID, json!({"ret_kwargs": {"password": "secret"}}));
    ["web", "db"].into_iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    assert_eq!(counts(&mut rig), [2, 2]);
    let record = to_json(&rig.uppers[1].loads[JID]);
    assert_eq!((&record["user"], record.get("ret_kwargs")), (&json!("ann"), None));
}

#[test]
fn a_rebuilt_return_is_left_to_the_master_with_a_claim_and_otherwise_routed_as_a_live_one() {
    let mut rig = ordered();
    rig.publish(1, JID, json!({}));
    for (jid, upper) in [(JID, 0), (JID, 1), ("nobodys", 1)] {
        let body = Event::body(&format!("salt/job/{jid}/ret/web"), &from_json(&clean_return(jid, "web")));
        rig.relay.on_event(&body, Source::JobCache { only_upper: Some(UpperId::new(upper)) }, rig.now);
    }
    assert_eq!(counts(&mut rig), [1, 1]);
    assert_eq!(
        (&rig.returns(1)[0]["_relay"]["rebuilt"], &rig.returns(0)[0]["jid"]),
        (&json!(true), &json!("nobodys"))
    );
}

#[test]
fn a_return_in_doubt_makes_a_lookup_that_is_already_open_patient() {
    let mut rig = Rig::with(2, |_| {});
    let jid = crate::salt::ids::Jid::new(JID).unwrap();
    rig.relay.up.resolver.ask_for_record(jid, false, &mut rig.relay.outbox, rig.now);
    rig.answer(JID, "web1", json!({}));
    let lookup = rig.take_lookups().remove(0);
    rig.now = rig.now + seconds(10);
    rig.relay.on_lookup(lookup.clone(), LookupAnswer::Failed(ErrorKind::TimedOut.into()), rig.now);
    assert_eq!((rig.take_lookups(), rig.status().lower.waiting), (vec![lookup], 1));
}
