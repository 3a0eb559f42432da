//! The events with which the relay steers a waiting caller.
//!
//! None has a return's tag, so no reactor or job cache takes it for one. None has a `jid` beside its `minions`, which
//! would put those into the upper job cache.

use crate::queue::{ItemFlags, ItemHeader};
use crate::relay::ids::UpperId;
use crate::relay::outbox::Outbox;
use crate::salt::ids::Jid;
use crate::salt::msgpack::MapBuilder;
use crate::salt::time::Now;

/// Sends to the caller of one job, ahead of any backlog.
pub struct Signals<'a> {
    pub outbox: &'a mut Outbox,
    pub upper: UpperId,
    pub jid: &'a Jid,
    pub relay_id: &'a str,
    pub now: Now,
}

impl Signals<'_> {
    /// Adds an id to those that the caller expects.
    pub fn expect(&mut self, id: &str) {
        let mut data = MapBuilder::new();
        data.put("minions", [id]);
        self.send(&format!("syndic/{}/{}", self.relay_id, self.jid), data);
    }

    /// The same for the one caller that asked `question`, where batches share the job's jid. The caller reads it
    /// after the job's returns, so it cannot hold one back.
    pub fn expect_for(&mut self, question: &Jid, id: &str) {
        let mut data = MapBuilder::new();
        data.put("minions", [id]);
        self.send(&format!("salt/job/{question}/expect/{}", self.relay_id), data);
    }

    /// Has the caller report these minions as failed, unless they answer.
    pub fn fail_if_silent(&mut self, minions: &[String]) {
        let mut data = MapBuilder::new();
        data.put("minions", minions).put("missing", minions);
        self.send(&format!("syndic/{}/{}", self.relay_id, self.jid), data);
    }

    /// Says that the job still runs. The caller then expects the relay's id, and will ask again.
    pub fn still_running(&mut self, question: &Jid) {
        let mut data = MapBuilder::new();
        data.put("id", self.relay_id).put("return", MapBuilder::new().put("jid", self.jid));
        self.send(&format!("salt/job/{question}/running/{}", self.relay_id), data);
    }

    /// Takes an id out. Salt has only this way, which needs an open question and makes the caller log an error.
    pub fn stop_expecting(&mut self, question: &Jid, id: &str) {
        let mut data = MapBuilder::new();
        data.put("id", id).put("retcode", 1);
        self.send(&format!("salt/job/{question}/leave/{}", self.relay_id), data);
    }

    /// As a gate of the job, it arrives after the lists before it and ahead of the returns after it.
    fn send(&mut self, tag: &str, data: MapBuilder) {
        let event = self.outbox.own_event("", data, ItemFlags::TRANSIENT | ItemFlags::GATE, self.now);
        let header = ItemHeader { jid: self.jid.as_str(), name: tag, ..event.header() };
        self.outbox.push_express(self.upper, header.item(event.map()), self.now);
    }
}
