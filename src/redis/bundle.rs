//! Several limits, charged all or none, and waiting for them.

use std::sync::Arc;

use ahash::HashMap;
use futures_util::future::join_all;
use redis::cluster_routing::Slot;
use smallvec::{SmallVec, smallvec};

use super::RedisPermit;
use super::outage::{Answer, Outage};
use super::plan::tag;
use super::refusals::Question;
use super::report::Report;
use super::step::{Part, Verb};
use crate::algorithm::Ask;
use crate::{Algorithm, Decision, Outcome};

/// A decision for each account.
type Decisions = SmallVec<[Decision; 1]>;

/// Requests that stand or fall together.
pub(super) struct Bundle {
    parts: Arc<[Part]>,
    /// The parts, with those for one account summed.
    accounts: Arc<[Part]>,
    /// For each part, its account.
    places: SmallVec<[usize; 4]>,
}

impl Bundle {
    pub fn one(part: Part) -> Self {
        let parts: Arc<[Part]> = Arc::new([part]);
        Self { accounts: Arc::clone(&parts), parts, places: smallvec![0] }
    }

    pub fn new(parts: Vec<Part>) -> Self {
        let mut accounts: Vec<Part> = Vec::with_capacity(parts.len());
        let mut seen = HashMap::default();
        let place = |part| {
            let place = *seen.entry(Part::account(part)).or_insert(accounts.len());
            match accounts.get_mut(place) {
                Some(account) => account.cost = account.cost.saturating_add(part.cost),
                None => accounts.push(part.clone()),
            }
            place
        };
        let places = parts.iter().map(place).collect();
        Self { parts: parts.into(), accounts: accounts.into(), places }
    }

    /// Charges every request now, or none. A refusal is kept as the answer to `question`.
    pub async fn check(self, question: Question) -> Outcome {
        let (outcome, _) = self.decide(0).await;
        if !outcome.is_allowed() && !outcome.decisions().iter().any(Decision::is_degraded) {
            let store = self.parts[0].store();
            store.refusals().keep(question, &outcome, store.clock().now());
        }
        outcome
    }

    pub async fn peek(&self) -> Outcome {
        match ask(&self.accounts, Verb::Peek { max_wait: 0 }).await {
            Some(decisions) => self.outcome(&decisions),
            None => Outage::new(&self.parts).peek(),
        }
    }

    /// Charges every request that can go within `max_wait` nanoseconds, or none.
    pub async fn decide(&self, max_wait: u64) -> Answer {
        match self.take(max_wait).await {
            Some(decisions) => (self.outcome(&decisions), Vec::new()),
            None => Outage::new(&self.parts).decide(max_wait),
        }
    }

    /// Books the requests and sleeps once, or else sleeps until the retry time and tries again.
    pub async fn wait(&self, max_wait: u64) -> Answer {
        let Some(first) = self.parts.first() else { return self.decide(0).await };
        let clock = first.store().clock();
        let started = clock.now();
        loop {
            let patience = max_wait.saturating_sub(clock.now().saturating_sub(started));
            let outcome = match self.take(patience).await {
                Some(decisions) if decisions.iter().all(Decision::is_charged) => {
                    let due = clock.now().saturating_add(Decision::binding(&decisions).delay());
                    let booked = self.accounts.iter().zip(decisions.iter().copied());
                    let booking = Booking(booked.collect());
                    clock.sleep_until(due).await;
                    booking.keep();
                    let arrived: Decisions = decisions.into_iter().map(Decision::arrived).collect();
                    return (self.outcome(&arrived), Vec::new());
                }
                Some(decisions) => self.outcome(&decisions),
                None => match Outage::new(&self.parts) {
                    outage if outage.is_refused() => outage.peek(),
                    outage => return outage.wait(patience).await,
                },
            };
            match outcome.binding().worth_waiting(patience) {
                Some(sleep) => clock.sleep_until(clock.now().saturating_add(sleep)).await,
                None => return (outcome, Vec::new()),
            }
        }
    }

    /// A permit for each request, all with the longest delay, or else the refusal that binds.
    pub fn permits(&self, (outcome, local): Answer) -> Result<Vec<RedisPermit>, Decision> {
        let binding = outcome.binding();
        if !binding.is_charged() {
            return Err(binding);
        }
        let mut local = local.into_iter();
        let permit = |(part, decision): (&Part, &Decision)| {
            RedisPermit::new(
                part.clone(),
                decision.delayed(binding.delay()),
                local.next().flatten(),
            )
        };
        Ok(self.parts.iter().zip(outcome.decisions()).map(permit).collect())
    }

