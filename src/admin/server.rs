//! Accepts connections, within limits that keep a slow or careless client from costing the relay anything.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use hyper::header::{ALLOW, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{JoinHandle, spawn_local};

use super::reply::{Reply, text};

/// One more closes the oldest, so that idle connections cannot lock a health check out.
pub(super) const MAX_CONNECTIONS: usize = 32;
pub(super) const MAX_HEAD_BYTES: usize = 16 << 10;
/// For a whole connection, which carries one request.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A failing `accept` usually means no file descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// What a server has to show.
pub trait Routes {
    fn get(&self, path: &str) -> Reply;
}

/// Answers what `accept` gives, TCP or Unix, for as long as it is polled. Must run in a `LocalSet`.
pub async fn serve<Socket: AsyncRead + AsyncWrite + Unpin + 'static, Peer>(
    accept: impl AsyncFn() -> io::Result<(Socket, Peer)>,
    routes: Rc<dyn Routes>,
) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        match accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                if open.len() == MAX_CONNECTIONS
                    && let Some(oldest) = open.pop_front()
                {
                    oldest.abort();
                }
                open.push_back(spawn_local(answer(stream, routes.clone())));
                // Lets a request that has already come be answered before later ones can push it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept an admin connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Rc<dyn Routes>) {
    let service = service_fn(|request| {
        ready(Ok::<_, Infallible>(respond(request.method(), request.uri().path(), &*routes)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    match tokio::time::timeout(TIME_LIMIT, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!("an admin request failed: {error}"),
        Err(_) => tracing::debug!("an admin connection ran out of time"),
    }
}

pub(super) fn respond(method: &Method, path: &str, routes: &dyn Routes) -> Reply {
    if method == Method::GET || method == Method::HEAD {
        return routes.get(path);
    }
    let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are allowed\n");
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    reply
}
