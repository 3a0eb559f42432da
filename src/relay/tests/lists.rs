//! What an upper CLI is told to expect, and how it is kept waiting.

use super::*;
use crate::config::KeepCliWaiting;

const QUESTION: &str = "20260101010208000000";
const NEXT_QUESTION: &str = "20260101010223000000";

/// A job with a timeout of 5 s, which `web1` and `web2` are running.
fn running_job(target: &str, setting: KeepCliWaiting) -> Rig {
    let mut rig = Rig::with(1, |settings| {
        settings.id = "relay".into();
        settings.lower.order_masters = true;
        settings.relay.keep_cli_waiting = setting;
    });
    rig.publish(0, JID, json!({"tgt": target}));
    rig.published();
    rig.announce(JID, &["web1", "web2"]);
    rig
}

/// The same job at its timeout, when `web1` has returned.
fn overdue_job(setting: KeepCliWaiting) -> Rig {
    let mut rig = running_job("web*", setting);
    rig.answer(JID, "web1", json!({}));
    rig.wait(seconds(5));
    rig
}

/// The CLI asks these ids about the job. Gives the target with which the question is published below.
fn ask(rig: &mut Rig, question: &str, ids: &[&str]) -> Json {
    let job = json!({"fun": "saltutil.find_job", "arg": [JID], "tgt": ids, "tgt_type": "list", "to": 10});
    rig.publish(0, question, job);
    rig.published()[0]["tgt"].take()
}

fn says(rig: &mut Rig, question: &str, found: Json) {
    rig.answer(question, "web2", json!({"fun": "saltutil.find_job", "fun_args": [JID], "return": found}));
}

fn lists(rig: &Rig, jid: &str) -> Vec<Json> {
    rig.uppers[0].find(&format!("syndic/*/{jid}"))
}

fn joins(rig: &Rig, jid: &str) -> usize {
    lists(rig, jid).iter().filter(|list| list["minions"] == json!(["relay"])).count()
}

/// Whether the relay has taken its id out, a second from now.
fn has_left(rig: &mut Rig, question: &str) -> bool {
    rig.wait(seconds(1));
    let events = rig.uppers[0].find(&format!("salt/job/{question}/leave/relay"));
    events.iter().map(|event| (&event["id"], &event["retcode"])).eq([(&json!("relay"), &json!(1))])
}

#[test]
fn the_relay_joins_just_before_the_timeout_and_stays_out_of_the_job_cache() {
    let mut rig = running_job("web*", KeepCliWaiting::Auto);
    rig.wait(Duration::from_millis(3800));
    assert_eq!(joins(&rig, JID), 0);
    rig.wait(Duration::from_millis(400));
    assert_eq!((joins(&rig, JID), &rig.uppers[0].lists[JID]), (1, &json!(["web1", "web2"])));
}

#[test]
fn a_quick_job_is_left_alone() {
    let mut rig = running_job("web*", KeepCliWaiting::Always);
    rig.wait(seconds(3));
    ["web1", "web2"].into_iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    rig.wait(seconds(30));
    assert_eq!(joins(&rig, JID), 0);
}

#[test]
fn questions_go_to_the_silent_and_the_relay_leaves_with_the_last_return() {
    let mut rig = overdue_job(KeepCliWaiting::Auto);
    assert_eq!(ask(&mut rig, QUESTION, &["relay"]), json!(["relay", "web2"]));
    says(&mut rig, QUESTION, json!({"pid": 7}));
    rig.wait(seconds(14));
    assert!(!has_left(&mut rig, QUESTION));
    rig.answer(JID, "web2", json!({}));
    assert!(has_left(&mut rig, QUESTION));

    // The CLI had just moved on, and no longer listens for that.
    ask(&mut rig, NEXT_QUESTION, &["relay"]);
    assert!(has_left(&mut rig, NEXT_QUESTION));
}

#[test]
fn the_relay_leaves_in_time_when_nobody_is_running_and_comes_back_for_a_late_answer() {
    let mut rig = overdue_job(KeepCliWaiting::Auto);
    ask(&mut rig, QUESTION, &["relay"]);
    says(&mut rig, QUESTION, json!({}));
    rig.wait(seconds(6));
    assert!(!has_left(&mut rig, QUESTION));
    rig.wait(seconds(1));
    assert!(has_left(&mut rig, QUESTION));

    says(&mut rig, QUESTION, json!({"pid": 7}));
    rig.run();
    assert_eq!(joins(&rig, JID), 2);
}

#[test]
fn a_target_that_matches_the_relay_gets_its_questions_passed_on_and_no_more() {
    let mut rig = running_job("*", KeepCliWaiting::Auto);
    rig.wait(seconds(5));
    assert_eq!(ask(&mut rig, QUESTION, &["relay"]), json!(["relay", "web1", "web2"]));
    rig.wait(seconds(20));
    assert_eq!((joins(&rig, JID), has_left(&mut rig, QUESTION)), (0, false));
}

#[test]
fn set_to_false_it_neither_joins_nor_passes_on() {
    let mut rig = overdue_job(KeepCliWaiting::Never);
    assert_eq!((joins(&rig, JID), ask(&mut rig, QUESTION, &["relay"])), (0, json!(["relay"])));
}

/// Whether the relay joins one more long job.
fn still_joins(rig: &mut Rig, jid: &str) -> bool {
    rig.publish(0, jid, json!({"tgt": "web1"}));
    rig.announce(jid, &["web1"]);
    rig.wait(seconds(5));
    joins(rig, jid) == 1
}

