//! How the caller of a job is kept waiting, and let go. The relay's id is `relay`, and the job's timeout 5 s.
//! The upper master runs 3008.7, unless a job is published with [`of_an_earlier_master`].

use super::*;
use crate::config::KeepCliWaiting;
use crate::salt::ids::Jid;

const QUESTION: &str = "20260101010208000000";
const NEXT_QUESTION: &str = "20260101010223000000";
const JOINS: &str = "expect relay";
const RUNNING: &str = "running relay";
const LEAVES: &str = "leave relay";

/// A relay, with the minions that would say that they run [`JID`]. The others say that they do not.
struct Scene {
    rig: Rig,
    running: Vec<&'static str>,
    dead: Vec<&'static str>,
    read: usize,
}

impl Scene {
    fn new(change: impl FnOnce(&mut Rig)) -> Self {
        Self::with(KeepCliWaiting::Auto, change)
    }

    fn with(setting: KeepCliWaiting, change: impl FnOnce(&mut Rig)) -> Self {
        let mut rig = Rig::with(1, |settings| {
            (settings.id, settings.minion_id) = ("relay".into(), "relay".into());
            settings.relay.keep_cli_waiting = setting;
        });
        change(&mut rig);
        Self { rig, running: vec!["web1", "web2"], dead: Vec::new(), read: 0 }
    }

    /// Has `web1` and `web2` run a job.
    fn start(mut self, changes: Json) -> Self {
        self.rig.publish(
            0,
            JID,
            merged(json!({"tgt": "web*", "fun": "test.sleep", "resource_owners": {}}), changes),
        );
        self.rig.next_publish().unwrap();
        self.rig.announce(JID, &["web1", "web2"]);
        let minions = vec!["web1".into(), "web2".into()];
        self.rig.relay.on_published(Published::Accepted { minions }, self.rig.now);
        self
    }

    /// Lets time pass, in which the minions answer polls. Gives the signals that have gone up since the last call.
    fn after(&mut self, milliseconds: u64) -> Vec<String> {
        let end = self.rig.now.mono + Duration::from_millis(milliseconds);
        self.rig.run();
        while self.rig.now.mono < end {
            for poll in self.rig.published().iter().filter(|job| job["kwargs"]["nocache"] == true) {
                let asked = poll["tgt"].as_array().unwrap().iter().filter_map(Json::as_str);
                for minion in asked.filter(|minion| !self.dead.contains(minion)) {
                    let found = if self.running.contains(&minion) { json!({"pid": 7}) } else { json!({}) };
                    let answer = json!({"fun": "saltutil.find_job", "fun_args": [JID], "return": found});
                    self.rig.answer(poll["jid"].as_str().unwrap(), minion, answer);
                }
            }
            self.rig.wait(TICK);
        }
        let bus = &self.rig.uppers[0].bus;
        assert!(!bus.iter().any(|event| event.tag.contains("_poll")));
        bus[std::mem::replace(&mut self.read, bus.len())..].iter().filter_map(signal).collect()
    }

    fn ask(&mut self, question: &str, ids: &[&str]) {
        let job = json!({"fun": "saltutil.find_job", "arg": [JID], "tgt": ids, "tgt_type": "list", "to": 10});
        self.rig.publish(0, question, job);
    }

    fn finish(&mut self, minions: &[&str]) {
        self.running.retain(|minion| !minions.contains(minion));
        minions.iter().for_each(|minion| self.rig.answer(JID, minion, json!({"fun": "test.sleep"})));
    }
}

/// What an event tells a caller, in two words.
fn signal(event: &master::Fired) -> Option<String> {
    let data = to_json(&event.data);
    let (verb, id) = match event.tag.split('/').collect::<Vec<_>>()[..] {
        ["syndic", "relay", JID] | ["salt", "job", _, "expect", "relay"] if data.get("jid").is_none() => {
            ("expect", data["minions"][0].as_str()?)
        }
        ["salt", "job", _, verb @ ("running" | "leave" | "ret"), _] => (verb, data["id"].as_str()?),
        _ => return None,
    };
    Some(format!("{verb} {}", if id.trim_matches(['.', '/']).is_empty() { "lease" } else { id }))
}

const NOTHING: [&str; 0] = [];

#[test]
fn the_relay_joins_just_before_the_timeout_and_leaves_ahead_of_the_last_return() {
    let mut scene = Scene::new(|_| {}).start(json!({}));
    assert_eq!(scene.after(3800), NOTHING);
    assert_eq!(scene.after(1200), [JOINS]);
    scene.finish(&["web1"]);
    for (question, told) in [(QUESTION, &["ret web1", RUNNING][..]), (NEXT_QUESTION, &[RUNNING])] {
        scene.ask(question, &["relay"]);
        let mut signals = scene.after(15_000);
        signals.sort();
        assert_eq!(signals, told);
    }
    scene.finish(&["web2"]);
    assert_eq!(scene.after(100_000), [LEAVES, "ret web2"]);
    assert_eq!(scene.rig.uppers[0].lists[JID], json!(["web1", "web2"]));
}

