//! What `status` shows of jobs.

use super::*;

#[test]
fn find_job_and_jobs_that_matched_nobody_do_not_crowd_the_recent_jobs() {
    let mut rig = Rig::new();
    rig.publish(0, "real", json!({}));
    rig.published();
    rig.announce("real", &["web"]);
    rig.publish(0, "refused", json!({}));
    rig.next_publish().unwrap();
    rig.relay.on_published(Published::refused("AuthorizationError", "no".into()), rig.now);
    for n in 0..30 {
        rig.publish(0, &format!("elsewhere{n}"), json!({}));
        rig.next_publish().unwrap();
        rig.relay.on_published(Published::NoMatch, rig.now);
        rig.publish(0, &format!("find{n}"), json!({"fun": "saltutil.find_job", "arg": ["real"]}));
        rig.published();
        rig.answer(&format!("find{n}"), "web", json!({}));
    }
    rig.publish(0, "waiting", json!({}));
    let shown: Vec<_> = rig.status().recent_jobs.into_iter().map(|job| job.jid).collect();
    assert_eq!(shown, ["waiting", "refused", "real"]);
    let state = |jid| rig.relay.job(jid, rig.now).unwrap().publication.unwrap();
    assert_eq!(
        ["waiting", "refused", "elsewhere3", "find3"].map(state),
        ["waiting", "refused", "no_match", "published"]
    );
}

#[test]
fn one_job_shows_its_returns_that_are_acknowledged_in_flight_and_queued() {
    let mut rig = Rig::with(2, |_| {});
    rig.publish(1, JID, json!({}));
    rig.announce(JID, &["a", "b", "c"]);
    rig.answer(JID, "a", json!({}));
    rig.run();
    rig.answer(JID, "b", json!({}));
    rig.next_request(1).unwrap();
    rig.answer(JID, "b", json!({}));
    rig.answer("other", "b", json!({"master_id": "top1"}));
    let detail = json!(rig.relay.job(JID, rig.now).unwrap());
    assert_eq!(
        ["origin", "delivered", "queued", "silent_minions"].map(|key| &detail[key]),
        [&json!("top1"), &json!(1), &json!({"top0": 0, "top1": 2}), &json!(["c"])]
    );
    assert_eq!(rig.relay.job("unheard-of", rig.now), None);
}
