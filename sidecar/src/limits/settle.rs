//! Putting a request's claims to their limiters, so that a refused request charges nothing.

use nanolimit::{Backend, Error, ErrorKind, Reason};
use smallvec::SmallVec;
use tonic::Status;

use super::part::{Claim, Part, Verb};

/// Answers every claim among `parts`. True if the request may go.
pub async fn settle<B: Backend>(parts: &mut [Part<'_, B>]) -> Result<bool, Status> {
    // A refund is for an earlier request, so it counts whatever becomes of this one.
    for claim in claims(parts).filter(|claim| claim.verb == Verb::Refund) {
        B::refund(&claim.charge(claim.hits)).await.map_err(failure)?;
    }

    let is_binding = |verb| move |claim: &Claim<'_, B>| claim.verb == verb && !claim.is_shadow();
    let mut may_go = ask(parts, is_binding(Verb::Check), Intent::Look).await?;
    may_go &= ask(parts, is_binding(Verb::Charge), Intent::to_charge_if(may_go)).await?;

    // The rest bind nothing, not even each other.
    for part in parts.chunks_mut(1) {
        let is_aside = |claim: &Claim<'_, B>| claim.verb == Verb::Refund || claim.is_shadow();
        if claims(part).any(|claim| is_aside(claim)) {
            ask(part, is_aside, Intent::to_charge_if(may_go)).await?;
        }
    }
    Ok(may_go)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Look,
    Charge,
}

impl Intent {
    fn to_charge_if(may_go: bool) -> Self {
        if may_go { Self::Charge } else { Self::Look }
    }
}

fn claims<'p, 'a, B: Backend>(
    parts: &'p mut [Part<'a, B>],
) -> impl Iterator<Item = &'p mut Claim<'a, B>> {
    parts.iter_mut().filter_map(Part::claim)
}

/// Decides the chosen claims together. True if none is over its limit.
async fn ask<B: Backend>(
    parts: &mut [Part<'_, B>],
    is_chosen: impl Fn(&Claim<'_, B>) -> bool,
    intent: Intent,
) -> Result<bool, Status> {
    let hits = |claim: &Claim<'_, B>| match (intent, claim.verb) {
        (Intent::Charge, Verb::Charge) => claim.hits,
        _ => 0,
    };
    let deciding = {
        let mut charges = SmallVec::<[_; 4]>::new();
        for claim in claims(parts).filter(|claim| is_chosen(claim)) {
            charges.push(claim.charge(hits(claim)));
        }
        if charges.is_empty() {
            return Ok(true);
        }
        B::decide(&charges)
    };
    let outcome = deciding.await.map_err(failure)?;

    let mut all_pass = true;
    for (claim, decision) in claims(parts).filter(|claim| is_chosen(claim)).zip(outcome.decisions())
    {
        if decision.reason() == Some(Reason::Unavailable) {
            return Err(Status::unavailable(decision.to_string()));
        }
        claim.hear(decision, hits(claim));
        all_pass &= !claim.answer.is_over;
    }
    Ok(all_pass)
}

pub fn failure(error: Error) -> Status {
    match error.kind() {
        ErrorKind::Unavailable => Status::unavailable(error.to_string()),
        _ => Status::internal(error.to_string()),
    }
}
