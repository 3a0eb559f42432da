//! The lower master as last seen.

mod relays_below;

pub use relays_below::RelaysBelow;

/// What the lower master's bus has shown of that master and of what is under it.
#[derive(Default)]
pub struct Site {
    pub relays_below: RelaysBelow,
    is_bus_connected: bool,
    bus_gaps: u64,
}

impl Site {
    /// `relays` are the ids that the lower master has on file as syndics.
    pub fn on_bus_connected(&mut self, relays: &[String]) {
        self.is_bus_connected = true;
        self.relays_below.add(relays);
    }

    pub fn on_bus_lost(&mut self) {
        self.bus_gaps += u64::from(std::mem::take(&mut self.is_bus_connected));
    }

    pub fn is_bus_connected(&self) -> bool {
        self.is_bus_connected
    }

    /// How often the bus was lost.
    pub fn bus_gaps(&self) -> u64 {
        self.bus_gaps
    }
}
