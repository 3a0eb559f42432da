//! The forms that an answer takes.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;

use super::page::WebPage;

pub type Reply = Response<Full<Bytes>>;

pub fn page(page: &'static WebPage) -> Reply {
    let mut reply = reply(StatusCode::OK, "text/html; charset=utf-8", page.html.as_str());
    reply.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(&page.policy));
    reply
}

pub fn json(value: &impl Serialize) -> Reply {
    encoded("application/json", serde_json::to_string(value).ok())
}

pub fn encoded(content_type: &'static str, body: Option<String>) -> Reply {
    match body {
        Some(body) => reply(StatusCode::OK, content_type, body),
        None => text(StatusCode::INTERNAL_SERVER_ERROR, "the status could not be encoded\n"),
    }
}

pub fn text(code: StatusCode, body: impl Into<Bytes>) -> Reply {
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
