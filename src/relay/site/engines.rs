//! The engines that have asked for the inventory through one upper master, and what they said of it.

use crate::inventory::{Ask, Cursor, Roster};

/// The latest word of the engine on that master, and of one further up. It holds until the link is lost, since a
/// master that restarts may come back without its engine.
#[derive(Default)]
pub struct EnginesAbove {
    own: Option<EngineWord>,
    further_up: Option<EngineWord>,
    /// Whether another relay serves the site. That outlasts the link.
    has_partner: bool,
}

/// What an engine said in its latest ask.
struct EngineWord {
    /// How far its master has taken in the roster, if it has refused nothing.
    taken: Option<Cursor>,
    has_twin: bool,
    idle_ids: Vec<String>,
}

impl EnginesAbove {
    pub fn note(&mut self, ask: &Ask, roster: Option<&Roster>) {
        let taken =
            roster.and_then(|roster| Some(Cursor { version: roster.version_of(ask)?, ..roster.cursor }));
        let (has_twin, idle_ids) = (ask.has_twin, ask.idle_ids.clone());
        let word = EngineWord { taken: taken.filter(|_| ask.is_complete), has_twin, idle_ids };
        self.has_partner = ask.has_partner;
        *(if ask.is_passed_on { &mut self.further_up } else { &mut self.own }) = Some(word);
    }

    pub fn on_link_lost(&mut self) {
        (self.own, self.further_up) = (None, None);
    }

    pub fn has_partner(&self) -> bool {
        self.has_partner
    }

    /// The ids of the site's other relays, if the master has no minion under them.
    pub fn idle_ids(&self) -> impl Iterator<Item = &String> {
        self.own.iter().flat_map(|word| &word.idle_ids)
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
