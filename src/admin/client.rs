//! Asks a running relay, for the `status` and `health` commands.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::status::{FORMAT_VERSION, Status};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;

type Cause = Box<dyn Error + Send + Sync>;

/// Why a command got no answer that it can use from the running relay.
#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no relay answers at {0}: {1}")]
    Unreachable(String, Cause),
    #[error("what answers at {0} is not a relay that this version can read: {1}")]
    Unreadable(String, String),
}

/// Where to connect to reach a listener bound to `listen`, which may be a wildcard.
pub fn local_address(mut listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        listen.set_ip(if listen.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    listen
}

/// The snapshot of the relay at `address`, which is `host:port`.
pub fn status(address: &str) -> Result<Status, AskError> {
    let unreadable = |cause: String| AskError::Unreadable(address.into(), cause);
    let response = get(address, "/status")?;
    if response.status() != StatusCode::OK {
        return Err(unreadable(format!("HTTP {}", response.status())));
    }
    let status: Status = serde_json::from_slice(response.body()).map_err(|e| unreadable(e.to_string()))?;
    match status.v {
        FORMAT_VERSION => Ok(status),
        other => Err(unreadable(format!("its status has format {other}, not {FORMAT_VERSION}"))),
    }
}

/// Blocks until the whole response has come.
pub fn get(address: &str, path: &str) -> Result<Response<Bytes>, AskError> {
    let ask = || -> Result<_, Cause> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let response =
            runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, exchange(address, path)).await });
        // A name look-up that hangs must not hold the command past its limit.
        runtime.shutdown_background();
        response.map_err(|_| format!("nothing came in {} s", TIME_LIMIT.as_secs()))?
    };
    ask().map_err(|cause| AskError::Unreachable(address.into(), cause))
}

async fn exchange(address: &str, path: &str) -> Result<Response<Bytes>, Cause> {
    let stream = TcpStream::connect(address).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, address).body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes()))
}
