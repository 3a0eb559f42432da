//! The master side.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use super::{Section, root_dir, tls};
use crate::config::{BusAddress, ClusterSettings, LowerSettings, host, paths};

choice! {
    IpcMode { #[default] Ipc = "ipc", Tcp = "tcp" }
}

pub fn read(master: &Section) -> LowerSettings {
    let default = LowerSettings::under(Path::new("/"));
    let root = root_dir(master);
    let cachedir = master.read("cachedir").unwrap_or(default.cachedir);
    let is_member = master.is_truthy("cluster_id");
    let shared_pki_dir = if is_member { master.read("cluster_pki_dir") } else { None };
    // Salt puts `root_dir` before `pki_dir`, and not before `cluster_pki_dir`.
    let own_pki_dir = || paths::under_root(&root, master.read("pki_dir").unwrap_or(default.pki_dir));
    let pki_dir = master.show("pki_dir", shared_pki_dir.unwrap_or_else(own_pki_dir));
    let transport = master.get("transport", default.transport);
    let blacklist = master.inside("publisher_acl_blacklist");
    let sock_dir = sock_dir(master, &root, &cachedir);
    LowerSettings {
        bus: bus(master, &sock_dir, ("master_event_pub.ipc", "tcp_master_pub_port", 4512)),
        cluster: is_member.then(|| ClusterSettings {
            bus_inlet: bus(master, &sock_dir, ("master_event_pull.ipc", "tcp_master_pull_port", 4513)),
            key_file: pki_dir.join("cluster.pem"),
        }),
        host: dialled(&master.get("interface", String::from("0.0.0.0"))),
        ret_port: master.get("ret_port", default.ret_port),
        transport,
        tls: tls::read(master, transport),
        cachedir: master.show("cachedir", paths::under_root(&root, cachedir)),
        pki_dir,
        keys_driver: master.get("keys.cache_driver", default.keys_driver),
        minion_data_cache: master.get("minion_data_cache", default.minion_data_cache),
        cache: master.get("cache", default.cache),
        user: master.show("user", master.read("user").unwrap_or_else(host::user)),
        hash_type: master.get("hash_type", default.hash_type),
        job_cache: master.get("job_cache", default.job_cache),
        master_job_cache: master.get("master_job_cache", default.master_job_cache),
        ext_job_cache: master.show(
            "ext_job_cache",
            if master.is_truthy("ext_job_cache") { master.read("ext_job_cache") } else { None },
        ),
        blacklisted_users: blacklist.get("users", Vec::new()),
        blacklisted_modules: blacklist.get("modules", Vec::new()),
        sudo_acl: master.get("sudo_acl", default.sudo_acl),
        order_masters: master.get("order_masters", default.order_masters),
        publisher_acl_users: master
            .show("publisher_acl", master.inside("publisher_acl").keys().map(Into::into).collect()),
    }
}

/// `cachedir` is as written, before `root_dir`: that is the length which Salt compares.
fn sock_dir(master: &Section, root: &Path, cachedir: &Path) -> PathBuf {
    let length = |path: &Path| path.to_string_lossy().chars().count();
    let mut dir = master.read("sock_dir").unwrap_or_else(|| PathBuf::from("/var/run/salt/master"));
    if length(&dir) > length(cachedir) + 10 {
        dir = cachedir.join(".salt-unix");
    }
    master.show("sock_dir", paths::under_root(root, dir))
}

fn bus(
    master: &Section,
    dir: &Path,
    (socket, port_key, default_port): (&str, &'static str, u16),
) -> BusAddress {
    let port = master.get(port_key, default_port);
    let loopback = match master.get("ipv6", false) {
        true => IpAddr::from(Ipv6Addr::LOCALHOST),
        false => Ipv4Addr::LOCALHOST.into(),
    };
    match master.get("ipc_mode", IpcMode::default()) {
        IpcMode::Ipc => BusAddress::Unix(dir.join(socket)),
        IpcMode::Tcp => BusAddress::Tcp((loopback, port).into()),
    }
}

fn dialled(interface: &str) -> String {
    let host = interface.trim_matches(['[', ']']);
    match host.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.to_string(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.to_string(),
        _ => host.into(),
    }
}
