//! Accepts connections, within limits that keep a slow or careless client from costing the relay anything.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};

use super::routes;
use crate::status::Status;

/// One more closes the oldest, so that idle connections cannot lock a health check out.
pub(super) const MAX_CONNECTIONS: usize = 32;
pub(super) const MAX_HEAD_BYTES: usize = 16 << 10;
/// For a whole connection, which carries one request.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A failing `accept` usually means no file descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Answers on `listener` for as long as it is polled. Must run in a `LocalSet`.
pub async fn serve(listener: std::net::TcpListener, status: impl Fn() -> Status + 'static) {
    let listener = match listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve admin_listen: {error}"),
    };
    let status: Rc<dyn Fn() -> Status> = Rc::new(status);
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                if open.len() == MAX_CONNECTIONS
                    && let Some(oldest) = open.pop_front()
                {
                    oldest.abort();
                }
                open.push_back(spawn_local(answer(stream, status.clone())));
                // Lets a request that has already come be answered before later ones can push it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on admin_listen: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn answer(stream: TcpStream, status: Rc<dyn Fn() -> Status>) {
    let service = service_fn(|request| {
        ready(Ok::<_, Infallible>(routes::respond(request.method(), request.uri().path(), &*status)))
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
