//! What the way up borrows from the rest of the relay.

use crate::relay::callers::Callers;
use crate::relay::cluster::Cluster;
use crate::relay::enrolment::Enrolment;
use crate::relay::jobs::JobTable;
use crate::relay::loops::RingGuard;
use crate::relay::outbox::Outbox;
use crate::relay::site::Site;
use crate::salt::time::Now;

/// The parts that an event passes on its way up, lent for the length of one call.
pub struct UpContext<'a> {
    pub site: &'a mut Site,
    pub jobs: &'a mut JobTable,
    pub rings: &'a mut RingGuard,
    pub enrolment: &'a mut Enrolment,
    pub callers: &'a mut Callers,
    pub cluster: &'a mut Cluster,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}
