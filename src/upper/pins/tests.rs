use tempfile::TempDir;

use super::*;
use crate::salt::crypto::PrivateKey;
use crate::salt::testing::{MASTER_KEY, OTHER_KEY, session};

struct Site(Settings, TempDir);

impl Site {
    fn under(masters: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut site = Self(Settings::for_tests(&root), root);
        site.configure(masters);
        site
    }

    fn configure(&mut self, masters: &[&str]) {
        let master = |name: &&str| UpperMaster { name: (*name).into(), host: "127.0.0.1".into(), port: 1 };
        self.0.uppers = masters.iter().map(master).collect();
    }

    fn meet(&self, master: usize, key: &PrivateKey) -> Result<(), LinkError> {
        let (pins, session) = (Pins::new(&self.0, &self.0.uppers[master]), session(key, 1));
        if pins.judge(&session.master_key, None)? {
            assert!(pins.pin(&session.master_key)?.starts_with(&self.1));
        }
        Ok(())
    }

    fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0.link.pki_dir).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn forms(key: &PrivateKey) -> [String; 3] {
    key.public().unwrap().fingerprints(HashType::Sha256.digest())
}

#[test]
fn one_master_is_pinned_where_stock_pins_it_and_a_change_names_both_keys() {
    let site = Site::under(&["top"]);
    site.meet(0, &MASTER_KEY).unwrap();
    assert_eq!(site.files(), ["syndic_master.pub"]);
    let message = site.meet(0, &OTHER_KEY).unwrap_err().to_string();
    assert!([&MASTER_KEY, &OTHER_KEY].iter().all(|key| message.contains(&forms(key)[0])), "{message}");
}

#[test]
fn a_fingerprint_replaces_a_pin_only_once_it_no_longer_names_the_pinned_key() {
    let mut site = Site::under(&["top"]);
    site.meet(0, &MASTER_KEY).unwrap();
    site.0.link.fingers = vec![forms(&MASTER_KEY)[0].clone(), forms(&OTHER_KEY)[0].replace(':', "")];
    assert!(matches!(site.meet(0, &OTHER_KEY), Err(LinkError::KeyChanged { .. })));
    site.0.link.fingers.remove(0);
    assert!(matches!(site.meet(0, &MASTER_KEY), Err(LinkError::WrongFinger { .. })));
    site.meet(0, &OTHER_KEY).unwrap();
    site.0.link.fingers.clear();
    assert!(matches!(site.meet(0, &MASTER_KEY), Err(LinkError::KeyChanged { .. })));
}

#[test]
fn masters_met_for_the_first_time_each_keep_their_own_key() {
    let site = Site::under(&["a", "../b"]);
    site.meet(0, &MASTER_KEY).unwrap();
    site.meet(1, &OTHER_KEY).unwrap();
    assert_eq!(site.files(), ["syndic_master...%2Fb.pub", "syndic_master.a.pub", "syndic_master.pub"]);
    assert!(matches!(site.meet(0, &OTHER_KEY), Err(LinkError::KeyChanged { .. })));
    assert!(matches!(site.meet(1, &MASTER_KEY), Err(LinkError::KeyChanged { .. })));
}

#[test]
fn an_inherited_pin_binds_each_master_until_a_fingerprint_vouches_for_another_key() {
    let mut site = Site::under(&["a"]);
    site.meet(0, &MASTER_KEY).unwrap();
    site.configure(&["a", "b"]);
    site.meet(0, &MASTER_KEY).unwrap();
    assert!(matches!(site.meet(1, &OTHER_KEY), Err(LinkError::KeyChanged { .. })));
    site.0.link.fingers = vec![forms(&OTHER_KEY)[0].clone()];
    site.meet(1, &OTHER_KEY).unwrap();
    site.0.link.fingers.clear();
    assert!(matches!(site.meet(0, &OTHER_KEY), Err(LinkError::KeyChanged { .. })));
}

#[test]
fn each_form_of_a_fingerprint_is_taken_and_a_wrong_one_pins_nothing() {
    for (right, wrong) in forms(&MASTER_KEY).into_iter().zip(forms(&OTHER_KEY)) {
        let mut site = Site::under(&["top"]);
        site.0.link.fingers = vec![wrong];
        assert_eq!(site.meet(0, &MASTER_KEY).unwrap_err().exit_code(), 42);
        assert!(site.files().is_empty());
        site.0.link.fingers.push(right);
        site.meet(0, &MASTER_KEY).unwrap();
    }
}

#[test]
fn a_damaged_pin_is_not_taken_for_a_missing_one() {
    let site = Site::under(&["top"]);
    site.meet(0, &MASTER_KEY).unwrap();
    std::fs::write(site.0.link.pki_dir.join("syndic_master.pub"), "").unwrap();
    assert!(matches!(site.meet(0, &OTHER_KEY), Err(LinkError::Key(_))));
}
