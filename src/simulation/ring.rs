//! A second real relay, which reads the first upper master's bus and forwards it to the lower master.

use super::world::World;
use crate::relay::tests::master::Master;
use crate::relay::tests::settings;
use crate::relay::{Action, LookupAnswer, Relay, RelayLimits, Source, UpperId};
use crate::salt::event::Event;
use crate::salt::time::Now;
use crate::status::{LinkState, RecoveryStatus};

const LOWER_MASTER: UpperId = UpperId::new(0);

/// It never fails, and takes no time.
pub struct Neighbour {
    relay: Relay,
    /// The lower master, as this relay's upper one.
    master: Master,
    /// Whether it starts afresh each time, and so never learns of the ring. Then all comes round.
    is_forgetful: bool,
}

impl Neighbour {
    pub fn new(is_forgetful: bool, now: Now) -> Self {
        let mut settings = settings(1);
        (settings.id, settings.lower.order_masters) = ("neighbour".into(), true);
        let mut relay = Relay::new(&settings, RelayLimits::new(4 << 20, 0), 1, now);
        relay.on_bus_connected(&[], now);
        relay.on_link(LOWER_MASTER, LinkState::Connected, String::new(), now);
        Self { relay, master: Master::default(), is_forgetful }
    }
}

impl World {
    /// Gives the neighbour what an upper master has fired since its event number `from`.
    pub fn feed_neighbour(&mut self, upper: usize, from: usize) {
        if self.neighbour.as_ref().is_some_and(|neighbour| neighbour.is_forgetful) {
            self.neighbour = Some(Neighbour::new(true, self.now));
        }
        let (0, Some(Neighbour { relay, master, .. })) = (upper, &mut self.neighbour) else { return };
        for event in &self.uppers[0].master.bus[from..] {
            relay.on_event(&Event::body(&event.tag, &event.data), Source::Bus, self.now);
        }
        relay.tick(&RecoveryStatus::default(), self.now);
        while let Some(action) = relay.next_action(self.now) {
            match action {
                Action::Send { upper, ticket, request } => {
                    relay.on_outcome(upper, ticket, &master.handle(&request), self.now)
                }
                Action::LookUp { lookup, .. } => relay.on_lookup(lookup, LookupAnswer::NotKept, self.now),
                _ => {}
            }
        }
        for event in std::mem::take(&mut master.bus) {
            self.fire(event.tag, event.data);
        }
    }

    /// A job that began on the lower master goes down through the neighbour, and so comes from above.
    pub fn send_job_round_the_ring(&mut self, job: usize) {
        if self.neighbour.is_some() && self.evidence.jobs[job].origin.is_none() {
            let delay = self.millis(0..200);
            self.in_this_run(delay, move |world| {
                // Once the table has forgotten it, only the job cache knows it, and that is asked in a proved ring.
                let is_known =
                    world.evidence.ring_proved_to == Some(world.run) && !world.scenario.has_cache_faults();
                world.evidence.jobs[job].allowed_runs +=
                    u32::from(world.scenario.has_small_table && !is_known);
                world.deliver_job(0, job);
            });
        }
    }
}
