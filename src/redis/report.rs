//! What the script says of a step, and the decision that follows from it.

use super::plan::MICROSECOND;
use super::step::{Part, Verb};
use crate::algorithm::{Meter, Rule, SlidingCounter, Summary, Usage, with_meter};
use crate::{Algorithm, Decision, Reason};

/// Times are in microseconds.
#[derive(Clone, Copy)]
pub(super) struct Report {
    now: u64,
    /// How many of the step's repeats passed. For an overdraft of a counter or a log, the units.
    pub granted: u64,
    /// Zero if the key is not banned.
    ban_end: u64,
    /// After the step: a ledger's total as a pair, a counter's three fields, or a log's live
    /// entries, when the cost fits and when it is empty.
    state: [u64; 3],
}

impl Report {
    /// The reports in the script's reply.
    pub fn read_all(reply: &[u8]) -> Vec<Self> {
        let number = |bytes: &[u8; 8]| f64::from_le_bytes(*bytes) as u64;
        let Some((now, rest)) = reply.as_chunks().0.split_first() else { return Vec::new() };
        let read = |fields: &[[u8; 8]; 5]| {
            let [granted, ban_end, state @ ..] = fields.each_ref().map(number);
            Self { now: number(now), granted, ban_end, state }
        };
        rest.as_chunks().0.iter().map(read).collect()
    }

    /// This report for the step's repeats from the `nth` on.
    pub fn skip(self, nth: usize) -> Self {
        Self { granted: self.granted.saturating_sub(nth as u64), ..self }
    }

    pub fn passed(&self) -> bool {
        self.granted > 0 && self.ban_end == 0
    }

    /// The key's usage before the last `units` were charged.
    pub fn usage(&self, rule: Rule, units: u64) -> Usage {
        let [x, y, z] = self.state;
        let word = match rule.algorithm {
            Algorithm::SlidingCounter => SlidingCounter::pack(&rule, x, y - units, z),
            Algorithm::SlidingLog => x - units,
            _ => (x << 32 | y) - units * rule.scale,
        };
        Usage { rule, word, now: self.now * MICROSECOND }
    }

    /// The decision on the first repeat of `part`. Only if `all_passed` did a take charge anything.
    pub fn decision(&self, part: &Part, verb: &Verb, all_passed: bool) -> Decision {
        let (rule, cost) = (part.plan.rule, part.cost);
        let is_charged = all_passed && cost > 0 && matches!(verb, Verb::Take { .. });
        let usage = self.usage(rule, if is_charged { (self.granted - 1) * cost } else { 0 });
        let [_, fits_after, idle_after] = self.state.map(|time| time.saturating_mul(MICROSECOND));
        let summary = match rule.algorithm {
            Algorithm::SlidingLog => Summary { usage, fits_after, idle_after },
            _ => usage.into(),
        };

        let decision = match self.granted {
            0 if rule.can_fit(cost) => Decision::refused(summary, cost, Reason::Limited),
            0 => Decision::refused(summary, cost, Reason::TooLarge),
            _ => Decision::allowed(summary, cost),
        };
        match verb {
            _ if self.ban_end > 0 => decision.barred(Reason::Blocked, self.ban_end * MICROSECOND),
            Verb::Take { max_wait: 1.. } if all_passed => {
                let due = with_meter!(rule.algorithm, M => M::due(&decision.receipt()));
                decision.delayed(due.saturating_sub(usage.now))
            }
            _ => decision,
        }
    }
}
