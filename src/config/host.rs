//! What Salt asks the operating system when the config is silent.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{IpAddr, ToSocketAddrs};

use nix::unistd::{Uid, User, gethostname};

/// The account of this process.
pub fn user() -> String {
    User::from_uid(Uid::effective()).ok().flatten().map_or_else(|| "root".into(), |user| user.name)
}

/// The id that Salt would give this host: the first of its names that is not a name for loopback.
pub fn minion_id() -> String {
    let hostname = gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let files = ["/etc/hostname", "/etc/nodename", "/etc/hosts"].into_iter();
    (fully_qualified(&hostname).into_iter().chain([hostname]))
        .chain(files.flat_map(|path| own_names(&std::fs::read_to_string(path).unwrap_or_default())))
        .chain(addresses(None).into_iter().filter(IpAddr::is_ipv4).map(|address| address.to_string()))
        .find(|name| !is_loopback_name(name))
        .unwrap_or_else(|| "localhost".into())
}

/// The addresses of one network interface, or of all.
pub fn addresses(interface: Option<&str>) -> Vec<IpAddr> {
    (nix::ifaddrs::getifaddrs().into_iter().flatten())
        .filter(|entry| interface.is_none_or(|name| entry.interface_name == name))
        .filter_map(|entry| {
            let address = entry.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        })
        .collect()
}

/// The addresses that `name` resolves to.
pub fn resolve(name: &str) -> Vec<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Python's `getfqdn`: of the names that the host's address leads back to, the first with a dot.
fn fully_qualified(hostname: &str) -> Option<String> {
    let names = names_of(*resolve(hostname).first()?);
    names.iter().find(|name| name.contains('.')).or(names.first()).cloned()
}

/// The name and aliases of an address. `getnameinfo` would leave the aliases out.
#[allow(unsafe_code, reason = "no safe wrapper returns aliases")]
fn names_of(address: IpAddr) -> Vec<String> {
    unsafe extern "C" {
        fn gethostbyaddr_r(
            address: *const c_void,
            length: libc::socklen_t,
            family: c_int,
            entry: *mut libc::hostent,
            buffer: *mut c_char,
            buffer_length: usize,
            found: *mut *mut libc::hostent,
            error: *mut c_int,
        ) -> c_int;
    }
    let (octets, family) = match address {
        IpAddr::V4(v4) => (v4.octets().to_vec(), libc::AF_INET),
        IpAddr::V6(v6) => (v6.octets().to_vec(), libc::AF_INET6),
    };
    let (mut entry, mut buffer) = (std::mem::MaybeUninit::uninit(), [0; 16_384]);
    let (mut found, mut error) = (std::ptr::null_mut(), 0);
    // SAFETY: every pointer is to a local of the stated size. On success `found` points to `entry`, whose
    // strings and null-ended alias list lie in `buffer`.
    unsafe {
        let (octets, length) = (octets.as_ptr().cast(), octets.len() as libc::socklen_t);
        let (room, size) = (buffer.as_mut_ptr(), buffer.len());
        gethostbyaddr_r(octets, length, family, entry.as_mut_ptr(), room, size, &mut found, &mut error);
        let Some(entry) = found.as_ref() else { return Vec::new() };
        std::iter::once(entry.h_name)
            .chain((0..).map(|index| *entry.h_aliases.add(index)))
            .take_while(|name| !name.is_null())
            .map(|name| CStr::from_ptr(name).to_string_lossy().into_owned())
            .collect()
    }
}

/// The words of a hosts file's loopback lines, and of lines that are a lone name.
fn own_names(file: &str) -> Vec<String> {
    (file.lines().map(|line| line.split('#').next().unwrap_or("").split_whitespace().collect::<Vec<_>>()))
        .filter(|words| matches!(words[..], [first, ..] if words.len() == 1 || first.starts_with("127.") || first == "::1"))
        .flat_map(|words| words.into_iter().map(String::from))
        .collect()
}

fn is_loopback_name(name: &str) -> bool {
    let prefixes = ["localhost", "ip6-", "ipv6-", "127.", "0.0.0.0", "::1", "fe00::", "fe02::"];
    name.is_empty() || name.ends_with("ip6.arpa") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_file_gives_the_first_real_name_of_this_host() {
        let hosts =
            "10.0.0.9 other\n127.0.0.1 localhost # me\n::1 ip6-loopback\n127.0.1.1 web1.example web1\n";
        assert_eq!(
            own_names(hosts).into_iter().find(|name| !is_loopback_name(name)).unwrap(),
            "web1.example"
        );
    }
}
