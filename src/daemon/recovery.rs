//! Joins the relay to the spool, the quarantine and the catch-up.

use std::rc::Rc;

use super::Hub;
use crate::config::Settings;
use crate::relay::Relay;
use crate::salt::time::Now;

pub struct Recovery;

impl Recovery {
    /// Runs in the `LocalSet`, before the bus is read and before any link starts.
    pub fn start(_settings: &Settings, _hub: &Rc<Hub>) -> std::io::Result<Self> {
        Ok(Self)
    }

    pub fn on_bus(&self, _is_connected: bool) {}

    /// Runs after each change of the relay, and at each tick.
    pub fn each_turn(&self, relay: &mut Relay, _now: Now) {
        relay.take_notices().for_each(drop);
    }

    /// Runs when the drain begins.
    pub fn stop_catching_up(&self) {}

    /// Runs last, after a final [`Self::each_turn`].
    pub async fn close(self) {}
}
