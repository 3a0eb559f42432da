//! The session, as the supervisor hands it to jobs and requests, and they ask for a new one.

use std::rc::Rc;

use tokio::sync::watch;

use crate::salt::signin::Session;

/// The keys of the last sign-in. A task that finds them stale asks for a new sign-in here, and all tasks then
/// wait for that one, so that a rotation costs the master a single sign-in.
pub struct SharedSession(watch::Sender<Phase>);

/// Whether there are keys to use.
enum Phase {
    Down,
    Granted(Rc<Session>),
    /// The link is up, but its keys are in doubt.
    Renewing,
}

impl SharedSession {
    pub fn new() -> Self {
        Self(watch::Sender::new(Phase::Down))
    }

    pub fn grant(&self, session: Rc<Session>) {
        self.0.send_replace(Phase::Granted(session));
    }

    pub fn revoke(&self) {
        self.0.send_replace(Phase::Down);
    }

    /// Asks for a sign-in, unless there has been one since `used`.
    pub fn ask_for_sign_in(&self, used: &Rc<Session>) {
        if matches!(&*self.0.borrow(), Phase::Granted(session) if Rc::ptr_eq(session, used)) {
            self.0.send_replace(Phase::Renewing);
        }
    }

    /// Returns once a sign-in has been asked for.
    pub async fn sign_in_asked_for(&self) {
        let _ = self.0.subscribe().wait_for(|phase| matches!(phase, Phase::Renewing)).await;
    }

    /// The session, after any sign-in that is under way. None if the link is down.
    pub async fn current(&self) -> Option<Rc<Session>> {
        match &*self.0.subscribe().wait_for(|phase| !matches!(phase, Phase::Renewing)).await.ok()? {
            Phase::Granted(session) => Some(session.clone()),
            _ => None,
        }
    }

    /// Tries `open` with the current session, then with one that is newer than this call.
    pub async fn with_fresh_keys<T>(&self, open: impl Fn(&Session) -> Option<T>) -> Option<T> {
        let session = self.current().await?;
        if let Some(opened) = open(&session) {
            return Some(opened);
        }
        self.ask_for_sign_in(&session);
        open(&*self.current().await?)
    }
}
