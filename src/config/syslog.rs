//! The syslog addresses that Salt takes in place of a log file.

use std::path::PathBuf;

const FACILITIES: [&str; 12] =
    ["KERN", "USER", "MAIL", "DAEMON", "AUTH", "SYSLOG", "LPR", "NEWS", "UUCP", "CRON", "AUTHPRIV", "FTP"];

/// A syslog destination, and the facility under which lines are sent to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Syslog {
    pub address: SyslogAddress,
    pub facility: u8,
}

/// Where a syslog daemon listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SyslogAddress {
    Unix(PathBuf),
    /// `host:port`.
    Udp(String),
    Tcp(String),
}

impl Syslog {
    /// Reads `file:///dev/log`, `udp://host:port` or `tcp://host:port`, each with an optional `/LOG_FACILITY`.
    pub(super) fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let (place, facility) = match rest.rsplit_once('/') {
            Some((place, last)) if last.to_uppercase().starts_with("LOG_") => (place, facility(last)?),
            _ => (rest, facility("LOG_USER")?),
        };
        let host_and_port = match place.rsplit_once(':') {
            _ if place.is_empty() => return None,
            Some((_, port)) if port.parse::<u16>().is_ok() => place.to_owned(),
            _ => format!("{place}:514"),
        };
        let address = match scheme {
            "file" => SyslogAddress::Unix(place.into()),
            "udp" if !place.contains('/') => SyslogAddress::Udp(host_and_port),
            "tcp" if !place.contains('/') => SyslogAddress::Tcp(host_and_port),
            _ => return None,
        };
        Some(Self { address, facility })
    }
}

fn facility(name: &str) -> Option<u8> {
    let name = name.to_uppercase();
    let name = name.strip_prefix("LOG_")?;
    match name.strip_prefix("LOCAL") {
        Some(number) => number.parse::<u8>().ok().filter(|number| *number < 8).map(|number| 16 + number),
        None => (0..).zip(FACILITIES).find(|(_, known)| *known == name).map(|(code, _)| code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_facilities_are_read() {
        let read = |url| Syslog::parse(url).map(|syslog| (syslog.address, syslog.facility));
        assert_eq!(read("file:///dev/log"), Some((SyslogAddress::Unix("/dev/log".into()), 1)));
        assert_eq!(read("file:///dev/log/LOG_DAEMON"), Some((SyslogAddress::Unix("/dev/log".into()), 3)));
        assert_eq!(read("udp://logs/log_local3"), Some((SyslogAddress::Udp("logs:514".into()), 19)));
        assert_eq!(read("tcp://[::1]:601"), Some((SyslogAddress::Tcp("[::1]:601".into()), 1)));
        for url in ["udp://logs/LOG_LOCAL8", "udp://logs/daemon", "udp://", "http://logs"] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
