//! The real relay and its real recovery between pretend masters, on a pretend disk and a pretend clock.
//!
//! A seed decides the settings, the traffic, the faults and every delay. After a storm of faults all is mended, the
//! relay is left to come to rest, and `verdict` holds it to its promises. `scripts/simulate` runs more schedules
//! than CI does, or tells the story of one.

mod disk;
mod evidence;
mod faults;
mod job_cache;
mod lower;
mod process;
mod ring;
mod scenario;
mod upper;
mod verdict;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use world::World;

use crate::config::LogLevel;
use crate::process::logging;

const SCHEDULES_IN_CI: u64 = 4000;
const MOST_FAILURES: usize = 10;

/// What the schedules must meet between them, or they have stopped proving anything.
const HARDSHIPS: [&str; 17] = [
    "a clock step",
    "a crash inside a write",
    "a failed disk write",
    "a failed lookup",
    "a failover",
    "a full queue",
    "a full waiting room",
    "a job that came again",
    "a loss of power",
    "a rebuilt return",
    "a rejected item",
    "a repeat",
    "a restored trimmed return",
    "a return that came round",
    "a spooled item",
    "a timeout",
    "an evicted job",
];

#[test]
fn every_schedule_keeps_the_promises() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    if let Some(seed) = number("SIMULATION_SEED") {
        logging::start_console(LogLevel::Debug);
        let verdict = World::new(seed).run();
        logging::flush();
        return println!(
            "seed {seed} met {:?}",
            verdict.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"))
        );
    }
    let (first, count) =
        (number("SIMULATION_FIRST").unwrap_or(0), number("SIMULATION_SCHEDULES").unwrap_or(SCHEDULES_IN_CI));
    let (next, met, failures) = (AtomicU64::new(first), Mutex::new(BTreeSet::new()), Mutex::new(Vec::new()));
    let work = || {
        while failures.lock().unwrap().len() < MOST_FAILURES {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= first + count {
                return;
            }
            match catch_unwind(|| World::new(seed).run()).unwrap_or_else(|_| Err("it panicked".into())) {
                Ok(hardships) => met.lock().unwrap().extend(hardships),
                Err(fault) => failures.lock().unwrap().push(format!("seed {seed}: {fault}")),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work));
    });

    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}\n`scripts/simulate --seed SEED` tells the story", failures.join("\n"));
    if count >= SCHEDULES_IN_CI {
        assert_eq!(Vec::from_iter(met.into_inner().unwrap()), HARDSHIPS, "the schedules have gone soft");
    }
    println!("{count} schedules from seed {first} kept the promises");
}
