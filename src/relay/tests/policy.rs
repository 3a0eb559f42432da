//! What `jobs_allow` lets down, and what the caller of any other job is told.

use super::*;
use crate::config::JobPolicy;

pub fn allowing(upper: &str, functions: &[&str]) -> JobPolicy {
    JobPolicy::Lists(vec![(upper.into(), functions.iter().map(|glob| glob.parse().unwrap()).collect())])
}

fn site() -> Rig {
    let mut rig = Rig::with(2, |settings| {
        settings.relay.jobs_allow = allowing("top0", &["test.ping", "grains.*"]);
        settings.relay.allow_limited_user_options = true;
    });
    rig.minions_on_file = Some(vec!["db1", "web1"]);
    rig
}

#[test]
fn a_job_runs_only_if_its_master_may_run_each_of_its_functions() {
    for (upper, fun, runs) in [
        (0, json!("grains.get"), true),
        (0, json!(["test.ping", "grains.get"]), true),
        (0, json!("cmd.run"), false),
        (0, json!(["test.ping", "cmd.run"]), false),
        (0, json!(["test.ping", ["cmd.run"]]), false),
        (0, json!({"test.ping": 1}), false),
        (0, json!([]), false),
        (1, json!("test.ping"), false),
        (1, json!("saltutil.find_job"), true),
    ] {
        let mut rig = site();
        rig.publish(upper, JID, json!({"fun": fun}));
        assert_eq!(rig.published().len(), usize::from(runs), "{fun}");
    }
}

#[test]
fn a_forbidden_job_fails_for_its_minions_and_is_counted_and_announced() {
    let mut rig = site();
    rig.publish(0, JID, json!({"fun": "cmd.run", "tgt": "web*"}));
    let [failure] = &rig.returns(0)[..] else { panic!("web1 alone must fail") };
    assert_eq!((&failure["id"], &failure["retcode"]), (&json!("web1"), &json!(1)));
    assert_eq!(failure["_relay"]["not_run"], "forbidden");
    assert!(failure["return"].as_str().unwrap().ends_with("jobs_allow does not have cmd.run"));
    assert_eq!(column(&rig.uppers[0].find("syndic/relay/refused"), "reason"), json!(["forbidden"]));
    assert_eq!(rig.status().uppers[0].jobs["forbidden"], 1);
}

#[test]
fn one_for_another_site_is_no_refusal() {
    let mut rig = site();
    rig.publish(0, JID, json!({"fun": "cmd.run", "tgt": "mail*"}));
    rig.wait(seconds(10));
    let jobs = &rig.status().uppers[0].jobs;
    assert_eq!(
        (rig.published().len(), rig.uppers[0].bus.len(), jobs["forbidden"], jobs["no_match"]),
        (0, 0, 0, 1)
    );
}

#[test]
fn options_and_returners_that_could_widen_the_policy_stay_above() {
    let job = json!({
        "ret": "mysql", "ret_config": "other", "ret_kwargs": {"host": "h"}, "module_executors": ["sudo"],
        "executor_opts": {"a": 1}, "metadata": {"kept": 1},
    });
    for (mut rig, kept) in [(site(), 1), (Rig::new(), 6)] {
        rig.publish(0, JID, job.clone());
        let below = rig.published().remove(0);
        let is_kept =
            |(key, value): &(&String, &Json)| below[key] == **value || below["kwargs"][key] == **value;
        assert_eq!(job.as_object().unwrap().iter().filter(is_kept).count(), kept);
    }
}
