//! Explores a race on real threads. One is frozen before its nth atomic operation, for every n, and
//! the others must finish while it stays there.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use crate::Race;
use crate::step::World;

/// Far more than any thread needs, unless it is spinning.
const MOST_OPERATIONS: usize = 5_000;

/// Reached only by a thread that is blocked on a lock.
const PATIENCE: Duration = Duration::from_secs(120);

struct Freeze {
    at: usize,
    reports: Sender<Report>,
    /// Hangs up when the thread may go on.
    thaw: Receiver<()>,
}

enum Report {
    Frozen,
    Finished(String),
}

thread_local! {
    /// Counted only on a race's own threads.
    static OPERATIONS: Cell<Option<usize>> = const { Cell::new(None) };
    static FREEZE: RefCell<Option<Freeze>> = const { RefCell::new(None) };
}

pub(crate) fn before_operation() {
    let Some(done) = OPERATIONS.get() else { return };
    assert!(done < MOST_OPERATIONS, "a thread spins without getting anywhere");
    OPERATIONS.set(Some(done + 1));
    if let Some(freeze) = FREEZE.with_borrow_mut(|freeze| freeze.take_if(|it| it.at == done)) {
        let _ = freeze.reports.send(Report::Frozen);
        let _ = freeze.thaw.recv();
    }
}

/// The outcomes of `race`, when the first thread of `order` is frozen and the rest run in turn.
pub(crate) fn explore(race: &Arc<Race>, order: &[usize]) -> BTreeSet<String> {
    let (&first, others) = order.split_first().expect("a race has threads");
    let mut outcomes = BTreeSet::new();
    for at in 0.. {
        let world = race.start();
        let (thaw, thawed) = channel();
        let frozen = spawn(race, &world, first, Some((at, thawed)));
        if let Report::Finished(_) = next_report(&frozen) {
            assert!(at > 0, "thread {first} was never frozen");
            break;
        }
        let run = |&other: &usize| (other, answer(&spawn(race, &world, other, None)));
        let mut answers: Vec<_> = others.iter().map(run).collect();
        drop(thaw);
        answers.push((first, answer(&frozen)));
        outcomes.insert(race.finish(&world, answers));
    }
    outcomes
}

fn spawn(
    race: &Arc<Race>,
    world: &World,
    thread: usize,
    freeze: Option<(usize, Receiver<()>)>,
) -> Receiver<Report> {
    let (race, world, (reports, inbox)) = (Arc::clone(race), world.clone(), channel());
    thread::spawn(move || {
        OPERATIONS.set(Some(0));
        FREEZE.set(freeze.map(|(at, thaw)| Freeze { at, reports: reports.clone(), thaw }));
        let _ = reports.send(Report::Finished(world.run(&race.threads[thread])));
    });
    inbox
}

fn next_report(thread: &Receiver<Report>) -> Report {
    thread.recv_timeout(PATIENCE).expect("a thread panicked, or is blocked by the frozen one")
}

fn answer(thread: &Receiver<Report>) -> String {
    match next_report(thread) {
        Report::Finished(answer) => answer,
        Report::Frozen => unreachable!("a thread is frozen only once"),
    }
}
