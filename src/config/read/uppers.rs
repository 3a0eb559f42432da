//! `syndic_master` and its port.

use std::net::{IpAddr, Ipv6Addr};

use serde_json::json;

use super::Section;
use crate::config::UpperMaster;

const KEY: &str = "syndic_master";
const DEFAULT: &str = "masterofmasters";

pub fn read(either: &Section, minion: &Section) -> Vec<UpperMaster> {
    let (side, key) = match either.is_truthy("syndic_master_port") {
        true => (either, "syndic_master_port"),
        false => (minion, "master_port"),
    };
    let port = side.read(key).unwrap_or(4506);
    let names: Vec<String> = either.read(KEY).unwrap_or_else(|| vec![DEFAULT.into()]);
    if either.node(KEY).is_none() && either.findings.is_strict {
        either.problem(KEY, "is not set", "name at least one upper master");
    } else if either.node(KEY).is_none() {
        either.note(
            KEY,
            format!("is not set, so it is Salt's default, {DEFAULT}"),
            "set it in the master file",
        );
    } else if names.is_empty() {
        either.problem(KEY, "is empty", "name at least one upper master");
    }

    let mut uppers = Vec::<UpperMaster>::new();
    for name in names {
        match split(&name, port) {
            _ if uppers.iter().any(|upper| upper.name == name) => {}
            Some((host, port)) => uppers.push(UpperMaster { name, host, port }),
            None => {
                let cure = "write a name, an address, name:port or '[IPv6]:port', and several as a YAML list";
                either.problem(KEY, format!("has {name:?}, which is not an address"), cure);
            }
        }
    }
    let shown =
        uppers.iter().map(|upper| json!({"name": upper.name, "host": upper.host, "port": upper.port}));
    either.list(KEY, shown.collect(), either.origin(KEY));
    either.list("syndic_master_port", port.into(), side.origin(key));
    uppers
}

fn split(name: &str, default_port: u16) -> Option<(String, u16)> {
    let (host, port) = match name.strip_prefix('[') {
        Some(rest) => match rest.split_once(']').filter(|(host, _)| is_ipv6(host))? {
            (host, "") => (host, None),
            (host, port) => (host, Some(port.strip_prefix(':')?)),
        },
        None if is_ipv6(name) => (name, None),
        None => name.split_once(':').map_or((name, None), |(host, port)| (host, Some(port))),
    };
    let port = port.map_or(Some(default_port), |port| port.trim().parse().ok()).filter(|port| *port != 0)?;
    let is_name = (1..=255).contains(&host.len())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    match host.parse::<IpAddr>() {
        Ok(address) => Some((address.to_string(), port)),
        Err(_) => (is_name || is_ipv6(host)).then(|| (host.into(), port)),
    }
}

/// Allows a zone, as in `fe80::1%eth0`.
fn is_ipv6(host: &str) -> bool {
    host.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
}
