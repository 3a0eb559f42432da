//! The exchange with an engine, and what callers are told under a master that has one.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::inventory::InventoryOutcome;
use crate::inventory::tests::MasterFolders;
use crate::salt::crypto::PrivateKey;
use crate::salt::msgpack::{MapBuilder, Value};
use crate::salt::testing::OTHER_KEY;

const QUESTION: &str = "20260101010208000001";

/// A relay with the minions web1 and web2, under two upper masters.
fn site() -> (Rig, MasterFolders) {
    let mut folders = MasterFolders::new();
    ["web1", "web2"].into_iter().for_each(|id| folders.add(id, json!({"role": "web"})));
    let rig = Rig::with(2, |settings| {
        settings.lower = LowerSettings { order_masters: true, ..folders.settings.lower.clone() }
    });
    (rig, folders)
}

pub fn ask_with(rig: &mut Rig, ask: Json, job: Json) {
    let whole = json!({"path": ["relay"], "nonce": "n", "cursor": null, "digest": null, "is_complete": false, "has_twin": false, "page_bytes": 9999});
    let asks = json!({"fun": "syndic_relay.inventory", "tgt": [], "tgt_type": "list", "arg": [{"v": 1, "asks": [merged(whole, ask)]}]});
    rig.publish(0, "1", merged(asks, job));
    rig.run();
}

/// The bodies of the proofs that have reached an upper master.
fn proofs(rig: &Rig, upper: usize) -> Vec<Vec<u8>> {
    let events = rig.uppers[upper].find("syndic/*/inventory");
    events.iter().map(|event| BASE64_STANDARD.decode(event["body"].as_str().unwrap()).unwrap()).collect()
}

fn last(rig: &Rig, kind: &str, key: &str) -> Json {
    let bodies = proofs(rig, 0);
    to_json(
        bodies
            .iter()
            .rev()
            .find_map(|body| Value::parse(body).unwrap().get(kind))
            .unwrap()
            .get(key)
            .unwrap()
            .raw(),
    )
}

/// The engine reads all, and then says whether its master has taken it.
fn enrol(rig: &mut Rig, is_complete: bool) {
    ask_with(rig, json!({}), json!({}));
    let cursor = last(rig, "page", "cursor");
    ask_with(rig, json!({"cursor": cursor, "is_complete": is_complete}), json!({}));
}

/// Runs a job that the lower master gives to web1 alone, which is slow. Gives the ids that its caller is to drop.
fn left_at_the_question(rig: &mut Rig, job: Json, asked: Json) -> Json {
    rig.publish(0, JID, merged(json!({"fun": "test.sleep", "resource_owners": {}}), job));
    rig.next_publish().unwrap();
    rig.relay.on_published(Published::Accepted { minions: vec!["web1".into()] }, rig.now);
    rig.wait(seconds(5));
    rig.publish(
        0,
        QUESTION,
        json!({"fun": "saltutil.find_job", "arg": [JID], "tgt": asked, "tgt_type": "list"}),
    );
    rig.run();
    column(&rig.uppers[0].find("salt/job/*/leave/*"), "id")
}

fn has_joined(rig: &Rig) -> bool {
    rig.uppers[0].find("syndic/relay/2*").iter().any(|list| list["minions"] == json!(["relay"]))
}

#[test]
fn only_the_master_that_asks_gets_the_inventory_and_its_news() {
    let (mut rig, mut folders) = site();
    ask_with(&mut rig, json!({"path": ["another"]}), json!({}));
    rig.wait(seconds(20));
    assert_eq!((rig.status().inventory.minions, proofs(&rig, 0).len()), (None, 0));

    enrol(&mut rig, true);
    let cursor = last(&rig, "page", "cursor");
    folders.add("web3", json!({}));
    rig.answer(JID, "web1", json!({}));
    rig.answer(JID, "made-up", json!({}));
    rig.wait(seconds(16));
    assert_ne!(last(&rig, "news", "cursor"), cursor);
    let news: Vec<_> =
        proofs(&rig, 0).iter().map(|body| String::from_utf8_lossy(body).into_owned()).skip(2).collect();
    assert!(news.concat().contains("web1") && !news.concat().contains("made-up"));
    assert!(proofs(&rig, 1).is_empty() && rig.published().is_empty());

    let sent = proofs(&rig, 0).len();
    rig.wait(seconds(120));
    rig.link(0, LinkState::Connecting);
    rig.link(0, LinkState::Connected);
    folders.add("web4", json!({}));
    rig.wait(seconds(30));
    assert_eq!((proofs(&rig, 0).len(), rig.status().uppers[0].has_extension), (sent, false));
}

#[test]
fn a_limited_user_or_a_minion_cannot_ask() {
    let (mut rig, _folders) = site();
    for job in [json!({"auth_list": [".*"]}), json!({"id": "a-peer"}), json!({"arg": []})] {
        ask_with(&mut rig, json!({}), job);
    }
    assert_eq!((proofs(&rig, 0).len(), rig.status().uppers[0].jobs["malformed"]), (0, 3));
}

