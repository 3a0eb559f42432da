//! Whether an upper master has the extension, and lets this relay enrol its minions.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::{Finding, PATIENCE};
use crate::inventory::{ASK_FUNCTION, Ask, DOCTOR_EVENT};
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::publication::{Inbox, Signatures};
use crate::salt::request::Request;
use crate::salt::signin::Session;
use crate::status::{LinkState, Status};
use crate::transport::Subscription;
use crate::upper::RequestPort;

/// An engine asks a relay within 2 s of a sign of life.
const ENGINE_ANSWERS: Duration = Duration::from_secs(6);

pub fn finding(has_extension: bool) -> Finding {
    if has_extension {
        return Finding::ok("extension", "the master's engine asks for this site's minions");
    }
    Finding::warning(
        "extension",
        "no engine there asks for this site's minions, so a command that a dead site misses can exit with 0",
        "on that master, run `salt-pip install` on the folder saltext, add the engine syndic_relay with this id \
         among its `sites`, and restart it",
    )
}

/// What the running relay knows, once its link has been up for long enough.
pub fn seen_by(relay: &Status, master: &str) -> Option<bool> {
    let link =
        relay.uppers.iter().find(|upper| upper.name == master && upper.state == LinkState::Connected)?;
    (link.has_extension || link.state_seconds > 2.0 * ENGINE_ANSWERS.as_secs_f64())
        .then_some(link.has_extension)
}

/// Fires an event that makes an engine ask this relay, and listens for that ask. It does not answer.
pub async fn is_asked(id: &str, port: &RequestPort, session: &Session, mut jobs: Subscription) -> bool {
    let mut event = MapBuilder::new();
    event.put("tag", format!("syndic/{id}/{DOCTOR_EVENT}")).put("data", MapBuilder::new());
    let (fields, body) = event.into_parts();
    let request = Request { command: "_minion_event", fields, body: body.into() };
    if port.send(&request, session, PATIENCE).await.is_err() {
        return false;
    }
    let mut inbox = Inbox::new(Signatures::Never, None);
    inbox.rekey(session, Instant::now());
    let listen = async {
        while let Ok(envelope) = jobs.next().await {
            if inbox.open(&envelope, Instant::now()).is_ok_and(|job| asks_for(id, &job.load)) {
                return true;
            }
        }
        false
    };
    timeout(ENGINE_ANSWERS, listen).await.unwrap_or(false)
}

fn asks_for(id: &str, load: &[u8]) -> bool {
    let job = Fields::scan(load).ok().filter(|job| job.text("fun") == Some(ASK_FUNCTION));
    job.and_then(|job| Ask::all_in(&job).ok()).is_some_and(|asks| asks.iter().any(|ask| ask.path == [id]))
}
