//! What the callers' helps borrow from the rest of the relay.

use crate::relay::jobs::JobTable;
use crate::relay::outbox::Outbox;
use crate::relay::site::Site;
use crate::salt::time::Now;

/// The parts that the callers' helps use, lent for the length of one call.
pub struct CallersContext<'a> {
    pub site: &'a Site,
    pub jobs: &'a mut JobTable,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}
