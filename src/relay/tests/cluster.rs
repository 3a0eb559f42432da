//! A relay on each of two members of a lower cluster.

use super::*;
use crate::config::{BusAddress, ClusterSettings};
use crate::salt::time::format_stamp;

const MEMBERS: [&str; 2] = ["a", "b"];
const KEY: &[u8] = b"the cluster's key";

/// Each relay has a pretend `top0` of its own, and the two stand for one master.
struct Pair {
    rigs: [Rig; 2],
    is_alive: [bool; 2],
    /// Whether its requests are answered.
    is_heard: [bool; 2],
}

impl Pair {
    fn new() -> Self {
        Self::with_keys([KEY; 2])
    }

    fn with_keys(keys: [&[u8]; 2]) -> Self {
        let rigs = [0, 1].map(|n| {
            let mut rig = Rig::with(1, |settings| {
                let bus_inlet = BusAddress::Unix("/nonexistent".into());
                settings.id = format!("relay-{}", MEMBERS[n]);
                settings.lower.cluster = Some(ClusterSettings { bus_inlet, key_file: "/nonexistent".into() });
            });
            rig.relay.on_cluster_key(keys[n]);
            rig.publish(0, JID, json!({}));
            rig.published();
            rig
        });
        let mut pair = Self { rigs, is_alive: [true; 2], is_heard: [true; 2] };
        pair.wait(4);
        pair
    }

    /// The other member gets the event too, marked as a peer's.
    fn fire(&mut self, member: usize, tag: &str, data: Json) {
        // No two events have the same stamp.
        self.rigs.iter_mut().for_each(|rig| rig.now = rig.now + Duration::from_micros(1));
        let data = merged(data, json!({"_stamp": format_stamp(self.rigs[0].now.wall)}));
        for n in (0..2).filter(|&n| self.is_alive[n]) {
            let peer = if n == member { "absent" } else { MEMBERS[member] };
            self.rigs[n].fire(tag, merged(data.clone(), json!({"__peer_id": peer})));
        }
    }

    /// A minion of that member returns, and sends an event.
    fn traffic(&mut self, member: usize, minion: &str) {
        self.fire(member, &format!("salt/job/{JID}/ret/{minion}"), clean_return(JID, minion));
        self.fire(member, "app/done", json!({"id": minion}));
    }

    fn wait(&mut self, time: u64) {
        for n in (0..2).cycle().take(2 * (seconds(time).as_millis() / TICK.as_millis()) as usize) {
            let rig = &mut self.rigs[n];
            rig.now = rig.now + TICK;
            if !self.is_alive[n] {
                continue;
            }
            rig.relay.tick(&RecoveryStatus::default(), rig.now);
            match self.is_heard[n] {
                true => rig.run(),
                false => rig.relay.outbox.start_requests(&rig.relay.jobs, rig.now),
            }
            rig.relay.cluster.beat(&mut rig.relay.outbox, rig.now);
            if let Some(Action::FireBelow(body)) = rig.take(|action| matches!(action, Action::FireBelow(_))) {
                let (tag, data) = Event::split(&body).unwrap();
                self.fire(n, tag, to_json(data));
            }
        }
    }

    /// The minions whose return each relay has delivered. Their events must have gone the same way.
    fn carried(&self) -> Json {
        let of = |glob| json!(self.rigs.each_ref().map(|rig| column(&rig.uppers[0].find(glob), "id")));
        assert_eq!(of("salt/job/*/ret/*"), of("app/done"));
        of("app/done")
    }

    fn standby(&self) -> [u64; 2] {
        self.rigs.each_ref().map(|rig| rig.status().lower.cluster.unwrap().standby)
    }
}

#[test]
fn each_relay_carries_its_own_member_and_forgets_what_the_other_has_delivered() {
    let mut pair = Pair::new();
    pair.traffic(0, "web1");
    pair.traffic(1, "web2");
    assert_eq!(pair.standby(), [2, 2]);
    pair.wait(1);
    assert_eq!(pair.standby(), [0, 0]);
    pair.is_alive[0] = false;
    pair.wait(30);
    assert_eq!(pair.carried(), json!([["web1"], ["web2"]]));
    assert_eq!(pair.rigs[1].uppers[0].find("*syndic_relay/cluster"), Vec::<Json>::new());
}

#[test]
fn the_member_of_a_dead_relay_is_carried_within_ten_seconds() {
    let mut pair = Pair::new();
    pair.traffic(0, "queued");
    pair.is_alive[0] = false;
    pair.traffic(0, "gap");
    pair.wait(10);
    assert_eq!(pair.carried(), json!([[], ["queued", "gap"]]));
    pair.traffic(0, "later");
    pair.wait(1);
    assert_eq!(pair.carried(), json!([[], ["queued", "gap", "later"]]));
}

#[test]
fn a_relay_that_is_cut_off_repeats_only_its_requests_in_flight() {
    let mut pair = Pair::new();
    pair.rigs[0].link(0, LinkState::Connecting);
    pair.traffic(0, "down");
    pair.wait(3);
    pair.rigs[0].link(0, LinkState::Connected);
    pair.wait(10);
    assert_eq!(pair.carried(), json!([[], ["down"]]));

    pair.is_heard[0] = false;
    pair.traffic(0, "flying");
    pair.wait(10);
    pair.traffic(0, "behind");
    pair.wait(1);
    pair.is_heard[0] = true;
    pair.wait(10);
    assert_eq!(pair.carried(), json!([["flying"], ["down", "flying", "behind"]]));
}

#[test]
fn what_a_live_relay_has_missed_goes_through_the_other() {
    let mut pair = Pair::new();
    pair.is_alive[0] = false;
    pair.traffic(0, "missed");
    pair.is_alive[0] = true;
    pair.wait(10);
    assert_eq!(pair.carried(), json!([[], ["missed"]]));
}

#[test]
fn a_beat_that_is_signed_with_another_key_makes_no_relay_give_anything_up() {
    let mut pair = Pair::with_keys([KEY, b"a minion's guess"]);
    pair.traffic(1, "web2");
    pair.wait(1);
    assert_eq!(pair.carried(), json!([["web2"], ["web2"]]));
}

#[test]
fn a_full_standby_leaves_returns_to_catch_up_and_counts_the_events() {
    let mut pair = Pair::new();
    pair.is_alive[0] = false;
    for _ in 0..17 {
        pair.fire(0, "app/large", json!({"text": "x".repeat(1_000_000)}));
    }
    let large = merged(clean_return(JID, "web1"), json!({"return": "x".repeat(1_000_000)}));
    pair.fire(0, &format!("salt/job/{JID}/ret/web1"), large);
    pair.wait(10);
    let rig = &mut pair.rigs[1];
    assert_eq!(rig.uppers[0].find("app/large").len(), 16);
    assert_eq!(json!(rig.status().lower.skipped)["standby_full"], 1);
    let is_missed =
        |update: &RecoveryUpdate| matches!(update, RecoveryUpdate::Return(_, ReturnStep::Missed(_)));
    assert_eq!(rig.take_updates().filter(is_missed).count(), 1);
}
