//! The limits of a relay that are not settings.

/// What the transport and recovery impose, and what a simulation makes small so that it is reached.
#[derive(Debug, Clone, Copy)]
pub struct RelayLimits {
    /// The most that the upper transport takes in one request.
    pub request_bytes: usize,
    /// The memory that recovery spends on each queued item, which counts towards `queue_max_bytes`.
    pub recovery_bytes_per_item: usize,
    /// The memory that events have to themselves while they wait for the lower job cache.
    pub waiting_room_bytes: usize,
}

impl RelayLimits {
    pub const fn new(request_bytes: usize, recovery_bytes_per_item: usize) -> Self {
        Self { request_bytes, recovery_bytes_per_item, waiting_room_bytes: 8 << 20 }
    }
}
