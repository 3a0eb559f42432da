//! Looks for a minion that shares the relay's id and key. Every call blocks.
//!
//! ```text
//! <pki_dir>/minion_master.pub    the key of its master, which a minion writes when it first signs in
//! <its cachedir>/proc/<jid>      there while it runs that job
//! ```

use crate::config::Settings;
use crate::salt::ids::Jid;
use crate::upper::{Pins, read_public};

/// The minion on the relay's host, with regard to one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostMinion {
    /// The files say nothing. There may still be one, with a copy of the key in a folder of its own.
    Unseen,
    /// It is attached to another master, mostly the lower one.
    NotAbove,
    /// It is attached to an upper master, and does not run the job.
    Idle,
    Running,
}

/// Whether a minion with the relay's key is attached to an upper master. None if none has left a trace.
pub fn is_attached_above(settings: &Settings) -> Option<bool> {
    let key = read_public(&settings.link.pki_dir.join("minion_master.pub")).ok()?;
    let mut pins = settings.uppers.iter().map(|upper| Pins::new(settings, upper));
    Some(pins.any(|pins| pins.pinned().is_ok_and(|pinned| pinned.is_some_and(|(pinned, _)| pinned == key))))
}

pub fn look(settings: &Settings, jid: &Jid) -> HostMinion {
    let running_jobs = settings.minion_cachedir.join("proc");
    match is_attached_above(settings) {
        Some(false) => HostMinion::NotAbove,
        Some(true) if running_jobs.is_dir() => match running_jobs.join(jid.as_str()).try_exists() {
            Ok(true) => HostMinion::Running,
            Ok(false) => HostMinion::Idle,
            Err(_) => HostMinion::Unseen,
        },
        _ => HostMinion::Unseen,
    }
}
