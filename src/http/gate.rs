//! The path of a request through the layer: the lists, the ban, the limits, a hold, the answer.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use smallvec::SmallVec;

use super::ban::Ban;
use super::client::{Client, Clients, no_peer};
use super::event::Finding;
use super::fields::Fields;
use super::hold::{Holding, Place};
use super::networks::Networks;
use super::{Event, Headers, Limit, Verdict, refusal};
use crate::{Backend, Charge, Decision, Error, Outcome};

pub(super) type Limits = SmallVec<[Limit; 2]>;
type Chooser = dyn Fn(&Parts, &mut Limits) + Send + Sync;
type Observer = dyn Fn(&Event<'_>) + Send + Sync;
type Editor = dyn Fn(&Event<'_>, &mut Response<Bytes>) + Send + Sync;

static BY_CLIENT: [Limit; 1] = [Limit::client()];

/// A limiter and its settings, which the setters of `RateLimitLayer` describe.
#[derive(Clone)]
pub(super) struct Gate<B> {
    pub limiter: B,
    pub name: &'static str,
    pub clients: Clients,
    pub allowed: Networks,
    pub denied: Networks,
    pub ban: Option<Ban>,
    pub holding: Holding,
    pub headers: Headers,
    pub is_shadow: bool,
    pub exposes_decision: bool,
    pub chooser: Option<Arc<Chooser>>,
    pub observer: Option<Arc<Observer>>,
    pub editor: Option<Arc<Editor>>,
}

pub(super) enum Answer {
    Pass(Option<Fields>),
    Refuse(Box<Response<Bytes>>),
}

pub(super) enum Admission<B: Backend> {
    Now(Answer),
    /// For [`Gate::finish`].
    Later(Box<Pending<B>>),
}

pub(super) struct Pending<B: Backend> {
    client: Option<Client>,
    limits: Vec<Limit>,
    stage: Stage<B>,
}

enum Stage<B: Backend> {
    Deciding(B::Deciding),
    Held(Outcome, Place),
}

impl<B: Backend> Gate<B> {
    /// Answers at once, unless the limiter is remote or the request is held back.
    #[inline]
    pub fn admit(&self, request: &mut Parts, peer: Option<IpAddr>) -> Admission<B> {
        let client = self.clients.identify(request, peer);
        self.try_admit(request, client)
            .unwrap_or_else(|error| Admission::Now(self.fail(request, client, &error)))
    }

    #[inline]
    fn try_admit(
        &self,
        request: &mut Parts,
        client: Option<Client>,
    ) -> Result<Admission<B>, Error> {
        let now = |request, finding| Ok(Admission::Now(self.answer(request, client, finding)));
        if let Some(verdict) = self.listed(client)? {
            return now(request, verdict.into());
        }
        let mut chosen = Limits::new();
        let limits: &[Limit] = match &self.chooser {
            None => &BY_CLIENT,
            Some(choose) => {
                choose(request, &mut chosen);
                &chosen
            }
        };
        if limits.is_empty() {
            return now(request, Verdict::Exempt.into());
        }
        if let Some(ban) = &self.ban
            && let Some(ban) = ban.find(client.ok_or_else(no_peer)?.key)
        {
            return now(request, banned(&ban));
        }

        let mut deciding = match limits {
            [limit] => B::decide(&[limit.charge(&self.limiter, client)?]),
            _ => B::decide(&self.charges(limits, client)?),
        };
        let stage = match Pin::new(&mut deciding).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => Stage::Deciding(deciding),
            Poll::Ready(outcome) => {
                let outcome = outcome?;
                let Some(place) = self.holding.place_for(&outcome) else {
                    let answer = self.conclude(request, client, limits, &outcome, Verdict::Allowed);
                    return Ok(Admission::Now(answer));
                };
                Stage::Held(outcome, place)
            }
        };
        Ok(Admission::Later(Box::new(Pending { client, limits: limits.to_vec(), stage })))
    }

    pub async fn finish(self: Arc<Self>, request: &mut Parts, pending: Box<Pending<B>>) -> Answer {
        let Pending { client, limits, stage } = *pending;
        let (outcome, place) = match stage {
            Stage::Held(outcome, place) => (outcome, place),
            Stage::Deciding(deciding) => match deciding.await {
                Err(error) => return self.fail(request, client, &error),
                Ok(outcome) => match self.holding.place_for(&outcome) {
                    Some(place) => (outcome, place),
                    None => {
                        return self.conclude(request, client, &limits, &outcome, Verdict::Allowed);
                    }
                },
            },
        };
        if !self.is_shadow {
            return self.hold(request, client, &limits, place).await;
        }
        // A stand-in queues for the request, or the queue would never fill and show no refusals.
        let mut stand_in = request.clone();
        self.expose(request, outcome.decisions());
        tokio::spawn(async move { self.hold(&mut stand_in, client, &limits, place).await });
        Answer::Pass(None)
    }

    async fn hold(
        &self,
        request: &mut Parts,
        client: Option<Client>,
        limits: &[Limit],
        place: Place,
    ) -> Answer {
        let waiting = async { B::wait(&self.charges(limits, client)?, place.max_wait).await };
        match waiting.await {
            Ok(outcome) => self.conclude(request, client, limits, &outcome, Verdict::Delayed),
            Err(error) => self.fail(request, client, &error),
        }
    }

    #[inline]
    fn listed(&self, client: Option<Client>) -> Result<Option<Verdict>, Error> {
        if self.denied.is_empty() && self.allowed.is_empty() {
            return Ok(None);
        }
        let address = client.ok_or_else(no_peer)?.address;
        Ok(if self.denied.contains(address) {
            Some(Verdict::Denied)
        } else {
            self.allowed.contains(address).then_some(Verdict::Exempt)
        })
    }

    fn charges(
        &self,
        limits: &[Limit],
        client: Option<Client>,
    ) -> Result<SmallVec<[Charge<'_, B>; 2]>, Error> {
        limits.iter().map(|limit| limit.charge(&self.limiter, client)).collect()
    }

    /// Answers with the limiter's last word.
    #[inline]
    fn conclude(
        &self,
        request: &mut Parts,
        client: Option<Client>,
        limits: &[Limit],
        outcome: &Outcome,
        if_allowed: Verdict,
    ) -> Answer {
        let reason = if outcome.is_allowed() { None } else { outcome.binding().reason() };
        let verdict = reason.map_or(if_allowed, Verdict::of_refusal);
        if verdict == Verdict::Limited
            && let (Some(ban), Some(offender)) = (&self.ban, client)
            && let Some(ban) = ban.strike(offender.key)
        {
            return self.answer(request, client, banned(&ban));
        }
        let decisions = outcome.decisions();
        self.answer(request, client, Finding { verdict, limits, decisions, error: None })
    }

    #[cold]
    fn fail(&self, request: &mut Parts, client: Option<Client>, error: &Error) -> Answer {
        let finding = Finding { error: Some(error), ..Verdict::Misconfigured.into() };
        self.answer(request, client, finding)
    }

    /// Reports a finding and acts on it. Every request comes here once.
    #[inline]
    fn answer(&self, request: &mut Parts, client: Option<Client>, finding: Finding<'_>) -> Answer {
        self.expose(request, finding.decisions);
        let client = client.map(|client| client.address);
        let event = Event { request, client, layer: self.name, finding };
        #[cfg(feature = "metrics")]
        event.count(self.is_shadow);
        if let Some(observe) = &self.observer {
            observe(&event);
        }
        // A trial that can see no clients would report nothing, and so look like a success.
        if self.is_shadow && finding.error.is_none_or(|error| *error != no_peer()) {
            return Answer::Pass(None);
        }
        let fields = Fields::new(self.headers, &event);
        if finding.verdict.is_refusal() {
            self.refuse(&event, fields)
        } else {
            Answer::Pass(fields)
        }
    }

    #[inline]
    fn expose(&self, request: &mut Parts, decisions: &[Decision]) {
        if self.exposes_decision {
            request.extensions.insert(Decision::binding(decisions));
        }
    }

    fn refuse(&self, event: &Event<'_>, fields: Option<Fields>) -> Answer {
        let (mut response, editor) = match refusal::grpc(event) {
            Some(response) => (response, &None),
            None => (refusal::problem(event), &self.editor),
        };
        if let Some(fields) = fields {
            fields.add_to(response.headers_mut());
        }
        if let Some(edit) = editor {
            edit(event, &mut response);
        }
        Answer::Refuse(Box::new(response))
    }
}

fn banned(ban: &Decision) -> Finding<'_> {
    Finding { decisions: std::slice::from_ref(ban), ..Verdict::Banned.into() }
}
