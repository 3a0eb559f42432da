//! The four steps that each return takes: `cargo bench --bench hot_path`.

use std::hint::black_box;
use std::time::{Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use syndic_relay::contract;
use syndic_relay::queue::{self, BatchLimits, ItemFlags, ItemHeader, ItemKind, Queue, Track};
use syndic_relay::salt::crypto::{Crypticle, KeyType, PrivateKey, SymmetricAlgorithm, nonce};
use syndic_relay::salt::msgpack::{Fields, MapBuilder, Pack};
use syndic_relay::salt::request::Request;
use syndic_relay::salt::signin::Credentials;

const JID: &str = "20260101010203000004";
const MINION: &str = "minion-0000001";
const BATCH_BYTES: usize = 1 << 20;

fn hot_path(criterion: &mut Criterion) {
    let key = PrivateKey::generate(KeyType::Rsa, 2048).unwrap();
    let credentials =
        Credentials::new("relay", key.clone(), key.public().unwrap().pem(), Default::default()).unwrap();
    let samples = [
        ("1kB", a_return("cmd.run", "x".repeat(1000))),
        ("highstate", a_return("state.highstate", states())),
    ];

    for (name, packed) in &samples {
        let fields = Fields::scan(packed).unwrap();
        assert_eq!(contract::check(JID, MINION, &fields), []);
        let mut group = criterion.benchmark_group(*name);
        group.throughput(Throughput::Bytes(packed.len() as u64));
        group.bench_function("scan", |bench| bench.iter(|| Fields::scan(black_box(packed))));
        group
            .bench_function("check", |bench| bench.iter(|| contract::check(JID, MINION, black_box(&fields))));

        let minions: Vec<_> =
            (0..BATCH_BYTES / packed.len()).map(|number| format!("minion-{number:07}")).collect();
        let request = batch(&fields, &minions);
        group.throughput(Throughput::Bytes((minions.len() * packed.len()) as u64));
        group.bench_function("batch", |bench| bench.iter(|| batch(black_box(&fields), &minions)));
        for (cipher, key_bytes) in [(SymmetricAlgorithm::Cbc, 56), (SymmetricAlgorithm::Gcm, 32)] {
            let key = Crypticle::new(BASE64_STANDARD.encode(vec![7; key_bytes]).as_bytes(), cipher).unwrap();
            group.bench_function(format!("seal with {cipher}"), |bench| {
                bench.iter(|| black_box(&request).seal(&credentials, &key, &nonce(), SystemTime::now()));
            });
        }
    }
}

/// Queues a return of each minion, and makes one request of them all.
fn batch(fields: &Fields, minions: &[String]) -> Request {
    let (mut queue, now, stamp) = (Queue::new(usize::MAX, 0, 3), Instant::now(), SystemTime::now());
    for name in minions {
        let label = ItemHeader { kind: ItemKind::Return, flags: ItemFlags::empty(), stamp, jid: JID, name };
        queue.push(label.splice(fields, |key| key != b"_stamp", MapBuilder::new()), Track::MAIN, now);
    }
    let limits = BatchLimits {
        returns: usize::MAX,
        events: 0,
        bytes: usize::MAX,
        lanes: 3,
        not_before: None,
        one_trace_from: None,
        holds_bare_events: false,
    };
    let entries = queue.take(limits, |item| queue::weight(item, "relay"));
    assert_eq!(entries.len(), minions.len());
    queue::request(&entries.iter().map(|entry| &entry.item).collect::<Vec<_>>(), "relay")
}

fn a_return(fun: &str, result: impl Pack) -> Vec<u8> {
    let mut data = MapBuilder::new();
    data.put("cmd", "_return").put("id", MINION).put("success", true).put("return", result).put("retcode", 0);
    data.put("jid", JID).put("fun", fun).put("fun_args", [""; 0]).put("user", "root");
    data.put("_stamp", "2026-01-01T01:02:03.000004").finish()
}

/// About 200 kB in the shape of a state run's result.
fn states() -> MapBuilder {
    let mut states = MapBuilder::new();
    for number in 0..700 {
        let (id, path) = (format!("config-{number}"), format!("/etc/service/conf.d/{number}.conf"));
        let mut state = MapBuilder::new();
        state
            .put("changes", MapBuilder::new())
            .put("comment", format!("File {path} is in the correct state"));
        state
            .put("name", &path)
            .put("result", true)
            .put("__sls__", "service.config")
            .put("__run_num__", number);
        state.put("start_time", "01:02:03.000004").put("duration", 1.5).put("__id__", &id);
        states.put(&format!("file_|-{id}_|-{path}_|-managed"), state);
    }
    states
}

criterion_group!(benches, hot_path);
criterion_main!(benches);
