use super::*;
use crate::salt::msgpack::{Bin, MapBuilder};
use crate::salt::testing::*;

/// An inbox on a clock of its own.
struct Bench(Inbox, Instant);

impl Bench {
    fn signed_in(signatures: Signatures) -> Self {
        Self::after(None, signatures)
    }

    fn after(earlier: Option<Seen>, signatures: Signatures) -> Self {
        let mut bench = Self(Inbox::new(signatures, earlier), Instant::now());
        bench.sign_in(1);
        bench
    }

    fn missed(&mut self, aes: u8, serial: u32) -> u64 {
        self.0.open(&job(aes, serial), self.1).unwrap().missed
    }

    fn sign_in(&mut self, aes: u8) {
        self.0.rekey(&session(&MASTER_KEY, aes), self.1);
    }

    fn refusal(&mut self, envelope: &[u8]) -> Option<Refusal> {
        self.0.open(envelope, self.1).err()
    }
}

fn job(aes: u8, serial: u32) -> Vec<u8> {
    publication(aes, Some(serial), Some(&MASTER_KEY))
}

#[test]
fn a_job_runs_once_even_across_a_sign_in_under_the_same_key() {
    for job in [job(1, 7), publication(1, None, Some(&MASTER_KEY))] {
        let mut bench = Bench::signed_in(Signatures::OnceSeen);
        assert_eq!(bench.refusal(&job), None);
        assert_eq!(bench.refusal(&job), Some(Refusal::Replayed));
        for aes in [1, 2, 1] {
            bench.sign_in(aes);
            assert_eq!(bench.refusal(&job), Some(Refusal::Replayed));
        }
    }
}

#[test]
fn a_job_older_than_one_that_ran_is_refused() {
    let mut bench = Bench::signed_in(Signatures::OnceSeen);
    assert_eq!(bench.refusal(&job(1, 7)), None);
    assert_eq!(bench.refusal(&job(1, 6)), Some(Refusal::Replayed));
    assert_eq!(bench.refusal(&job(1, 9)), None);
}

#[test]
fn a_signature_is_checked_by_the_algorithm_that_the_master_names() {
    let signed = |serial: u32, algorithm, name: &str| {
        let load = seal(&crypticle(1), &MapBuilder::new().put("serial", serial).finish());
        let signature = MASTER_KEY.sign(&load, algorithm).unwrap();
        MapBuilder::new()
            .put("enc", "aes")
            .put("load", Bin(&load))
            .put("sig", Bin(&signature))
            .put("sig_algo", name)
            .finish()
    };
    let mut bench = Bench::signed_in(Signatures::Always);
    assert_eq!(bench.refusal(&signed(1, SigningAlgorithm::PssSha384, "PSS-SHA384")), None);
    for (name, refusal) in [
        ("PKCS1v15-SHA384", Refusal::BadSignature),
        ("Ed25519-NONE", Refusal::BadSignature),
        ("later", Refusal::UnknownAlgorithm("later".into())),
    ] {
        assert_eq!(bench.refusal(&signed(2, SigningAlgorithm::PssSha384, name)), Some(refusal));
    }
}

#[test]
fn a_cluster_may_publish_an_equal_job_twice() {
    let mut bench = Bench::signed_in(Signatures::OnceSeen);
    assert_eq!([(); 2].map(|()| bench.refusal(&publication(1, None, None))), [None, None]);
}

#[test]
fn the_memory_of_a_cluster_is_bounded_and_holds_the_latest() {
    let mut guard = Guard::new(Rc::new(crypticle(1)), None);
    let mut admit = |number: usize| guard.admit((number as u128).to_le_bytes(), b"\x80");
    (0..=2 * REMEMBERED).for_each(|number| _ = admit(number).unwrap());
    assert_eq!(admit(REMEMBERED), Err(Refusal::Replayed));
    assert_eq!(admit(0), Ok(0));
}

