//! tests/salt/test_not_run.py holds the same kinds of target against what real masters match.

use serde_json::{Value as Json, json};

use super::*;
use crate::salt::msgpack::testing::from_json;

fn target(kind: &str, tgt: Json) -> Target {
    Target::of(Value::parse(&from_json(&json!({"tgt": tgt, "tgt_type": kind}))).unwrap())
}

#[test]
fn without_data_only_a_target_that_needs_it_is_in_doubt() {
    let cases = [
        ("glob", json!("web**"), Match::Yes),
        ("glob", json!("web[!1]"), Match::No),
        ("list", json!(["db1", "web1"]), Match::Yes),
        ("list", json!("db1,web10"), Match::No),
        ("pcre", json!("(?!db)\\w+\\d"), Match::Yes),
        ("pcre", json!("eb1"), Match::No),
        ("pcre", json!("("), Match::Maybe),
        ("grain", json!("os:Debian"), Match::Maybe),
        ("range", json!("%web"), Match::Maybe),
        ("compound", json!("db* and G@os:Debian"), Match::No),
        ("compound", json!("db* and G@os:Debian or E@web"), Match::Yes),
        ("compound", json!(["web*", "not", "G@os:Debian"]), Match::Maybe),
        ("compound", json!("not ( db1 or L@web1,web2 )"), Match::No),
        ("compound", json!("T@vm:web1"), Match::Maybe),
        ("compound", json!("( db1"), Match::Maybe),
        ("compound", json!("not ".repeat(100_000) + "db1"), Match::Maybe),
    ];
    for (kind, tgt, expected) in cases {
        assert_eq!(
            target(kind, tgt.clone()).matches("web1", MinionData::default()),
            expected,
            "{kind} {tgt:.60}"
        );
    }
}

#[test]
fn grains_match_by_value_member_or_key() {
    let grains = from_json(&json!({
        "os": "Debian", "cpus": 4, "virtual": false, "roles": ["web", {"db": "replica"}],
        "net": {"eth0": {"mac": "aa:bb"}}, "ipv4": ["127.0.0.1", "10.1.2.3"],
    }));
    let data = MinionData { grains: Value::parse(&grains).ok(), pillar: None };
    let is_match = |expression: &str| match target("compound", json!(expression)).matches("web1", data) {
        Match::Maybe => panic!("{expression} is in doubt"),
        found => found == Match::Yes,
    };
    let matching = "G@os:deb* G@cpus:4 G@virtual:False G@roles:web G@roles:db:replica G@roles:0:web G@net:eth0 \
                    G@net:eth0:mac:aa:bb G;@net;eth0;mac;aa:* P@os:(Red|Deb) S@10.1.0.0/16 S@10.1.2.3 S@0.0.0.0/0";
    assert_eq!(Vec::from_iter(matching.split(' ').filter(|one| !is_match(one))), [""; 0]);
    let others = "G@os G@OS:Debian G@os:Deb G@roles:replica G@absent:* P@os:bian S@10.2.0.0/16 S@::1";
    assert_eq!(Vec::from_iter(others.split(' ').filter(|one| is_match(one))), [""; 0]);
}

#[test]
fn an_id_is_named_only_where_it_is_spelled_out_and_wanted() {
    let names = |kind, tgt| target(kind, tgt).names("web1");
    assert!(names("glob", json!("web1")) && names("compound", json!("db* or L@web1,web2")));
    assert!(!names("glob", json!("web*")) && !names("compound", json!("* and not web1")));
}
