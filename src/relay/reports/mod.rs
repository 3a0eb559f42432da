//! What the relay says of itself: to the upper masters, and in its status.

mod greeting;
mod heartbeat;
mod jobs;

pub use greeting::greet;
pub use heartbeat::{HeartbeatTimer, heartbeat_interval};
pub use jobs::{job_detail, recent_jobs};
