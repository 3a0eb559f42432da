//! Asks a running relay, for the `status` and `health` commands.

use std::error::Error;
use std::fmt;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::socket;
use crate::salt::ids::Jid;
use crate::status::{FORMAT_VERSION, JobDetail, Status};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;

type AnyError = Box<dyn Error + Send + Sync>;

/// Where a running relay can be asked.
pub enum RelayAddress {
    /// `host:port`.
    Tcp(String),
    /// The folder that has its socket.
    StateDir(PathBuf),
}

/// Why a command got no answer that it can use from the running relay.
#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no relay answers at {0}: {1}")]
    Unreachable(String, AnyError),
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

/// The relay's snapshot.
pub fn status(address: &RelayAddress) -> Result<Status, AskError> {
    let status: Status = parse(address, &get(address, "/status")?)?;
    match status.v {
        FORMAT_VERSION => Ok(status),
        other => Err(address.unreadable(format!("its status has format {other}, not {FORMAT_VERSION}"))),
    }
}

/// One job, if the relay has it in its table.
pub fn job(address: &RelayAddress, jid: &Jid) -> Result<Option<JobDetail>, AskError> {
    let response = get(address, &format!("/jobs/{jid}"))?;
    if response.status() == StatusCode::NOT_FOUND { Ok(None) } else { parse(address, &response).map(Some) }
}

/// Blocks until the whole response has come.
pub fn get(address: &RelayAddress, path: &str) -> Result<Response<Bytes>, AskError> {
    let ask = || -> Result<_, AnyError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let response = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, address.get(path)).await });
        // A name look-up that hangs must not hold the command past its limit.
        runtime.shutdown_background();
        response.map_err(|_| format!("nothing came in {} s", TIME_LIMIT.as_secs()))?
    };
    ask().map_err(|cause| AskError::Unreachable(address.to_string(), cause))
}

fn parse<T: DeserializeOwned>(address: &RelayAddress, response: &Response<Bytes>) -> Result<T, AskError> {
    if response.status() != StatusCode::OK {
        return Err(address.unreadable(format!("HTTP {}", response.status())));
    }
    serde_json::from_slice(response.body()).map_err(|error| address.unreadable(error.to_string()))
}

impl RelayAddress {
    async fn get(&self, path: &str) -> Result<Response<Bytes>, AnyError> {
        match self {
            Self::Tcp(address) => exchange(TcpStream::connect(address).await?, address, path).await,
            Self::StateDir(dir) => match socket::connect(dir).await {
                Ok(stream) => exchange(stream, "localhost", path).await,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    Err(format!("{error}; run this as root or as the relay's user").into())
                }
                Err(error) => Err(error.into()),
            },
        }
    }

    fn unreadable(&self, cause: String) -> AskError {
        AskError::Unreadable(self.to_string(), cause)
    }
}

impl fmt::Display for RelayAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::StateDir(dir) => dir.join(socket::SOCKET_FILE).display().fmt(f),
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> Result<Response<Bytes>, AnyError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, host).body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes()))
}
