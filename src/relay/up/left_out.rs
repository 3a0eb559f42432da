//! The events that do not go up, and why.

use crate::relay::counts::{ReasonCounts, reasons};

/// The counts of all events that were read and reached no queue.
#[derive(Default)]
pub struct LeftOut {
    pub filtered: ReasonCounts<Filtered>,
    pub skipped: ReasonCounts<Skipped>,
}

reasons! {
    /// Why an event was left out on purpose.
    Filtered {
        /// By `events_include` or `events_exclude`.
        Excluded = "excluded",
        ClusterMode = "cluster_mode",
        /// The upper master fires it again by itself.
        StateError = "state_error",
        /// The relay sends its own list instead.
        MinionList = "minion_list",
        /// Of a `find_job` that the relay published for itself.
        OwnPoll = "own_poll",
        /// Of the exchange between an engine and a relay below. What is for an engine above goes up signed anew.
        Inventory = "inventory",
        /// A beat, or of the poll of a relay on another member of the cluster.
        Partner = "partner",
        RetriedPublish = "retried_publish",
        /// An order for the lower master's reactor, with that master's key in it.
        ReactorOrder = "reactor_order",
        /// A later heartbeat of the same relay took its place, or it waited until it was out of date.
        StaleHeartbeat = "stale_heartbeat",
        Looped = "looped",
        /// It was rebuilt for one upper master, and belongs to another.
        OtherMaster = "other_master",
    }
}

reasons! {
    /// What was wrong with an event.
    Skipped {
        /// The bus frame was broken or oversized.
        BadFrame = "bad_frame",
        Truncated = "truncated",
        TooDeep = "too_deep",
        NotAMap = "not_a_map",
        Malformed = "malformed",
        BadId = "bad_id",
        Mismatch = "id_mismatch",
        NoReturn = "no_return",
        Quarantined = "quarantined",
        /// Only the job cache knew its upper master, and too many events waited for that.
        NoRoom = "waiting_room_full",
        /// It waited for an upper master whose link a reload has ended.
        MasterGone = "master_gone",
        /// It was kept for a relay on another member of the cluster, and there was no room.
        StandbyFull = "standby_full",
    }
}
