//! One request, from sealing it to knowing what became of it.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::SystemTime;

use super::context::LinkContext;
use crate::salt::crypto::nonce;
use crate::salt::msgpack::{MapBuilder, Nil};
use crate::salt::request::{Outcome, Reply, Request};
use crate::salt::signin::Session;
use crate::transport::Failure;

/// Empty requests that must pass before a refusal is blamed on the request. They go round the master's workers,
/// each of which keeps its own copy of our key.
pub const PROBES: usize = 5;

pub async fn deliver(link: &LinkContext, request: Request) -> Outcome {
    let _turn = link.turns.acquire().await;
    let abandon = link.abandon.borrow().clone();
    let outcome = abandon.run_until_cancelled(persist(link, &request)).await;
    outcome.unwrap_or_else(|| Outcome::Unknown("the link fell silent".into()))
}

/// A master says `bad load` both to a stale key and to a load that it cannot decode. The first passes with a
/// sign-in. The second never does, and would hold up the queue for ever if it were taken for the first.
async fn persist(link: &LinkContext, request: &Request) -> Outcome {
    let down = || Outcome::NotProcessed("the link is down".into());
    let Some(used) = link.session.current().await else { return down() };
    if let Some(outcome) = attempt(link, &used, request).await {
        return outcome;
    }
    link.session.ask_for_sign_in(&used);
    let Some(fresh) = link.session.current().await else { return down() };
    if let Some(outcome) = attempt(link, &fresh, request).await {
        return outcome;
    }
    let (fields, body) = MapBuilder::new().put("events", Vec::<Nil>::new()).clone().into_parts();
    let probe = Request { command: "_minion_event", fields, body: body.into() };
    for _ in 0..PROBES {
        if attempt(link, &fresh, &probe).await != Some(Outcome::Done) {
            let why = "the master says \"bad load\" even after a sign-in; with request_server_ttl, check the clocks";
            return Outcome::NotProcessed(why.into());
        }
    }
    attempt(link, &fresh, request).await.unwrap_or(Outcome::Undecodable)
}

/// None stands for `bad load`.
async fn attempt(link: &LinkContext, session: &Rc<Session>, request: &Request) -> Option<Outcome> {
    let lease = match link.port.pool.lease().await {
        Ok(lease) => lease,
        Err(error) => {
            // The supervisor finds out whether the master is gone.
            link.session.ask_for_sign_in(session);
            return Some(Outcome::NotProcessed(error.to_string()));
        }
    };
    let nonce = nonce();
    let sealed = request.seal(&link.port.identity.credentials, &session.requests, &nonce, SystemTime::now());
    let reply = match lease.exchange(sealed, link.request_timeout).await {
        Ok(reply) => reply,
        Err(Failure::NotSent(error)) => return Some(Outcome::NotProcessed(error.to_string())),
        Err(Failure::Unanswered(error)) if error.kind() == ErrorKind::TimedOut => {
            return Some(Outcome::Unfinished(error.to_string()));
        }
        Err(Failure::Unanswered(error)) => return Some(Outcome::Unknown(error.to_string())),
    };
    let read = |session: &Session| {
        Some(Reply::read(&reply, &session.requests, &nonce)).filter(|reply| *reply != Reply::OtherKey)
    };
    let reply = match read(session) {
        // The key rotated while the handler ran. Reading the reply with the new one saves a repeat.
        None => link.session.with_fresh_keys(read).await,
        reply => reply,
    };
    match reply {
        Some(Reply::Settled(outcome)) => {
            link.has_delivered.update(|before| before || outcome == Outcome::Done);
            Some(outcome)
        }
        Some(Reply::BadLoad) => None,
        Some(Reply::OtherKey) | None => Some(Outcome::Unknown("the reply is under an unknown key".into())),
    }
}
