//! Accepts connections, within limits that keep a slow or careless client from costing the relay anything.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{JoinHandle, spawn_local};

use super::routes::{self, RelayView};

/// One more closes the oldest, so that idle connections cannot lock a health check out.
pub(super) const MAX_CONNECTIONS: usize = 32;
pub(super) const MAX_HEAD_BYTES: usize = 16 << 10;
/// For a whole connection, which carries one request.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A failing `accept` usually means no file descriptors, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Answers what `accept` gives, TCP or Unix, for as long as it is polled. Must run in a `LocalSet`.
pub async fn serve<Socket: AsyncRead + AsyncWrite + Unpin + 'static, Peer>(
    accept: impl AsyncFn() -> io::Result<(Socket, Peer)>,
    relay: Rc<dyn RelayView>,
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
                open.push_back(spawn_local(answer(stream, relay.clone())));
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

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, relay: Rc<dyn RelayView>) {
    let service = service_fn(|request| {
        ready(Ok::<_, Infallible>(routes::respond(request.method(), request.uri().path(), &*relay)))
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
