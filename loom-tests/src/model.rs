//! Explores a race with loom.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use loom::thread::JoinHandle;

use crate::{Race, clock};

/// Far more than any race needs. Loom fails a model that goes beyond it.
const MOST_BRANCHES: usize = 5_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    /// A load sees the latest value.
    Sequential,
    /// A load may see any value that the orderings allow.
    Weak,
}

// All of a model's threads share one real thread.
thread_local! {
    static MEMORY: Cell<Option<Memory>> = const { Cell::new(None) };
    static THREADS: Cell<usize> = const { Cell::new(0) };
}
loom::thread_local!(static RACING_THREAD: Cell<Option<usize>> = Cell::new(None));

/// `None` outside a model.
pub(crate) fn memory() -> Option<Memory> {
    MEMORY.get()
}

pub(crate) fn threads() -> usize {
    THREADS.get()
}

/// `None` for the steps before and after the race.
pub(crate) fn racing_thread() -> Option<usize> {
    RACING_THREAD.with(Cell::get)
}

/// The outcomes of `race`, with its threads started in `order`.
pub(crate) fn explore(
    race: &Arc<Race>,
    order: &[usize],
    memory: Memory,
    preemptions: usize,
) -> BTreeSet<String> {
    let mut model = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` can raise the bound, but nothing in the environment cuts a search short.
    model.preemption_bound = model.preemption_bound.max(Some(preemptions));
    (model.max_duration, model.max_permutations, model.checkpoint_file) = (None, None, None);
    model.max_branches = MOST_BRANCHES;

    let outcomes = Arc::new(Mutex::new(BTreeSet::new()));
    let (race, order, seen) = (Arc::clone(race), order.to_vec(), Arc::clone(&outcomes));
    MEMORY.set(Some(memory));
    THREADS.set(order.len());
    model.check(move || {
        let (race, order) = (Arc::clone(&race), order.clone());
        let outcome = spawn(move || run(&race, &order)).join().unwrap();
        seen.lock().unwrap().insert(outcome);
    });
    MEMORY.set(None);
    std::mem::take(&mut outcomes.lock().unwrap())
}

fn run(race: &Arc<Race>, order: &[usize]) -> String {
    let world = race.start();
    let racer = |&thread: &usize| {
        let (race, world) = (Arc::clone(race), world.clone());
        move || {
            RACING_THREAD.with(|racing| racing.set(Some(thread)));
            let answer = world.run(&race.threads[thread]);
            RACING_THREAD.with(Cell::take);
            clock::lag(0);
            (thread, answer)
        }
    };
    // A thread is costly to loom, so this one races too.
    let others: Vec<_> = order[1..].iter().map(racer).map(spawn).collect();
    let mut answers = vec![racer(&order[0])()];
    answers.extend(others.into_iter().map(|thread| thread.join().unwrap()));
    race.finish(&world, answers)
}

/// Loom's own stacks are too small for an unoptimised engine, or for printing a backtrace.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}
