//! Thousands of seeded schedules of traffic and faults, judged by what reached the upper masters.
//!
//! A failure names its seed, and `SIMULATION_SEED=<seed>` runs that schedule alone.

mod verdict;
mod world;

use world::World;

const SCHEDULES: u64 = 3000;
const STEPS: usize = 120;

#[test]
fn every_return_is_delivered_or_counted_and_only_requests_in_flight_repeat() {
    if let Ok(seed) = std::env::var("SIMULATION_SEED") {
        simulate(seed.parse().unwrap());
        return;
    }
    let mut met = std::collections::BTreeSet::new();
    (0..SCHEDULES).for_each(|seed| met.extend(simulate(seed)));
    let all = ["a repeat", "a restored item", "failed_over", "lost in a crash", "queue_full", "rejected"];
    assert_eq!(met.into_iter().collect::<Vec<_>>(), all, "the schedules no longer meet every hardship");
}

/// Gives the hardships that the schedule met.
fn simulate(seed: u64) -> Vec<&'static str> {
    let mut world = World::new(seed);
    for _ in 0..STEPS {
        world.step();
    }
    world.heal();
    world.judge().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"))
}
