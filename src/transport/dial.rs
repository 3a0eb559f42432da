//! From a host name to a connected socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};

use super::{SILENCE, within};
use crate::config::{CertReqs, Keepalive, LinkSettings, LowerSettings, TlsSettings, Transport, UpperMaster};

/// How long to wait for a connection. A name with several addresses gets this long for each.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The laxest keepalive that notices a dead link in time. Salt's settings can only tighten it.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);

/// One port of a master, and how to reach it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub transport: Transport,
    pub tls: Option<TlsSettings>,
    /// Whether the certificate must name the host or its address.
    pub check_name: bool,
    pub source_address: Option<IpAddr>,
    pub source_port: Option<u16>,
    pub ipv6: Option<bool>,
    pub keepalive: Option<Keepalive>,
}

impl Endpoint {
    /// The request port of an upper master.
    pub fn upper(link: &LinkSettings, master: &UpperMaster) -> Self {
        Self {
            host: master.host.clone(),
            port: master.port,
            transport: link.transport,
            tls: link.tls.clone(),
            check_name: true,
            source_address: link.source_address,
            source_port: link.source_ret_port,
            ipv6: link.ipv6,
            keepalive: link.keepalive,
        }
    }

    /// The publish port of an upper master, which gave `announced` at sign-in.
    pub fn publisher(link: &LinkSettings, master: &UpperMaster, announced: u16) -> Self {
        // Before 3008.7, 4506 means "ask the master". While it is the request port, it can mean nothing else.
        let port = link.publish_port.filter(|&port| (port, master.port) != (4506, 4506)).unwrap_or(announced);
        Self { port, source_port: link.source_publish_port, ..Self::upper(link, master) }
    }

    /// The request port of the master on this host. Its `ssl` map describes a server, whose certificate need not
    /// name the loopback address, and can be checked only if the map lists an authority.
    pub fn lower(lower: &LowerSettings) -> Self {
        let as_client = |tls: TlsSettings| match tls.trusted.is_empty() {
            true => TlsSettings { cert_reqs: CertReqs::None, ..tls },
            false => tls,
        };
        Self {
            host: lower.host.clone(),
            port: lower.ret_port,
            transport: lower.transport,
            tls: lower.tls.clone().map(as_client),
            check_name: false,
            source_address: None,
            source_port: None,
            ipv6: None,
            keepalive: None,
        }
    }

    /// Looks the host up afresh, and gives the addresses to try, best first.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let found = tokio::net::lookup_host((self.host.as_str(), self.port)).await;
        let found =
            found.map_err(|error| io::Error::other(format!("cannot look up {}: {error}", self.host)))?;
        let addresses = self.usable(found);
        if addresses.is_empty() {
            let what =
                format!("{} has no address of the family that ipv6 and source_address allow", self.host);
            return Err(io::Error::other(what));
        }
        Ok(addresses)
    }

    fn usable(&self, found: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
        let is_literal = self.host.parse::<IpAddr>().is_ok();
        let mut addresses: Vec<_> = found
            .filter(|address| address.is_ipv4() || is_literal || self.ipv6 != Some(false))
            .filter(|address| self.source_address.is_none_or(|source| source.is_ipv4() == address.is_ipv4()))
            .collect();
        addresses.sort_by_key(|address| address.is_ipv6() != (self.ipv6 == Some(true)));
        addresses
    }

    /// Connects to the first address that answers.
    pub(super) async fn dial(&self) -> io::Result<TcpStream> {
        let mut first_error = None;
        for address in self.resolve().await? {
            match within(CONNECT_TIMEOUT, "answer", async { self.socket(address)?.connect(address).await })
                .await
            {
                // Dialling a free local port can connect a socket to itself, and keep the master from that port.
                Ok(stream) if stream.local_addr().is_ok_and(|local| local == address) => {
                    SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
                }
                Ok(stream) => return Ok(stream),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let error = first_error.unwrap_or_else(|| io::ErrorKind::ConnectionRefused.into());
        Err(io::Error::new(error.kind(), format!("cannot connect to {self}: {error}")))
    }

    fn socket(&self, peer: SocketAddr) -> io::Result<TcpSocket> {
        let (socket, any): (_, IpAddr) = match peer {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, Ipv6Addr::UNSPECIFIED.into()),
        };
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        let mut patience = SILENCE;
        if let Some(wanted) = self.keepalive {
            let idle = wanted.idle.map_or(KEEPALIVE_IDLE, |idle| idle.min(KEEPALIVE_IDLE));
            let interval = wanted.interval.map_or(KEEPALIVE_INTERVAL, |gap| gap.min(KEEPALIVE_INTERVAL));
            options.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval))?;
            // The user timeout overrides the count of probes, so the count is expressed through it.
            if let Some(count) = wanted.count {
                let probing = wanted.interval.unwrap_or(SILENCE).saturating_mul(count);
                patience = patience.min(wanted.idle.unwrap_or(SILENCE).saturating_add(probing));
            }
        }
        options.set_tcp_user_timeout(Some(patience))?;
        if self.source_port.is_some() {
            // A port in TIME_WAIT could not be used again for a minute.
            options.set_reuse_address(true)?;
            options.set_linger(Some(Duration::ZERO))?;
        }
        if self.source_address.is_some() || self.source_port.is_some() {
            let source = SocketAddr::new(self.source_address.unwrap_or(any), self.source_port.unwrap_or(0));
            let unusable =
                |error| io::Error::other(format!("cannot use the source address {source}: {error}"));
            socket.bind(source).map_err(unusable)?;
        }
        Ok(socket)
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn endpoint() -> Endpoint {
        let settings = Settings::for_tests("/nonexistent");
        Endpoint::upper(&settings.link, &settings.uppers[0])
    }

    #[test]
    fn ipv6_and_the_source_address_choose_among_the_addresses_of_a_name() {
        let [v6, v4]: [SocketAddr; 2] = ["[::1]:1", "127.0.0.1:1"].map(|address| address.parse().unwrap());
        let usable = |ipv6, source_address| {
            Endpoint { host: "top".into(), ipv6, source_address, ..endpoint() }.usable([v6, v4].into_iter())
        };
        assert_eq!(usable(None, None), [v4, v6]);
        assert_eq!(usable(Some(true), None), [v6, v4]);
        assert_eq!(usable(Some(false), None), [v4]);
        assert_eq!(usable(None, Some(v6.ip())), [v6]);
    }

    #[tokio::test]
    async fn keepalive_settings_tighten_the_probes_but_do_not_loosen_them() {
        let options = |keepalive| {
            let socket = Endpoint { keepalive, ..endpoint() }.socket("127.0.0.1:1".parse().unwrap()).unwrap();
            let socket = SockRef::from(&socket);
            let times = [socket.tcp_keepalive_time(), socket.tcp_keepalive_interval()].map(Result::unwrap);
            let times = socket.keepalive().unwrap().then_some(times.map(|time| time.as_secs()));
            (times, socket.tcp_user_timeout().unwrap().unwrap().as_secs())
        };
        let seconds = |seconds| Some(Duration::from_secs(seconds));
        assert_eq!(options(endpoint().keepalive), (Some([10, 3]), 52));
        let tight = Keepalive { idle: seconds(5), interval: seconds(2), count: Some(4) };
        assert_eq!(options(Some(tight)), (Some([5, 2]), 13));
        assert_eq!(options(None), (None, 52));
    }
}
