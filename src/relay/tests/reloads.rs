//! Settings that change while the relay runs.

use std::collections::BTreeMap;

use super::policy::allowing;
use super::*;
use crate::config::Failover;

impl Rig {
    /// Reloads with the masters that have these numbers, and gives the links that the relay then asks for.
    pub(super) fn reload(&mut self, list: &[usize], change: impl FnOnce(&mut Settings)) -> Vec<usize> {
        let all = settings(list.iter().max().unwrap() + 1).uppers;
        let uppers = list.iter().map(|&number| all[number].clone()).collect();
        let mut next = Settings { uppers, ..Settings::clone(&self.relay.settings) };
        change(&mut next);
        self.relay.reload(&next, self.now).unwrap();
        self.uppers.resize_with(self.relay.settings.uppers.len(), Master::default);
        let connect = || match self.take(|action| matches!(action, Action::Connect(..)))? {
            Action::Connect(upper, _) => Some(upper.index()),
            _ => None,
        };
        std::iter::from_fn(connect).collect()
    }

    fn ended_link(&mut self) -> Option<usize> {
        match self.take(|action| matches!(action, Action::Disconnect(_)))? {
            Action::Disconnect(upper) => Some(upper.index()),
            _ => None,
        }
    }

    fn shown_uppers(&self) -> Vec<String> {
        self.status().uppers.into_iter().map(|upper| upper.name).collect()
    }
}

#[test]
fn the_policy_and_the_event_filters_apply_to_what_comes_next() {
    let mut rig = Rig::new();
    rig.fire("app/before", json!({}));
    rig.reload(&[0], |settings| {
        settings.relay.events_exclude = vec!["app/*".parse().unwrap()];
        settings.relay.jobs_allow = allowing("*", &[]);
    });
    rig.fire("app/after", json!({}));
    rig.publish(0, JID, json!({}));
    rig.run();
    assert_eq!((rig.uppers[0].find("app/*").len(), rig.published().len()), (1, 0));
}

#[test]
fn an_added_master_is_served_in_its_place_on_the_list() {
    let mut rig = Rig::with(1, |settings| settings.failover = Failover::Ordered);
    assert_eq!(rig.reload(&[1, 0], |_| {}), [1]);
    rig.link(1, LinkState::Connected);
    rig.publish(0, JID, json!({}));
    rig.publish(1, "2", json!({}));
    [JID, "2", "below"].into_iter().for_each(|jid| rig.answer(jid, "web", json!({})));
    assert_eq!(column(&rig.returns(0), "jid"), json!([JID]));
    assert_eq!(column(&rig.returns(1), "jid"), json!(["2", "below"]));
    assert_eq!(rig.shown_uppers(), ["top1", "top0"]);
}

#[test]
fn a_removed_master_runs_nothing_more_but_gets_its_returns_until_its_link_ends() {
    let mut rig = Rig::with(2, |_| {});
    rig.publish(0, JID, json!({}));
    rig.published();
    rig.reload(&[1], |_| {});
    rig.publish(0, "2", json!({}));
    rig.fire("app/event", json!({}));
    rig.answer(JID, "quick", json!({}));
    rig.wait(seconds(9));
    assert_eq!((rig.published().len(), rig.ended_link()), (0, None));
    rig.wait(seconds(2));
    assert_eq!((rig.ended_link(), rig.shown_uppers()), (Some(0), vec!["top1".into()]));

    ["slow", "slower"].into_iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    assert_eq!(column(&rig.returns(0), "id"), json!(["quick"]));
    assert_eq!((rig.uppers[1].stored.len(), rig.relay.is_drained()), (2, true));
    assert_eq!([0, 1].map(|upper| rig.uppers[upper].find("app/event").len()), [0, 1]);
}

#[test]
fn the_backlog_of_a_dead_master_goes_to_the_one_that_replaces_it() {
    for copies in [false, true] {
        let mut rig = Rig::with(1, |settings| settings.forward_all_events = copies);
        rig.publish(0, JID, json!({}));
        rig.link(0, LinkState::Connecting);
        super::delivery::answer_many(&mut rig, JID, 50);
        rig.fire("app/event", json!({}));
        rig.wait(seconds(1));
        rig.reload(&[1], |_| {});
        rig.link(1, LinkState::Connected);
        rig.wait(seconds(11));
        assert_eq!((rig.uppers[1].stored.len(), rig.returns(1).len()), (50, 50));
        assert_eq!(rig.status().lower.skipped["master_gone"], 1);
    }
}

#[test]
fn a_request_in_flight_to_a_removed_master_is_waited_for_and_then_goes_to_another() {
    let mut rig = Rig::with(2, |_| {});
    rig.publish(0, JID, json!({}));
    rig.answer(JID, "web", json!({}));
    rig.next_request(0).unwrap();
    rig.reload(&[1], |_| {});
    rig.wait(seconds(24));
    assert_eq!((rig.ended_link(), rig.returns(1).len()), (None, 0));
    rig.wait(seconds(2));
    assert_eq!((rig.ended_link(), rig.returns(1).len()), (Some(0), 1));
}

#[test]
fn too_many_masters_change_nothing() {
    let mut rig = Rig::new();
    let mut next = settings(65);
    next.uppers.remove(0);
    assert!(rig.relay.reload(&next, rig.now).is_err());
    assert_eq!(rig.shown_uppers(), ["top0"]);
}

fn is_stored(master: &Master, ret: &Json) -> bool {
    master.stored.contains(&(ret["jid"].as_str().unwrap().into(), ret["id"].as_str().unwrap().into()))
}

#[test]
fn whatever_the_list_and_the_links_do_each_return_is_stored_and_none_comes_twice() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let copies = seed % 4 == 0;
        let mut rig = Rig::with(3, |settings| settings.forward_all_events = copies);
        let (mut jobs, mut fired) = (vec!["below".to_owned()], 0);
        for step in 0..60 {
            let upper = random.choice(rig.relay.outbox.linked().collect::<Vec<_>>()).unwrap().index();
            match random.u8(..8) {
                0 => {
                    let mut list = [0, 1, 2];
                    random.shuffle(&mut list);
                    rig.reload(&list[..random.usize(1..=3)], |_| {});
                }
                1 => {
                    rig.link(upper, if random.bool() { LinkState::Connected } else { LinkState::Connecting })
                }
                2 => rig.wait(seconds(random.u64(..8))),
                3 => {
                    jobs.push(step.to_string());
                    rig.publish(upper, &step.to_string(), json!({}));
                    rig.published();
                }
                _ => {
                    fired += 1;
                    rig.answer(random.choice(&jobs).unwrap(), &format!("web{step}"), json!({}));
                }
            }
        }
        for upper in rig.relay.outbox.linked().collect::<Vec<_>>() {
            rig.link(upper.index(), LinkState::Connected);
        }
        rig.wait(seconds(30));
        let mut stored = BTreeMap::<_, usize>::new();
        for master in &rig.uppers {
            // With copies, an heir can get one from each master that has left.
            assert!(copies || master.find("*/ret/web*").len() == master.stored.len(), "seed {seed}");
            assert!(master.find("*/ret/web*").iter().all(|ret| is_stored(master, ret)), "seed {seed}");
            master.stored.iter().for_each(|key| *stored.entry(key).or_default() += 1);
        }
        assert!(stored.len() == fired && rig.relay.is_drained(), "seed {seed}");
        assert!(copies || stored.values().all(|&count| count == 1), "seed {seed}");
    }
}
