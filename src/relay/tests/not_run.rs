//! What the caller of a job is told when the lower master does not take it.

use super::*;

fn site() -> Rig {
    let mut rig = Rig::with(1, |settings| settings.id = "relay".into());
    rig.minions_on_file = Some(vec!["db1", "web1", "web2"]);
    rig
}

fn refusal() -> Published {
    Published::Refused { name: "AuthorizationError".into(), message: "not allowed".into() }
}

/// The returns that go up for a job to which the lower master gives this answer.
fn returns_after(rig: &mut Rig, job: Json, answer: Published) -> Vec<Json> {
    rig.publish(0, JID, job);
    rig.next_publish().unwrap();
    rig.relay.on_published(answer, rig.now);
    rig.returns(0)
}

fn called_missing(rig: &Rig) -> Json {
    rig.uppers[0].find("syndic/relay/2*").iter().filter_map(|event| event.get("missing").cloned()).collect()
}

#[test]
fn a_refused_job_fails_for_each_minion_that_it_was_meant_for() {
    let mut rig = site();
    let returns = returns_after(&mut rig, json!({"tgt": "web*", "arg": [7]}), refusal());
    assert_eq!(
        (column(&returns, "id"), &rig.uppers[0].lists[JID]),
        (json!(["web1", "web2"]), &json!(["web1", "web2"]))
    );
    for failure in &returns {
        assert_eq!((&failure["retcode"], &failure["success"]), (&json!(1), &json!(false)));
        assert_eq!((&failure["fun_args"], &failure["_relay"]["not_run"]), (&json!([7]), &json!("refused")));
        assert!(failure["return"].as_str().unwrap().ends_with("AuthorizationError: not allowed"));
    }
    assert!(returns_after(&mut site(), json!({"tgt": "mail*"}), refusal()).is_empty());
}

#[test]
fn where_its_minions_cannot_be_told_it_fails_in_the_relays_name() {
    let mut rig = site();
    rig.minions_on_file = None;
    assert_eq!(column(&returns_after(&mut rig, json!({}), refusal()), "id"), json!(["relay"]));
}

#[test]
fn a_user_whose_acl_is_for_some_minions_learns_of_no_other() {
    for (target, rules, shown) in [
        ("web*", json!([{"db*": [".*"]}, "@jobs"]), json!(["relay"])),
        ("web1", json!([{"db*": [".*"]}]), json!(["web1"])),
        ("web*", json!(["test.ping"]), json!(["web1", "web2"])),
    ] {
        let returns = returns_after(&mut site(), json!({"tgt": target, "auth_list": rules}), refusal());
        assert_eq!(column(&returns, "id"), shown);
    }
}

#[test]
fn a_job_that_may_have_run_fails_only_for_minions_that_stay_silent() {
    let mut rig = site();
    assert!(
        returns_after(&mut rig, json!({"tgt": "web*"}), Published::Unknown("no answer".into())).is_empty()
    );
    assert_eq!(called_missing(&rig), json!([["web1", "web2"]]));
}

#[test]
fn a_refused_question_fails_nobody() {
    let question = json!({"fun": "saltutil.find_job", "arg": ["1"], "tgt": ["web1"], "tgt_type": "list"});
    assert!(returns_after(&mut site(), question, refusal()).is_empty());
}

#[test]
fn a_held_job_is_expected_at_once_and_fails_at_its_timeout() {
    for is_back_in_time in [false, true] {
        let mut rig = site();
        rig.relay.on_bus_lost();
        rig.publish(0, JID, json!({"tgt": "web1"}));
        rig.wait(seconds(2));
        assert_eq!((rig.returns(0).len(), &rig.uppers[0].lists[JID]), (0, &json!(["web1"])));
        if is_back_in_time {
            rig.relay.on_bus_connected(&[], rig.now);
            rig.wait(seconds(2));
            assert_eq!(rig.published()[0]["jid"], JID);
            rig.answer(JID, "web1", json!({}));
        }
        rig.wait(seconds(4));
        assert_eq!(column(&rig.returns(0), "retcode"), json!([u8::from(!is_back_in_time)]));
    }
}

#[test]
fn a_failure_is_not_taken_for_the_return_that_catch_up_may_owe() {
    let mut rig = site();
    assert_eq!(returns_after(&mut rig, json!({"tgt": "web1"}), refusal()).len(), 1);
    assert!(!rig.take_updates().any(|update| matches!(update, RecoveryUpdate::Return(..))));
}
