//! From a master's publications to the jobs that may run, in their order.

use std::mem::{Discriminant, discriminant};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::context::{LinkContext, LinkEvent};
use crate::salt::publication::{Opened, Refusal};

/// Refusals are all counted, but one of a kind is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub async fn open_each(link: Rc<LinkContext>, mut publications: mpsc::Receiver<Bytes>) {
    let mut logged: Vec<(Discriminant<Refusal>, Instant)> = Vec::new();
    while let Some(envelope) = publications.recv().await {
        (link.on_event)(match open(&link, &envelope).await {
            Ok(Opened { load, missed }) => {
                let seen = link.inbox.borrow().seen();
                LinkEvent::Publication { load: load.into(), missed, seen }
            }
            Err(refusal) => {
                logged.retain(|(_, at)| at.elapsed() < LOG_INTERVAL);
                if logged.iter().all(|(kind, _)| *kind != discriminant(&refusal)) {
                    logged.push((discriminant(&refusal), Instant::now()));
                    tracing::warn!("Refused a publication from {}: {refusal}", link.master.name);
                }
                LinkEvent::Refused(refusal)
            }
        });
    }
}

/// Nothing announces a new key but a publication that is sealed with it, so that one waits for a sign-in.
async fn open(link: &LinkContext, envelope: &[u8]) -> Result<Opened, Refusal> {
    let attempt = || {
        let opened = link.inbox.borrow_mut().open(envelope, Instant::now());
        (opened != Err(Refusal::UnknownKey)).then_some(opened)
    };
    match attempt() {
        Some(opened) => opened,
        None => link.session.with_fresh_keys(|_| attempt()).await.unwrap_or(Err(Refusal::UnknownKey)),
    }
}
