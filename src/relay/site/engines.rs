//! The engines that have asked for the inventory through one upper master, and what they said of it.

use crate::inventory::{Ask, Cursor, Roster};

/// The latest word of the engine on that master, and of one further up. It holds until the link is lost, since a
/// master that restarts may come back without its engine.
#[derive(Default)]
pub struct EnginesAbove {
    own: Option<EngineWord>,
    further_up: Option<EngineWord>,
}

/// What an engine said in its latest ask.
struct EngineWord {
    /// How far its master has taken in the roster, if it has refused nothing.
    taken: Option<Cursor>,
    has_twin: bool,
}

impl EnginesAbove {
    pub fn note(&mut self, ask: &Ask, roster: Option<&Roster>) {
        let taken =
            roster.and_then(|roster| Some(Cursor { version: roster.version_of(ask)?, ..roster.cursor }));
        let word = EngineWord { taken: taken.filter(|_| ask.is_complete), has_twin: ask.has_twin };
        *(if ask.is_passed_on { &mut self.further_up } else { &mut self.own }) = Some(word);
    }

    pub fn has_any(&self) -> bool {
        self.own.is_some() || self.further_up.is_some()
    }

    /// Whether the master itself has the extension.
    pub fn has_own(&self) -> bool {
        self.own.is_some()
    }

    /// Whether the master has no minion with the relay's id.
    pub fn rules_out_twin(&self) -> bool {
        self.own.as_ref().is_some_and(|word| !word.has_twin)
    }

    /// Whether the master knows every minion below the relay.
    pub fn own_knows_all(&self, roster: &Roster) -> bool {
        self.own.as_ref().is_some_and(|word| word.covers(roster))
    }

    /// Whether each master that has an engine does, so that no id of this site is also another's there.
    pub fn each_knows_all(&self, roster: &Roster) -> bool {
        self.has_any() && self.own.iter().chain(&self.further_up).all(|word| word.covers(roster))
    }
}

impl EngineWord {
    fn covers(&self, roster: &Roster) -> bool {
        self.taken
            .is_some_and(|taken| taken.epoch == roster.cursor.epoch && taken.version >= roster.last_addition)
    }
}
