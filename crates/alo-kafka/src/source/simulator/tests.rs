use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::cluster::Safeguard;
use super::{simulate, steps};

/// Runs seeds from `first` on, on every core, while `goes_on` holds for the numbers of seeds and
/// faults so far. Gives those numbers.
fn run(first: u64, goes_on: impl Fn(u64, usize) -> bool + Sync) -> (u64, usize) {
    let (seeds, faults, failed) = (
        AtomicU64::new(0),
        AtomicUsize::new(0),
        AtomicU64::new(u64::MAX),
    );
    let work = || {
        let next = |count| goes_on(count, faults.load(Relaxed)).then_some(count + 1);
        while failed.load(Relaxed) == u64::MAX
            && let Ok(count) = seeds.fetch_update(Relaxed, Relaxed, next)
        {
            match simulate(first + count, None) {
                Ok(more) => drop(faults.fetch_add(more, Relaxed)),
                Err(_) => drop(failed.fetch_min(first + count, Relaxed)),
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));

    let seed = failed.into_inner();
    if seed != u64::MAX {
        let (steps, why) = (steps(seed).join("\n"), simulate(seed, None).unwrap_err());
        panic!("{steps}\nseed {seed}: {why}\nto run it alone: tests/simulate {seed} 1");
    }
    (seeds.into_inner(), faults.into_inner())
}

/// `tests/simulate` sets the variables, for a long run or for one seed.
#[test]
fn no_commit_passes_unfinished_work_and_all_gets_done() {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let first = number("ALO_SIMULATION_SEED").unwrap_or(0);
    let (seeds, faults) = match number("ALO_SIMULATION_FAULTS") {
        Some(goal) => run(first, |_, faults| (faults as u64) < goal),
        None => run(first, |seeds, _| seeds < 2000),
    };
    println!("{seeds} seeds from {first}, {faults} faults, no violation");
}

#[test]
fn a_seed_gives_the_same_steps_each_time() {
    for seed in 0..10 {
        let first = steps(seed);
        assert!(first.len() > 50 && first == steps(seed), "seed {seed}");
    }
}

#[test]
fn each_safeguard_is_missed_when_it_is_taken_out() {
    let safeguards = [
        (Safeguard::TopicIds, "passes unfinished work"),
        (Safeguard::Epochs, "passes unfinished work"),
        (Safeguard::Siblings, "passes unfinished work"),
        (Safeguard::Coverage, "it stalled"),
        (Safeguard::Refresh, "expires"),
        (Safeguard::Renewal, "it stalled"),
        (Safeguard::Generations, "is written twice"),
        (Safeguard::StableOffsets, "is written twice"),
        (Safeguard::Marks, "is not exact: it has"),
    ];
    for (without, symptom) in safeguards {
        let mut failures = (0..2000).filter_map(|seed| simulate(seed, Some(without)).err());
        assert!(
            failures.any(|why| why.contains(symptom)),
            "the lack of {without:?} went unnoticed"
        );
    }
}