    fn outcome(&self, decisions: &[Decision]) -> Outcome {
        self.places.iter().enumerate().map(|(index, &at)| decisions[at].with_index(index)).collect()
    }

    async fn take(&self, max_wait: u64) -> Option<Decisions> {
        let max_wait = Ask::within(0, max_wait).max_wait;
        match self.scripts() {
            Some(scripts) => Box::pin(self.take_apart(scripts, max_wait)).await,
            None => ask(&self.accounts, Verb::Take { max_wait }).await,
        }
    }

    /// The accounts that can share each script, unless one script will do for all.
    fn scripts(&self) -> Option<Vec<Vec<usize>>> {
        let home = |part: &Part| {
            let store = part.store();
            (store.id(), store.is_cluster().then(|| Slot::for_key(tag(&part.key))))
        };
        let (first, others) = self.accounts.split_first()?;
        if others.iter().all(|other| home(other) == home(first)) {
            return None;
        }
        let mut scripts: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, account) in self.accounts.iter().enumerate() {
            scripts.entry(home(account)).or_default().push(index);
        }
        // A log cannot give a charge back, so logs go last.
        let is_log =
            |&index: &usize| self.accounts[index].plan.rule.algorithm == Algorithm::SlidingLog;
        let mut scripts: Vec<_> = scripts.into_values().collect();
        scripts.sort_by_key(|script| (script.iter().any(is_log), script[0]));
        Some(scripts)
    }

    /// Looks at every account, then charges them a script at a time. If one is refused after all,
    /// or the caller goes away, the charges so far are withdrawn from each store that is up.
    async fn take_apart(&self, scripts: Vec<Vec<usize>>, max_wait: u64) -> Option<Decisions> {
        let accounts =
            |script: &Vec<usize>| script.iter().map(|&at| self.accounts[at].clone()).collect();
        let accounts: Vec<Arc<[Part]>> = scripts.iter().map(accounts).collect();
        let mut decisions: Decisions = smallvec![Decision::unlimited(); self.accounts.len()];
        let mut record = |script: &[usize], answer: &[Decision]| {
            script.iter().zip(answer).for_each(|(&at, &decision)| decisions[at] = decision);
            answer.iter().all(Decision::is_charged)
        };

        let looks = accounts.iter().map(|parts| ask(parts, Verb::Peek { max_wait }));
        let looks = join_all(looks).await;
        let is_refused = looks.iter().flatten().flatten().any(|look| !look.is_charged());
        for ((script, parts), look) in scripts.iter().zip(&accounts).zip(looks) {
            match look {
                Some(look) => record(script, &look),
                // A refusal from a store that is up stands, whatever the policy of one that is not.
                None if is_refused => record(script, Outage::new(parts).peek().decisions()),
                None => return None,
            };
        }
        if !is_refused {
            let mut booking = Booking(Vec::new());
            for (script, parts) in scripts.iter().zip(&accounts) {
                let answer = ask(parts, Verb::Take { max_wait }).await?;
                if !record(script, &answer) {
                    return Some(decisions);
                }
                booking.0.extend(parts.iter().zip(answer));
            }
            booking.keep();
        }
        Some(decisions)
    }
}

/// One script's decisions on `parts`.
async fn ask(parts: &Arc<[Part]>, verb: Verb) -> Option<Decisions> {
    let Some(first) = parts.first() else { return Some(Decisions::new()) };
    let reports = first.store().call(Arc::clone(parts), verb).await?;
    let all_passed = reports.iter().all(Report::passed);
    let decide = |(report, part): (&Report, &Part)| report.decision(part, &verb, all_passed);
    Some(reports.iter().zip(parts.iter()).map(decide).collect())
}

/// Charges of a request that has not gone yet. Dropping it withdraws them.
struct Booking<'a>(Vec<(&'a Part, Decision)>);

impl Booking<'_> {
    fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        for (part, decision) in self.0.iter().filter(|(part, _)| part.cost > 0) {
            drop(part.amend(Verb::Undo(decision.receipt())));
        }
    }
}
