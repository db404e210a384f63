//! Changes to an account that are not decisions: refunds, debt, bans and resets.

use std::sync::Arc;
use std::time::Duration;

use super::report::Report;
use super::step::{Part, Verb};
use crate::algorithm::{Log, Meter, Receipt, with_meter};
use crate::span::nanos;
use crate::{Error, ErrorKind, Request};

/// A ledger has no entries to look at.
#[derive(Clone, Copy)]
struct NoLog;

impl Log for NoLog {
    fn entry(self, _: u64) -> u64 {
        0
    }
}

impl Part {
    /// Queues `verb` at once. It is sent whether or not the future is awaited.
    pub(super) fn amend(&self, verb: Verb) -> impl Future<Output = Option<Report>> + Send {
        let store = self.store();
        let answer = store.call(Arc::new([self.clone()]), verb);
        // Once for a caller that does not wait, and once more because a check that was queued
        // after the change may still have reached Redis before it.
        store.refusals().amended(&self.key);
        async move {
            let reports = answer.await;
            store.refusals().amended(&self.key);
            Some(reports?[0])
        }
    }

    async fn confirm(&self, verb: Verb, what: &str) -> Result<Report, Error> {
        self.amend(verb).await.ok_or_else(|| self.store().unavailable(what))
    }

    /// Makes a change in Redis. Failing that, it makes it in the local stand-in, and still fails:
    /// the rest of the fleet has not heard of it.
    async fn change(
        &self,
        verb: Verb,
        what: &str,
        locally: impl FnOnce(Request<'_>),
    ) -> Result<(), Error> {
        let result = self.confirm(verb, what).await;
        if result.is_err()
            && let Some(limiter) = self.stand_in()
        {
            locally(limiter.key(&self.key).cost(self.cost));
        }
        result.map(drop)
    }

    pub(super) async fn refund(&self) -> Result<(), Error> {
        self.change(Verb::Refund(None), "a refund", |request| request.refund()).await
    }

    pub(super) async fn block_for(&self, duration: Duration) -> Result<(), Error> {
        let ban = Verb::Ban { length: nanos(duration) };
        self.change(ban, "a ban", |request| _ = request.block_for(duration)).await
    }

    pub(super) async fn reset(&self) -> Result<(), Error> {
        // An earlier outage may have left usage or a ban there, which the next would bring back.
        if let Some(limiter) = self.stand_in() {
            limiter.key(&self.key).reset();
        }
        self.confirm(Verb::Reset, "a reset").await.map(drop)
    }

    /// Gives back this part's units, of the charge behind `receipt`.
    pub(super) async fn give_back(&self, receipt: Receipt) -> Result<(), Error> {
        self.confirm(Verb::Refund(Some(receipt)), "a refund").await.map(drop)
    }

    /// Charges this part's units whether they fit or not.
    pub(super) async fn overdraw(mut self) -> Result<(), Error> {
        let (rule, units) = (self.plan.rule, self.cost);
        if self.is_ledger() {
            self.cost = units.min(rule.burst + rule.debt_cap());
        }
        let charged = loop {
            let report = self.confirm(Verb::Overdraw, "an overrun").await?;
            match report.granted {
                charged if !self.is_ledger() => break charged,
                1.. => break self.cost,
                0 => {}
            }
            // A ledger takes all or nothing, so offer it what its cap has room for.
            let usage = report.usage(rule, 0);
            (_, self.cost) =
                with_meter!(rule.algorithm, M => M::overdraw(&usage, NoLog, self.cost - 1));
            if self.cost == 0 {
                break 0;
            }
        };
        if charged == units {
            return Ok(());
        }
        let message = format!(
            "only {charged} of an overrun of {units} was charged: the key's debt is at its cap"
        );
        Err(Error::new(ErrorKind::DebtCapped, message))
    }
}
