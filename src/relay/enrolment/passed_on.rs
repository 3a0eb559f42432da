//! The asks that were passed on to relays below, and their answers on the way back.

use std::collections::VecDeque;

use crate::inventory::Proof;
use crate::relay::ids::{UpperId, UpperSet};
use crate::salt::ids::MinionId;

/// An engine has few asks open at a time, and repeats one that gets no answer.
const MOST_ASKS: usize = 1024;
const MAX_WAITING_BYTES: usize = 16 << 20;
const OVERHEAD: usize = 1024;

/// Remembers which upper master each ask came from, and holds answers until they can be checked.
#[derive(Default)]
pub struct PassedOn {
    nonces: VecDeque<(String, UpperId)>,
    waiting: VecDeque<ProofFromBelow>,
    waiting_bytes: usize,
}

/// What claims to be from a relay below.
pub struct ProofFromBelow {
    pub relay: MinionId,
    pub proof: Proof,
    /// That of the ask which it answers. News has none.
    pub nonce: Option<String>,
    pub uppers: UpperSet,
}

impl PassedOn {
    pub fn note(&mut self, nonce: &str, upper: UpperId) {
        if self.asker(nonce).is_none() {
            self.nonces.push_back((nonce.into(), upper));
            self.nonces.drain(..self.nonces.len().saturating_sub(MOST_ASKS));
        }
    }

    pub fn asker(&self, nonce: &str) -> Option<UpperId> {
        self.nonces.iter().find(|(known, _)| known == nonce).map(|(_, upper)| *upper)
    }

    /// Says whether there was room.
    pub fn push(&mut self, below: ProofFromBelow) -> bool {
        let has_room = self.waiting_bytes < MAX_WAITING_BYTES;
        if has_room {
            self.waiting_bytes += below.proof.bytes() + OVERHEAD;
            self.waiting.push_back(below);
        }
        has_room
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn pop(&mut self) -> Option<ProofFromBelow> {
        self.waiting.pop_front().inspect(|below| self.waiting_bytes -= below.proof.bytes() + OVERHEAD)
    }
}