#[test]
fn auto_stops_for_a_cli_that_asks_by_itself_until_the_link_is_lost() {
    let mut rig = overdue_job(KeepCliWaiting::Auto);
    ask(&mut rig, QUESTION, &["relay", "web2"]);
    assert!(has_left(&mut rig, QUESTION));
    assert!(!still_joins(&mut rig, "1"));
    [LinkState::Connecting, LinkState::Connected].into_iter().for_each(|state| rig.link(0, state));
    assert!(still_joins(&mut rig, "2"));
}

#[test]
fn neither_an_operators_own_question_nor_any_under_true_stops_it() {
    for (setting, asked) in
        [(KeepCliWaiting::Auto, &["web2"][..]), (KeepCliWaiting::Always, &["relay", "web2"])]
    {
        let mut rig = overdue_job(setting);
        ask(&mut rig, QUESTION, asked);
        assert!(still_joins(&mut rig, "1"));
    }
}

/// The lists of a job whose second batch comes after `pause`, and the `minions` of its `new` events.
fn two_batches(finished: &[&str], pause: Duration) -> (Json, Json) {
    let mut rig = running_job("web[12]", KeepCliWaiting::Never);
    finished.iter().for_each(|minion| rig.answer(JID, minion, json!({})));
    rig.wait(pause);
    rig.publish(0, JID, json!({"tgt": "web3"}));
    rig.run();
    rig.announce(JID, &["web3"]);
    rig.wait(seconds(10));
    assert_eq!(rig.uppers[0].lists[JID], json!(["web1", "web2", "web3"]));
    let announced = rig.uppers[0].find("syndic/relay/salt/job/*/new");
    (column(&lists(&rig, JID), "minions"), column(&announced, "minions"))
}

#[test]
fn no_list_lets_a_3008_batch_end_while_another_runs_beside_it() {
    let (first, unnamed) = (json!(["web1", "web2"]), json!([["web1", "web2"], []]));
    let beside_web2 = json!([first, ["relay"], ["web2", "web3", "relay"]]);
    assert_eq!(two_batches(&["web1"], seconds(8)), (beside_web2, unnamed.clone()));
    let within_syndic_wait = json!([first, ["relay"], ["web3", "relay"]]);
    assert_eq!(two_batches(&["web1", "web2"], seconds(1)), (within_syndic_wait, unnamed));
}

#[test]
fn a_batch_that_runs_alone_is_listed_as_it_is() {
    let told = json!([["web1", "web2"], ["web3"]]);
    assert_eq!(two_batches(&["web1", "web2"], seconds(8)), (told.clone(), told));
}

#[test]
fn a_relay_below_is_never_expected_above() {
    let mut rig = running_job("web*", KeepCliWaiting::Never);
    rig.fire("syndic/below/deploy-7", json!({"minions": ["below"]}));
    // Its events have overtaken the request that puts it on the lower master's list.
    rig.wait(seconds(1));
    rig.relays_on_file.push("below".into());
    rig.wait(TICK);
    rig.fire(&format!("syndic/below/{JID}"), json!({"minions": ["below"]}));
    rig.fire(JID, json!({"jid": JID, "minions": ["below", "deep"]}));
    rig.wait(seconds(1));
    let named: Vec<_> =
        rig.uppers[0].find("*").into_iter().map(|event| event["minions"].to_string()).collect();
    assert!(!named.concat().contains("below"), "{named:?}");
    assert_eq!(rig.uppers[0].lists[JID], json!(["web1", "web2", "deep"]));
}

#[test]
fn a_minion_cannot_hide_another_by_calling_it_a_relay() {
    for order_masters in [false, true] {
        let mut rig = Rig::with(1, |settings| settings.lower.order_masters = order_masters);
        rig.fire("syndic/web2/anything", json!({}));
        rig.fire("salt/syndic/web2/start", json!({"id": "web2", "cmd": "_minion_event"}));
        for jid in [JID, QUESTION] {
            rig.publish(0, jid, json!({}));
            rig.announce(jid, &["web1", "web2"]);
            rig.wait(seconds(4));
            assert_eq!(rig.uppers[0].lists[jid], json!(["web1", "web2"]));
        }
        assert!(rig.take(|action| matches!(action, Action::ListRelays { .. })).is_none());
    }
}

#[test]
fn a_list_that_100_relays_below_add_to_is_not_sent_whole_each_time() {
    let mut rig = running_job("web*", KeepCliWaiting::Never);
    for relay in 0..100 {
        let minions: Vec<_> = (0..1000).map(|n| format!("m{relay}-{n}")).collect();
        rig.fire(JID, json!({"jid": JID, "minions": minions}));
        rig.wait(seconds(1));
    }
    rig.wait(seconds(11));
    let names = |glob: &str| -> usize {
        let lists = rig.uppers[0].bus.iter().filter(|event| event.tag == glob);
        lists
            .map(|list| crate::salt::msgpack::Value::parse(&list.data).unwrap().get("minions").unwrap().len())
            .sum()
    };
    assert_eq!((names(JID), rig.uppers[0].lists[JID].as_array().unwrap().len()), (100_002, 100_002));
    assert!(names("syndic/relay/expected") < 300_000, "{}", names("syndic/relay/expected"));
}
