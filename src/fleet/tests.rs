use serde_json::{Value as Json, json};

use super::*;
use crate::salt::msgpack::testing::from_json;
use crate::status::{LinkState, LowerStatus, UpperStatus};

fn fleet(syndics: &[&str], now: Now) -> Fleet {
    let mut fleet = Fleet::default();
    let syndics = syndics.iter().map(|id| id.to_string()).collect();
    fleet.on_files(SitesOnFile { syndics, ..SitesOnFile::default() }, now);
    fleet
}

fn beat(fleet: &mut Fleet, path: &str, change: impl FnOnce(&mut Heartbeat), now: Instant) {
    let hops: Vec<_> = path.rsplit('/').collect();
    let mut heartbeat = Heartbeat {
        interval_seconds: 60.0,
        lower: LowerStatus { connected: true, ..LowerStatus::default() },
        uppers: vec![UpperStatus { state: LinkState::Connected, ..UpperStatus::default() }],
        ..Heartbeat::default()
    };
    change(&mut heartbeat);
    let mut data = json!(heartbeat);
    data["_relay"] = json!({"hops": hops});
    fleet.on_event(&Event::body(&format!("syndic/{}/heartbeat", hops[0]), &from_json(&data)), now);
}

fn rows(fleet: &Fleet, now: Instant) -> Json {
    fleet
        .status(now)
        .sites
        .iter()
        .map(|site| format!("{} {}", site.path.join("/"), site.state.name()))
        .collect()
}

#[test]
fn a_region_has_the_place_of_its_worst_site() {
    let now = Now::read();
    let (mut fleet, later) =
        (fleet(&["a", "eu", "stalled", "stock"], now), now.mono + Duration::from_secs(151));
    beat(&mut fleet, "eu/old", |_| {}, now.mono);
    beat(&mut fleet, "eu", |beat| beat.lower.relays = vec!["new".into(), "old".into()], later);
    beat(&mut fleet, "stalled", |beat| beat.lower.stalled = true, later);
    ["eu/new", "a"].into_iter().for_each(|path| beat(&mut fleet, path, |_| {}, later));
    assert_eq!(
        rows(&fleet, later),
        json!(["eu up", "eu/old down", "eu/new up", "stalled up", "stock unheard", "a up"])
    );
}

#[test]
fn a_made_up_site_is_not_shown_and_is_forgotten() {
    let now = Now::read();
    let mut fleet = fleet(&["a"], now);
    ["made-up", "a/made-up", "a"].into_iter().for_each(|path| beat(&mut fleet, path, |_| {}, now.mono));
    fleet.on_event(&Event::body("syndic/a/heartbeat", &from_json(&json!({"v": "?"}))), now.mono);
    assert_eq!(rows(&fleet, now.mono), json!(["a up"]));
    fleet.on_files(SitesOnFile { syndics: vec!["a".into()], ..SitesOnFile::default() }, now + UNLISTED_FOR);
    assert_eq!(fleet.heard.len(), 1);
}

#[test]
fn losses_leave_out_what_was_not_lost_and_cannot_overflow() {
    let now = Now::read();
    let mut fleet = fleet(&["a"], now);
    let mut losses = |skipped: u64| {
        let change = |beat: &mut Heartbeat| {
            beat.lower.skipped = [("malformed".into(), skipped)].into();
            beat.uppers[0].returns.dropped = [("queue_full".into(), 2), ("failed_over".into(), 50)].into();
            beat.uppers[0].jobs = [("missed".into(), 4), ("published".into(), 50)].into();
        };
        beat(&mut fleet, "a", change, now.mono);
        fleet.status(now.mono).sites[0].losses
    };
    assert_eq!([losses(1), losses(u64::MAX)], [Some(7), Some(u64::MAX)]);
}

#[test]
fn a_site_is_degraded_while_one_of_its_relays_lives() {
    let now = Now::read();
    let (mut fleet, patience) = (fleet(&["a", "b", "c"], now), Duration::from_secs(151));
    let in_site = |beat: &mut Heartbeat| beat.site = "fra1".into();
    ["a", "b"].into_iter().for_each(|path| beat(&mut fleet, path, in_site, now.mono));
    beat(&mut fleet, "c", |_| {}, now.mono);
    assert_eq!(rows(&fleet, now.mono), json!(["a up", "b up", "c up"]));
    beat(&mut fleet, "b", |beat| (beat.site, beat.lower.connected) = ("fra1".into(), false), now.mono);
    assert_eq!(rows(&fleet, now.mono), json!(["b degraded", "a degraded", "c up"]));
    beat(&mut fleet, "b", in_site, now.mono + patience);
    assert_eq!(rows(&fleet, now.mono + patience), json!(["c down", "a degraded", "b degraded"]));
    assert_eq!(rows(&fleet, now.mono + patience * 2), json!(["a down", "b down", "c down"]));
}
