//! The relay's routes. Each takes GET and HEAD.
//!
//! - `/healthz`: 200 while the relay's event loop turns.
//! - `/readyz`: 503 with the reason, unless jobs can go down and returns can go up.
//! - `/status`: the snapshot as JSON.
//! - `/jobs/<jid>`: one job as JSON.
//! - `/metrics`: the same for Prometheus.
//! - `/`: a page that polls `/status`.

use hyper::StatusCode;

use super::metrics;
use super::page::RELAY_PAGE;
use super::reply::{Reply, encoded, json, page, text};
use super::server::Routes;
use crate::status::{JobDetail, Status};

/// What the routes may ask of the relay.
pub trait RelayView {
    fn status(&self) -> Status;

    /// The status without its lists of jobs and violations, which takes far less work.
    fn summary(&self) -> Status;

    fn job(&self, jid: &str) -> Option<JobDetail>;
}

impl<T: RelayView> Routes for T {
    fn get(&self, path: &str) -> Reply {
        match path {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" => readiness(&self.summary()),
            "/status" => json(&self.status()),
            "/metrics" => encoded(metrics::CONTENT_TYPE, metrics::encode(self.summary()).ok()),
            "/" => page(&RELAY_PAGE),
            _ => match path.strip_prefix("/jobs/").map(|jid| self.job(jid)) {
                Some(Some(job)) => json(&job),
                Some(None) => text(StatusCode::NOT_FOUND, "no such job is in the job table\n"),
                None => text(
                    StatusCode::NOT_FOUND,
                    "not found: try /, /healthz, /readyz, /status, /jobs/<jid> or /metrics\n",
                ),
            },
        }
    }
}

fn readiness(status: &Status) -> Reply {
    if let Some(reason) = status.unready_reason() {
        return text(StatusCode::SERVICE_UNAVAILABLE, reason + "\n");
    }
    let holding = status.uppers.iter().filter(|upper| upper.holds_returns);
    let notes: String = holding.map(|upper| format!("{}: {}\n", upper.name, upper.detail)).collect();
    text(StatusCode::OK, format!("ready\n{notes}"))
}
