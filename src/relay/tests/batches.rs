//! The batches of a 3008 CLI, which share one jid.

use super::*;

const PING: &str = "20260101010200000000";

/// A relay under 3008.7 whose minions `web1` and `web2` have answered a ping. `web3` has not.
fn pinged() -> Rig {
    let mut rig = Rig::with(1, |settings| settings.id = "relay".into());
    rig.publish(0, PING, json!({"tgt": "web*", "resource_owners": {}}));
    rig.published();
    rig.announce(PING, &["web1", "web2", "web3"]);
    ["web1", "web2"].into_iter().for_each(|minion| rig.answer(PING, minion, json!({})));
    rig.wait(seconds(2));
    rig
}

fn run_batch(rig: &mut Rig, minion: &str, changes: Json) {
    let job = json!({"tgt": [minion], "tgt_type": "list", "fun": "test.sleep", "resource_owners": {}});
    rig.publish(0, JID, merged(job, changes));
    rig.published();
    rig.announce(JID, &[minion]);
    rig.answer(JID, minion, json!({}));
    rig.run();
}

#[test]
fn the_minions_of_a_batch_are_registered_above_until_it_is_over() {
    let mut rig = pinged();
    run_batch(&mut rig, "web1", json!({}));
    rig.wait(seconds(20));
    assert_eq!(rig.uppers[0].registrations, [json!({"syndic_relay": ["web1", "web2"]})]);
    run_batch(&mut rig, "web2", json!({}));
    rig.wait(seconds(1));
    assert_eq!(rig.uppers[0].registrations[1..], [json!({"syndic_relay": []})]);

    // The command goes on at another site.
    run_batch(&mut rig, "web9", json!({}));
    rig.wait(seconds(100));
    assert_eq!(rig.uppers[0].registrations.len(), 2);
}

#[test]
fn or_until_its_command_has_gone_silent() {
    let mut rig = pinged();
    run_batch(&mut rig, "web1", json!({}));
    rig.wait(seconds(31));
    assert_eq!(rig.uppers[0].registrations[1..], [json!({"syndic_relay": []})]);
}

#[test]
fn a_later_run_has_only_those_that_answered_its_own_ping() {
    let mut rig = pinged();
    ["web1", "web2"].into_iter().for_each(|minion| run_batch(&mut rig, minion, json!({})));
    rig.publish(0, "1", json!({"tgt": "web*", "resource_owners": {}}));
    rig.announce("1", &["web1", "web3"]);
    ["web1", "web3"].into_iter().for_each(|minion| rig.answer("1", minion, json!({})));
    rig.wait(seconds(1));
    rig.publish(0, "2", json!({"tgt": ["web1"], "tgt_type": "list", "resource_owners": {}}));
    rig.run();
    assert_eq!(rig.uppers[0].registrations[2..], [json!({"syndic_relay": ["web1", "web3"]})]);
}

#[test]
fn a_list_that_follows_no_ping_of_its_caller_is_no_batch() {
    for changes in
        [json!({"user": "bob"}), json!({"to": 9}), json!({"tgt": ["db1"]}), json!({"tgt": ["web1", "web2"]})]
    {
        let mut rig = pinged();
        run_batch(&mut rig, "web1", changes);
        rig.wait(seconds(100));
        assert!(rig.uppers[0].registrations.is_empty());
    }
}

#[test]
fn what_an_earlier_run_has_registered_is_taken_back() {
    let mut rig = Rig::with(1, |settings| settings.id = "relay".into());
    rig.publish(0, JID, json!({"resource_owners": {"web1": ["syndic_relay", "relay"]}}));
    rig.wait(seconds(40));
    assert_eq!(rig.uppers[0].registrations, [json!({"syndic_relay": []})]);
}
