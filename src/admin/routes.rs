//! The routes. Each takes GET and HEAD.
//!
//! - `/healthz`: 200 while the relay's event loop turns.
//! - `/readyz`: 503 with the reason, unless jobs can go down and returns can go up.
//! - `/status`: the snapshot as JSON.
//! - `/jobs/<jid>`: one job as JSON.
//! - `/metrics`: the same for Prometheus.
//! - `/`: a page that polls `/status`.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Response, StatusCode};

use super::{metrics, page};
use crate::status::{JobDetail, Status};

type Reply = Response<Full<Bytes>>;

/// What the routes may ask of the relay.
pub trait RelayView {
    fn status(&self) -> Status;

    /// The status without its lists of jobs and violations, which takes far less work.
    fn summary(&self) -> Status;

    fn job(&self, jid: &str) -> Option<JobDetail>;
}

pub fn respond(method: &Method, path: &str, relay: &dyn RelayView) -> Reply {
    if method != Method::GET && method != Method::HEAD {
        let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are allowed\n");
        reply.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return reply;
    }
    match path {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" => readiness(&relay.summary()),
        "/status" => encoded("application/json", serde_json::to_string(&relay.status()).ok()),
        "/metrics" => encoded(metrics::CONTENT_TYPE, metrics::encode(relay.summary()).ok()),
        "/" => {
            let mut reply = reply(StatusCode::OK, "text/html; charset=utf-8", page::HTML.as_str());
            let policy = HeaderValue::from_static(page::POLICY.as_str());
            reply.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
            reply
        }
        _ => match path.strip_prefix("/jobs/").map(|jid| relay.job(jid)) {
            Some(Some(job)) => encoded("application/json", serde_json::to_string(&job).ok()),
            Some(None) => text(StatusCode::NOT_FOUND, "no such job is in the job table\n"),
            None => text(
                StatusCode::NOT_FOUND,
                "not found: try /, /healthz, /readyz, /status, /jobs/<jid> or /metrics\n",
            ),
        },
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

fn encoded(content_type: &'static str, body: Option<String>) -> Reply {
    match body {
        Some(body) => reply(StatusCode::OK, content_type, body),
        None => text(StatusCode::INTERNAL_SERVER_ERROR, "the status could not be encoded\n"),
    }
}

fn text(code: StatusCode, body: impl Into<Bytes>) -> Reply {
    reply(code, "text/plain; charset=utf-8", body)
}

fn reply(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = code;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}
