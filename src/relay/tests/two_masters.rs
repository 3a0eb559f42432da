//! One relay of a site whose minions have two masters.

use super::enrolment::ask_with;
use super::*;
use crate::salt::time::format_jid;

fn half_of_a_site() -> Rig {
    let mut rig = Rig::with(2, |settings| settings.site = "fra1".into());
    ask_with(&mut rig, json!({"has_partner": true}), json!({}));
    rig
}

/// How often it has come under its own tag, and whether each prefixed one is a copy.
fn arrivals(rig: &mut Rig, upper: usize, tag: &str) -> (usize, Vec<bool>) {
    rig.run();
    let prefixed = rig.uppers[upper].find(&format!("syndic/relay/{tag}"));
    let copies = prefixed.iter().map(|event| event["_relay"]["copy"]["site"] == "fra1").collect();
    (rig.uppers[upper].find(tag).len(), copies)
}

#[test]
fn the_bare_tag_is_left_only_to_an_engine_that_knows_of_a_partner() {
    let mut rig = half_of_a_site();
    rig.fire("app/one", json!({}));
    rig.wait(seconds(6));
    assert_eq!(arrivals(&mut rig, 0, "app/one"), (0, vec![true]));
    assert_eq!(arrivals(&mut rig, 1, "app/one"), (1, vec![false]));
    ask_with(&mut rig, json!({"has_partner": false}), json!({}));
    rig.fire("app/two", json!({}));
    assert_eq!(arrivals(&mut rig, 0, "app/two"), (1, vec![false]));
}

#[test]
fn events_wait_for_the_engine_after_a_new_connection_and_returns_do_not() {
    for has_engine in [true, false] {
        let mut rig = half_of_a_site();
        rig.link(0, LinkState::Connecting);
        rig.publish(0, JID, json!({}));
        rig.fire("app/held", json!({}));
        rig.answer(JID, "web1", json!({}));
        rig.link(0, LinkState::Connected);
        rig.wait(seconds(50));
        assert_eq!((arrivals(&mut rig, 0, "app/held"), rig.returns(0).len()), ((0, vec![]), 1));
        if has_engine {
            ask_with(&mut rig, json!({"has_partner": true}), json!({}));
        }
        rig.wait(seconds(11));
        assert_eq!(arrivals(&mut rig, 0, "app/held"), (usize::from(!has_engine), vec![has_engine]));
    }
}

#[test]
fn a_job_whose_timeout_passed_while_the_relay_stood_still_is_left_to_its_partner() {
    for has_partner in [true, false] {
        let mut rig = Rig::new();
        ask_with(&mut rig, json!({"has_partner": has_partner}), json!({}));
        rig.wait(seconds(1));
        let jids = [1, 58].map(|after| format_jid(rig.now.wall + seconds(after)));
        rig.now = rig.now + seconds(60);
        jids.iter().for_each(|jid| rig.publish(0, jid, json!({})));
        assert_eq!(column(&rig.published(), "jid"), json!(jids[usize::from(has_partner)..]));
        rig.wait(seconds(1));
        assert_eq!(rig.returns(0), Vec::<Json>::new(), "no minion is said to have failed");
    }
}
