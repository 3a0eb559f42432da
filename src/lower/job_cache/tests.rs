use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::json;

use super::testing::{TestCache, set_modified};
use super::*;
use crate::salt::msgpack::testing::from_json;

fn jid(text: &str) -> Jid {
    Jid::new(text).unwrap()
}

fn minion(text: &str) -> MinionId {
    MinionId::new(text).unwrap()
}

#[test]
fn a_job_is_found_under_the_hash_of_its_jid_with_every_list_of_minions() {
    let test = TestCache::new();
    let folder = test.publish("1", &json!({"cmd": "publish"}));
    assert!(folder.ends_with("jobs/6b/86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"));
    fs::write(folder.join(".minions.p"), from_json(&json!(["b", "a", 7, "../x"]))).unwrap();
    fs::write(folder.join(".minions.site.p"), from_json(&json!(["c", "a"]))).unwrap();
    fs::write(folder.join(".minions.torn.p"), b"\x92\xa1z").unwrap();

    let record = test.cache.load(&jid("1")).unwrap().unwrap();
    assert_eq!(record.load, from_json(&json!({"cmd": "publish"})));
    assert_eq!(record.minions, ["a", "b", "c"]);

    // The master's own list counts only if it published the job.
    test.publish("1", &json!({"fun": "test.ping"}));
    assert_eq!(test.cache.load(&jid("1")).unwrap().unwrap().minions, ["a", "c"]);
    assert!(test.cache.load(&jid("2")).unwrap().is_none());
}

#[test]
fn a_half_written_load_is_no_record() {
    let test = TestCache::new();
    fs::write(test.publish("1", &json!({})).join(".load.p"), b"\x82\xa3fun").unwrap();
    assert!(test.cache.load(&jid("1")).unwrap().is_none());
}

#[test]
fn links_and_pipes_are_not_read() {
    let test = TestCache::new();
    let job = test.publish("1", &json!({}));
    let real = test.answer("1", "real", &json!({"return": 1}), SystemTime::now());
    symlink(&real, job.join("linked-folder")).unwrap();
    for name in ["linked-file", "pipe"] {
        fs::create_dir(job.join(name)).unwrap();
    }
    symlink(real.join("return.p"), job.join("linked-file/return.p")).unwrap();
    nix::unistd::mkfifo(&job.join("pipe/return.p"), nix::sys::stat::Mode::S_IRWXU).unwrap();

    let result = |name| test.cache.result(&jid("1"), &minion(name)).unwrap();
    assert_eq!(result("real"), Some(from_json(&json!({"return": 1}))));
    assert_eq!(["linked-folder", "linked-file", "pipe", "jid"].map(result), [None, None, None, None]);
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let test = TestCache::new();
    let folder = test.answer("1", "big", &json!({}), SystemTime::now());
    fs::File::create(folder.join("return.p")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let error = test.cache.result(&jid("1"), &minion("big")).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
}

#[test]
fn recent_jobs_are_listed_under_the_jid_that_their_folder_is_named_for() {
    let test = TestCache::new();
    let hour_ago = SystemTime::now() - Duration::from_secs(3600);
    set_modified(&test.publish("old", &json!({})), hour_ago - Duration::from_secs(1));
    test.publish("new", &json!({}));
    fs::write(test.publish("rewritten", &json!({"jid": "rewritten"})).join("jid"), "").unwrap();
    fs::write(test.publish("misfiled", &json!({"jid": "other"})).join("jid"), "other").unwrap();

    let mut jids: Vec<_> = test.cache.jobs_since(hour_ago).unwrap().map(|job| job.unwrap().jid).collect();
    jids.sort();
    assert_eq!(jids, [jid("new"), jid("rewritten")]);
}

#[test]
fn each_kind_of_cache_that_cannot_be_read_is_named() {
    let usual = || LowerSettings::under("/nowhere".as_ref());
    let verdict = |lower| JobCache::open(&lower).map(|cache| cache.holds_returns());
    assert_eq!(verdict(usual()), Ok(Ok(())));
    assert_eq!(verdict(LowerSettings { job_cache: false, ..usual() }), Ok(Err(CacheUnusable::Disabled)));
    assert_eq!(
        verdict(LowerSettings { ext_job_cache: Some("redis".into()), ..usual() }),
        Ok(Err(CacheUnusable::External("redis".into())))
    );
    assert_eq!(
        verdict(LowerSettings { master_job_cache: "mysql".into(), ..usual() }),
        Err(CacheUnusable::OtherReturner("mysql".into()))
    );
}