#[test]
fn a_quick_job_is_left_alone() {
    let mut scene = Scene::new(|_| {}).start(json!({}));
    scene.after(3000);
    scene.finish(&["web1", "web2"]);
    assert_eq!(scene.after(100_000), ["ret web1", "ret web2"]);
}

#[test]
fn so_is_one_whose_minions_have_answered_through_another_master() {
    let mut scene = Scene::new(|_| {}).start(json!({}));
    scene.running.clear();
    assert_eq!(scene.after(100_000), NOTHING);
}

#[test]
fn a_dead_minion_is_not_said_to_run() {
    let mut scene = Scene::new(|_| {}).start(json!({}));
    scene.dead = vec!["web1", "web2"];
    assert_eq!(scene.after(5000), [JOINS]);
    scene.ask(QUESTION, &["relay"]);
    assert_eq!(scene.after(9000), [LEAVES]);
    assert_eq!(scene.after(100_000), NOTHING);
}

fn of_an_earlier_master() -> Json {
    json!({"resource_owners": "absent"})
}

#[test]
fn the_setting_can_force_a_join_or_forbid_it() {
    assert_eq!(
        Scene::with(KeepCliWaiting::Always, |_| {}).start(of_an_earlier_master()).after(5000),
        [JOINS]
    );
    assert_eq!(Scene::with(KeepCliWaiting::Never, |_| {}).start(json!({})).after(60_000), NOTHING);
}

#[test]
fn a_caller_of_an_unknown_release_gets_leases_unless_it_asks_by_itself() {
    for (asked, is_helped) in [(&["web1", "web2"][..], false), (&["web1"], true), (&["db1"], true)] {
        let mut scene = Scene::new(|_| {}).start(of_an_earlier_master());
        assert_eq!(scene.after(5000), NOTHING);
        scene.ask(QUESTION, asked);
        let signals = scene.after(9000);
        assert_eq!(signals, if is_helped { &["expect lease"][..] } else { &[] }, "{asked:?}");
    }
}

#[test]
fn a_state_step_is_joined_until_its_master_has_shown_that_it_asks_and_again_once_that_was_away() {
    let step = json!({"fun": "state.sls", "arg": [{"queue": false, "concurrent": false}]});
    for (has_asked, was_away) in [(false, false), (true, false), (true, true)] {
        let mut scene = Scene::new(|_| {});
        if has_asked {
            scene.rig.publish(0, "1", json!({"to": 600}));
            scene.rig.announce("1", &["web1"]);
            let question =
                json!({"fun": "saltutil.find_job", "arg": ["1"], "tgt": ["web1"], "tgt_type": "list"});
            scene.rig.publish(0, QUESTION, question);
            scene.after(1000);
        }
        if was_away {
            [LinkState::Connecting, LinkState::Connected]
                .into_iter()
                .for_each(|state| scene.rig.link(0, state));
        }
        let mut job = step.clone();
        job["resource_owners"] = "absent".into();
        assert_eq!(scene.start(job).after(5000) == [JOINS], !has_asked || was_away);
    }
}

#[test]
fn a_program_that_gives_no_timeout_is_helped_at_5_seconds() {
    assert_eq!(Scene::new(|_| {}).start(json!({"to": 30})).after(5000), [JOINS]);
    assert_eq!(Scene::new(|_| {}).start(json!({"to": 60})).after(50_000), NOTHING);
}

/// What the relay says to the first question about a job that is over below, and whose target takes in its id.
fn when_asked_after(changes: Json, host_minion: HostMinion) -> Vec<String> {
    let mut scene =
        Scene::new(|rig| rig.host_minion = host_minion).start(merged(json!({"tgt": "*"}), changes));
    scene.finish(&["web1", "web2"]);
    scene.after(5000);
    scene.ask(QUESTION, &["relay"]);
    scene.after(10_000)
}

#[test]
fn the_id_is_never_taken_out_while_a_minion_that_has_it_may_run() {
    assert_eq!(when_asked_after(json!({}), HostMinion::NotAbove), [LEAVES]);
    assert_eq!(when_asked_after(json!({"fun": "test.ping"}), HostMinion::Unseen), [LEAVES]);
    for host_minion in [HostMinion::Running, HostMinion::Idle] {
        assert_eq!(when_asked_after(json!({}), host_minion), NOTHING);
    }
    let named = json!({"tgt": ["relay", "web1", "web2"], "tgt_type": "list"});
    assert_eq!(when_asked_after(named, HostMinion::NotAbove), NOTHING);
    // The stand-in keeps the caller listening until such a minion has said that it runs.
    assert_eq!(when_asked_after(json!({}), HostMinion::Unseen), ["expect ./relay", LEAVES, "leave ./relay"]);
}