#[test]
fn the_job_that_reveals_a_rotation_opens_after_a_sign_in_and_serials_start_again() {
    let mut bench = Bench::signed_in(Signatures::OnceSeen);
    assert_eq!(bench.refusal(&job(1, 7)), None);
    assert_eq!(bench.refusal(&job(2, 1)), Some(Refusal::UnknownKey));
    bench.sign_in(2);
    assert_eq!(bench.refusal(&job(2, 1)), None);
}

#[test]
fn a_replaced_key_serves_until_the_new_one_is_used_or_its_grace_ends() {
    for is_new_key_used in [true, false] {
        let mut bench = Bench::signed_in(Signatures::OnceSeen);
        bench.sign_in(2);
        assert_eq!(bench.refusal(&job(1, 7)), None);
        match is_new_key_used {
            true => assert_eq!(bench.refusal(&job(2, 1)), None),
            false => bench.1 += OLD_KEY_GRACE,
        }
        assert_eq!(bench.refusal(&job(1, 8)), Some(Refusal::UnknownKey));
    }
}

#[test]
fn a_signature_is_always_checked_and_required_on_request() {
    for (required, unsigned) in [(Signatures::OnceSeen, None), (Signatures::Always, Some(Refusal::Unsigned))]
    {
        let mut bench = Bench::signed_in(required);
        assert_eq!(bench.refusal(&publication(1, Some(99), Some(&OTHER_KEY))), Some(Refusal::BadSignature));
        assert_eq!(bench.refusal(&publication(1, Some(1), None)), unsigned);
        assert_eq!(bench.refusal(&job(1, 2)), None, "a refused job must not move the serial");
    }
}

#[test]
fn what_is_not_a_sealed_map_is_malformed() {
    let sealed_list = envelope("aes", &seal(&crypticle(1), b"\x90"), None);
    for bad in [vec![], vec![0x80], envelope("clear", b"\x80", Some(&MASTER_KEY)), sealed_list] {
        assert_eq!(Bench::signed_in(Signatures::OnceSeen).refusal(&bad), Some(Refusal::Malformed));
    }
}

#[test]
fn an_unsigned_job_is_refused_once_the_master_has_signed_in_this_run_or_the_last() {
    let mut first = Bench::signed_in(Signatures::OnceSeen);
    assert_eq!(first.refusal(&job(1, 1)), None);
    let unsigned = publication(1, Some(2), None);
    assert_eq!(first.refusal(&unsigned), Some(Refusal::NoLongerSigned));
    assert_eq!(
        Bench::after(first.0.seen(), Signatures::OnceSeen).refusal(&unsigned),
        Some(Refusal::NoLongerSigned)
    );

    let mut allowed = Bench::after(first.0.seen(), Signatures::Never);
    assert_eq!(allowed.refusal(&unsigned), None);
    assert_eq!(
        Bench::after(allowed.0.seen(), Signatures::OnceSeen).refusal(&publication(1, Some(3), None)),
        None
    );
}

#[test]
fn the_last_serial_outlives_a_restart_under_the_same_key_only() {
    let mut first = Bench::signed_in(Signatures::OnceSeen);
    assert_eq!(first.missed(1, 7), 0);
    let mut second = Bench::after(first.0.seen(), Signatures::OnceSeen);
    assert_eq!((second.refusal(&job(1, 7)), second.missed(1, 10)), (Some(Refusal::Replayed), 2));

    second.sign_in(2);
    assert_eq!(second.missed(2, 50), 49);
    assert_eq!(Bench::after(second.0.seen(), Signatures::OnceSeen).missed(1, 2), 1);
}

#[test]
fn neither_a_refused_job_nor_a_master_with_two_transports_counts_as_missed() {
    let mut bench = Bench::signed_in(Signatures::OnceSeen);
    bench.missed(1, 1);
    assert_eq!(bench.refusal(&publication(1, Some(2), Some(&OTHER_KEY))), Some(Refusal::BadSignature));
    assert_eq!([3, 5, 7, 9].map(|serial| bench.missed(1, serial)), [0, 1, 0, 0]);
}