#[test]
fn a_relay_below_is_vouched_for_only_with_its_accepted_key_and_to_the_master_that_asked() {
    let (mut rig, folders) = site();
    std::fs::write(folders.key("below"), OTHER_KEY.public().unwrap().pem()).unwrap();
    ask_with(&mut rig, json!({"path": ["relay", "below"]}), json!({}));
    let onward = &rig.published()[0]["arg"][0]["asks"][0];
    assert_eq!((&onward["path"], &onward["is_passed_on"]), (&json!(["below"]), &json!(true)));

    let mut fire = |key: &PrivateKey, nonce: &str| {
        let settings = Settings { id: "below".into(), ..settings(1) };
        let signed = InventoryTask::Sign("page", MapBuilder::new()).run(&settings, key);
        let Ok(InventoryOutcome::Signed(proof)) = signed else { unreachable!() };
        rig.fire_packed("syndic/below/inventory", &proof.event_data().put("nonce", nonce).finish());
        rig.run();
        (proofs(&rig, 0).len(), rig.status().inventory.dropped)
    };
    assert_eq!(
        [fire(&RELAY_KEY, "n"), fire(&OTHER_KEY, "another's"), fire(&OTHER_KEY, "n")],
        [(0, 1), (0, 1), (1, 1)]
    );
    assert!(rig.uppers[1].bus.is_empty());
}

#[test]
fn callers_get_help_until_the_master_has_every_minion() {
    for (is_complete, has_new_minion, joins) in
        [(true, false, false), (false, false, true), (true, true, true)]
    {
        let (mut rig, mut folders) = site();
        enrol(&mut rig, is_complete);
        if has_new_minion {
            folders.add("web3", json!({}));
            rig.wait(seconds(16));
        }
        left_at_the_question(&mut rig, json!({"tgt": "web1"}), json!(["web1"]));
        assert_eq!(has_joined(&rig), joins);
    }
}

#[test]
fn a_minion_that_only_the_upper_master_took_for_targeted_is_taken_out() {
    let by_pillar = json!({"tgt": "not I@role:db", "tgt_type": "compound"});
    for (is_complete, job, left) in [
        (true, by_pillar.clone(), json!(["web2"])),
        // The id may then be a direct minion's.
        (false, by_pillar, json!([])),
        (true, json!({"tgt": "web*"}), json!([])),
    ] {
        let (mut rig, _folders) = site();
        enrol(&mut rig, is_complete);
        assert_eq!(left_at_the_question(&mut rig, job, json!(["direct", "web1", "web2"])), left);
    }
}

#[test]
fn a_term_that_names_the_site_becomes_a_star_in_a_target_and_in_an_acl() {
    for (target, kind, below) in [
        (json!("G@relay_site:fra1 and G@role:web"), "compound", json!(["* and G@role:web", "compound"])),
        (json!(["not", "G@relay_site:FRA?"]), "compound", json!(["not *", "compound"])),
        (
            json!("( P|@relay_site|f.+ or G@relay_site:ams1 )"),
            "compound",
            json!(["( * or G@relay_site:ams1 )", "compound"]),
        ),
        (json!("relay_site:fra1"), "grain", json!(["*", "glob"])),
        (json!("relay_site:fra"), "grain", json!(["relay_site:fra", "grain"])),
        (json!("relay_site:fra1"), "pillar", json!(["relay_site:fra1", "pillar"])),
        (json!("not  G@x:relay_site:fra1"), "compound", json!(["not  G@x:relay_site:fra1", "compound"])),
    ] {
        let mut rig = Rig::with(1, |settings| settings.site = "fra1".into());
        let rules = json!([{"G@relay_site:fra1": ["a"]}, {"G@relay_site:ams1": ["b"]}, "c"]);
        rig.publish(0, JID, json!({"tgt": target, "tgt_type": kind, "auth_list": rules}));
        let job = &rig.published()[0];
        assert_eq!(json!([job["tgt"], job["tgt_type"]]), below);
        assert_eq!(job["kwargs"]["auth_list"], json!([{"*": ["a"]}, {"G@relay_site:ams1": ["b"]}, "c"]));
    }
}

#[test]
fn grains_go_up_only_while_the_policy_allows_them_and_a_change_has_all_read_again() {
    let has_grains = |rig: &Rig| {
        let body = proofs(rig, 0).pop().unwrap();
        body.windows(4).any(|word| word == b"role")
    };
    let (mut rig, _folders) = site();
    ask_with(&mut rig, json!({}), json!({}));
    for allowed in ["test.ping", "grains.*"] {
        let read = json!({"cursor": last(&rig, "page", "cursor"), "digest": last(&rig, "page", "digest")});
        rig.reload(&[0, 1], |settings| {
            settings.relay.jobs_allow = super::policy::allowing("top0", &[allowed])
        });
        rig.wait(seconds(2));
        assert_ne!(last(&rig, "news", "cursor"), read["cursor"]);
        ask_with(&mut rig, read, json!({}));
        assert_eq!((last(&rig, "page", "is_first"), has_grains(&rig)), (json!(true), allowed == "grains.*"));

        ask_with(&mut rig, json!({"path": ["relay", "below"]}), json!({}));
        let onward = &rig.published()[0]["arg"][0]["asks"][0];
        assert_eq!(onward["is_without_grains"], allowed == "test.ping");
    }
}