#[test]
fn such_a_minion_has_three_seconds_to_say_so() {
    let mut scene = Scene::new(|rig| rig.host_minion = HostMinion::Unseen).start(json!({"tgt": "*"}));
    scene.finish(&["web1", "web2"]);
    scene.after(5000);
    scene.ask(QUESTION, &["relay"]);
    assert_eq!(scene.after(2800), ["expect ./relay", LEAVES]);
    assert_eq!(scene.after(400), ["leave ./relay"]);
}

#[test]
fn nor_ahead_of_the_return_of_a_lower_minion_that_has_it() {
    let mut scene = Scene::new(|rig| rig.host_minion = HostMinion::NotAbove).start(json!({"tgt": "*"}));
    scene.rig.announce(JID, &["relay"]);
    scene.finish(&["web1", "web2"]);
    scene.running = vec!["relay"];
    scene.after(5000);
    scene.ask(QUESTION, &["relay"]);
    assert_eq!(scene.after(3000), [RUNNING]);
    scene.finish(&["relay"]);
    assert_eq!(scene.after(100_000), ["ret relay"]);
}

#[test]
fn a_caller_that_has_stopped_asking_gets_leases_while_the_job_runs() {
    let mut scene = Scene::new(|rig| rig.host_minion = HostMinion::Idle).start(json!({"tgt": "*"}));
    assert_eq!(scene.after(12_000), [JOINS]);
    for _ in 0..20 {
        assert!(scene.after(4000).contains(&"expect lease".into()));
    }
    let leases: Vec<_> =
        scene.rig.uppers[0].find("syndic/relay/2*").iter().map(|it| it["minions"].to_string()).collect();
    assert_eq!(leases.iter().collect::<std::collections::HashSet<_>>().len(), leases.len());
    scene.finish(&["web1", "web2"]);
    assert_eq!(scene.after(100_000), ["ret web1", "ret web2"]);
}

#[test]
fn leases_end_when_the_minions_die() {
    let mut scene = Scene::new(|rig| rig.host_minion = HostMinion::Idle).start(json!({"tgt": "*"}));
    scene.after(20_000);
    scene.dead = vec!["web1", "web2"];
    scene.after(25_000);
    assert_eq!(scene.after(100_000), NOTHING);
}

fn batch(minion: &str) -> Json {
    json!({"tgt": [minion], "tgt_type": "list", "resource_owners": {}})
}

fn two_batches() -> Scene {
    let mut scene = Scene::new(|_| {}).start(batch("web1"));
    scene.rig.publish(0, JID, batch("web2"));
    scene.rig.published();
    scene
}

#[test]
fn batches_that_share_a_jid_get_leases_though_one_of_them_asks() {
    let mut scene = two_batches();
    scene.after(5000);
    scene.ask(QUESTION, &["relay"]);
    scene.after(8000);
    for _ in 0..5 {
        let leases = scene.after(1400).iter().filter(|signal| *signal == "expect lease").count();
        assert!(leases > 1, "each batch must have a turn at it");
    }
    scene.finish(&["web1", "web2"]);
    assert!(!scene.after(1000).contains(&"leave lease".into()));
    assert_eq!(scene.after(100_000), NOTHING);
}

#[test]
fn batches_that_were_kept_waiting_may_still_take_the_join_of_the_next() {
    let mut scene = two_batches();
    scene.after(40_000);
    scene.finish(&["web1", "web2"]);
    scene.after(1000);
    scene.running = vec!["web3"];
    scene.rig.publish(0, JID, batch("web3"));
    scene.rig.published();
    scene.rig.announce(JID, &["web3"]);
    assert!(scene.after(5000).iter().filter(|signal| *signal == JOINS).count() > 1);
    assert!(scene.after(10_000).contains(&"expect lease".into()));
}

#[test]
fn a_restarted_relay_takes_up_the_jobs_that_still_run() {
    for is_asked in [true, false] {
        let mut scene = Scene::new(|_| {}).start(json!({}));
        let published = scene.rig.now.wall;
        scene.after(15_000);
        let load = from_json(&json!({"fun": "test.sleep", "tgt": "web*", "tgt_type": "glob", "to": 4}));
        let minions = vec![("web1".into(), true), ("web2".into(), false)];
        scene.rig.unfinished.push(JobProgress { jid: Jid::new(JID).unwrap(), load, published, minions });
        scene.rig.restart(true);
        if is_asked {
            scene.ask(NEXT_QUESTION, &["relay"]);
        }
        assert_eq!(scene.after(2000), [if is_asked { RUNNING } else { "expect lease" }]);
        assert_eq!(scene.rig.status().id_clashes, 0);
    }
}

#[test]
fn a_question_that_the_relay_did_not_cause_shows_another_with_its_id_and_is_left_to_that() {
    let mut scene = Scene::new(|_| {}).start(json!({}));
    scene.finish(&["web1", "web2"]);
    scene.after(5000);
    scene.ask(QUESTION, &["relay"]);
    assert_eq!((scene.after(20_000), scene.rig.status().id_clashes), (Vec::new(), 1));
}
