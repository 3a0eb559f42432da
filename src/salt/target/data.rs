//! Targets that look into a minion's grains or pillar.

use std::net::IpAddr;

use super::pattern::TextPattern;
use super::verdict::Match;
use crate::salt::msgpack::{Kind, Value};

/// An expression such as `os:Deb*` or `disks:0:sd?`: a path of keys, then a pattern for what it leads to.
///
/// The pattern may hold the delimiter too, so the expression is cut at each delimiter in turn.
#[derive(Clone, Debug)]
pub struct DataQuery {
    keys: Vec<String>,
    /// The pattern that is left after one key, after two, and so on. Letter case does not count in it.
    patterns: Vec<TextPattern>,
}

/// An address or a subnet, for `ipcidr`.
#[derive(Clone, Debug)]
pub struct Network {
    address: IpAddr,
    prefix_bits: u32,
}

impl DataQuery {
    /// Gives none for a pattern that cannot be read, and for a wildcard among the keys.
    pub fn new(expression: &str, delimiter: &str, is_regex: bool) -> Option<Self> {
        let mut keys: Vec<_> = expression.split(delimiter).map(str::to_owned).collect();
        let read = if is_regex { TextPattern::regex } else { TextPattern::glob };
        let patterns = (1..keys.len()).map(|cut| read(&keys[cut..].join(delimiter).to_lowercase()));
        let patterns = patterns.collect::<Option<_>>()?;
        keys.pop();
        (!keys.iter().any(|key| key == "*")).then_some(Self { keys, patterns })
    }

    pub fn matches(&self, data: Value) -> Match {
        let path = self.keys.iter().scan(data, |place, key| {
            *place = member(*place, key)?;
            Some(*place)
        });
        path.zip(&self.patterns).map(|(found, pattern)| holds(found, pattern)).max().unwrap_or(Match::No)
    }
}

/// In a list, a key is that of the first map which has it, or else an index.
fn member<'a>(container: Value<'a>, key: &str) -> Option<Value<'a>> {
    let of_map =
        |map: Value<'a>| Some(map.entries().find(|(name, _)| as_text(*name).as_deref() == Some(key))?.1);
    match container.kind() {
        Kind::Array => {
            container.items().find_map(of_map).or_else(|| container.items().nth(key.parse().ok()?))
        }
        _ => of_map(container),
    }
}

/// A map matches by one of its keys, and a list by one of its members.
fn holds(found: Value, pattern: &TextPattern) -> Match {
    let scalar =
        |value: Value| as_text(value).map_or(Match::No, |text| pattern.matches(&text.to_lowercase()));
    let member = |value: Value| value.entries().map(|(key, _)| scalar(key)).fold(scalar(value), Match::max);
    found.items().map(member).fold(member(found), Match::max)
}

/// A single value as Python prints it.
fn as_text(value: Value) -> Option<String> {
    let truth = value.as_bool().map(|truth| if truth { "True" } else { "False" });
    let word = value.as_str().or(truth).or(value.is_nil().then_some("None"));
    let number =
        || value.as_int().map(|int| int.to_string()).or_else(|| Some(format!("{:?}", value.as_f64()?)));
    word.map(str::to_owned).or_else(number)
}

impl Network {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(one, other)| (one, Some(other)));
        let address = address.parse().ok()?;
        let (_, width) = bits(address);
        let prefix_bits = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        (prefix_bits <= width).then_some(Self { address, prefix_bits })
    }

    /// Whether one of the addresses in these grains lies in the network.
    pub fn has_one_of(&self, grains: Value) -> bool {
        let network_of = |address| {
            let (bits, width) = bits(address);
            bits.checked_shr(width.saturating_sub(self.prefix_bits)).unwrap_or(0)
        };
        let listed = grains.get(if self.address.is_ipv4() { "ipv4" } else { "ipv6" });
        let mut addresses =
            listed.into_iter().flat_map(Value::items).filter_map(|text| text.as_str()?.parse().ok());
        addresses.any(|address| network_of(address) == network_of(self.address))
    }
}

/// An address as a number, and how many bits that has.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
