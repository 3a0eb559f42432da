//! The minion side.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Section, tls};
use crate::config::{Keepalive, LinkSettings, files, host, paths};
use crate::salt::crypto::{EncryptionAlgorithm, KeyType, Suite};

pub fn read(minion: &Section, root: &Path, config_dir: &Path, id: &str) -> LinkSettings {
    let default = LinkSettings::under(Path::new("/"));
    let transport = minion.get("transport", default.transport);
    let ipv6 = minion.get("ipv6", default.ipv6);
    let port = |key| minion.show(key, minion.read::<u16>(key).filter(|port| *port != 0));
    let seconds = |key, default| minion.get::<Duration>(key, default);
    let millis =
        |key, default: Duration| Duration::from_millis(minion.get(key, default.as_millis() as u32).into());
    // Salt reads a wait of zero as "give up"; a relay that is to try again needs some pause.
    let wait = seconds("acceptance_wait_time", default.acceptance_wait_time).max(Duration::from_millis(100));
    let recon_default = millis("recon_default", default.recon_default).max(Duration::from_millis(10));
    LinkSettings {
        transport,
        tls: tls::read(minion, transport),
        pki_dir: pki_dir(minion, root, default.pki_dir, id),
        keysize: minion.at_least("keysize", 1024, default.keysize),
        suite: suite(minion),
        hash_type: minion.get("hash_type", default.hash_type),
        fingers: fingers(minion),
        verify_master_pubkey_sign: minion.get("verify_master_pubkey_sign", default.verify_master_pubkey_sign),
        master_sign_key_name: minion.get("master_sign_key_name", default.master_sign_key_name),
        always_verify_signature: minion.get("always_verify_signature", default.always_verify_signature),
        sign_pub_messages: minion.get("sign_pub_messages", default.sign_pub_messages),
        zmq_filtering: minion.get("zmq_filtering", default.zmq_filtering),
        // 4505 is Salt's default, and so means "ask the master".
        publish_port: minion
            .show("publish_port", minion.read("publish_port").filter(|port| ![0, 4505].contains(port))),
        source_address: source_address(minion, ipv6),
        source_ret_port: port("source_ret_port"),
        source_publish_port: port("source_publish_port"),
        ipv6,
        keepalive: keepalive(minion),
        acceptance_wait_time: wait,
        acceptance_wait_time_max: seconds("acceptance_wait_time_max", Duration::ZERO).max(wait),
        rejected_retry: minion.get("rejected_retry", default.rejected_retry),
        auth_timeout: seconds("auth_timeout", default.auth_timeout).max(Duration::from_secs(1)),
        recon_default,
        recon_max: millis("recon_max", default.recon_max).max(recon_default),
        recon_randomize: minion.get("recon_randomize", default.recon_randomize),
        autosign_grains: autosign_grains(minion, config_dir, id),
    }
}

/// Refuses the same mixes as Salt does.
fn suite(minion: &Section) -> Suite {
    let default = Suite::default();
    let suite = Suite {
        encryption: minion.get("encryption_algorithm", default.encryption),
        signing: minion.get("signing_algorithm", default.signing),
        symmetric: minion.get("symmetric_algorithm", default.symmetric),
    };
    let (key_type, needed) = (minion.get("key_type", KeyType::default()), suite.signing.key_type());
    if key_type == KeyType::Rsa && needed != KeyType::Rsa {
        let what = format!("is {}, which an RSA key cannot do", suite.signing);
        minion.problem("signing_algorithm", what, format!("set `key_type: {needed}`"));
    } else if key_type != needed {
        let what = format!("is {key_type}, which cannot sign with {}", suite.signing);
        minion.problem("key_type", what, format!("set `signing_algorithm: {}`", key_type.signing()));
    }
    if key_type != KeyType::Rsa && suite.encryption.oaep_hash().is_some() {
        let what = format!("is {key_type}, and {} needs an RSA key", suite.encryption);
        let example = EncryptionAlgorithm::X25519MlKem768;
        let cure =
            format!("set `encryption_algorithm` to the upper master's key exchange, such as {example}");
        minion.problem("key_type", what, cure);
    }
    suite
}

fn pki_dir(minion: &Section, root: &Path, default: PathBuf, id: &str) -> PathBuf {
    let mut dir = minion.read("pki_dir").unwrap_or(default);
    if minion.read::<Vec<String>>("append_minionid_config_dirs").iter().flatten().any(|key| key == "pki_dir")
    {
        dir.push(id);
    }
    minion.show("pki_dir", paths::under_root(root, dir))
}

fn fingers(minion: &Section) -> Vec<String> {
    let set =
        if minion.is_truthy("syndic_finger") { minion.read::<Vec<String>>("syndic_finger") } else { None };
    minion
        .show("syndic_finger", set.unwrap_or_default())
        .iter()
        .map(|finger| finger.trim().to_lowercase())
        .collect()
}

fn keepalive(minion: &Section) -> Option<Keepalive> {
    let enabled = minion.get("tcp_keepalive", true);
    let positive =
        |key, default: i64| u32::try_from(minion.get(key, default)).ok().filter(|value| *value > 0);
    let seconds = |key, default| positive(key, default).map(|value| Duration::from_secs(value.into()));
    let keepalive = Keepalive {
        idle: seconds("tcp_keepalive_idle", 300),
        interval: seconds("tcp_keepalive_intvl", -1),
        count: positive("tcp_keepalive_cnt", -1),
    };
    enabled.then_some(keepalive)
}

fn source_address(minion: &Section, ipv6: Option<bool>) -> Option<IpAddr> {
    let pick = |found: Vec<IpAddr>| {
        found.into_iter().min_by_key(|address| address.is_ipv6() != (ipv6 == Some(true)))
    };
    let interface: Option<String> = minion.get("source_interface_name", None);
    let name: Option<String> = minion.get("source_address", None);
    if let Some(interface) = interface {
        let address = pick(host::addresses(Some(&interface)));
        if address.is_none() {
            let what = "is ignored, since that interface has no address";
            minion.note("source_interface_name", what, "bring it up and restart the relay");
        }
        return address;
    }
    let address = pick(host::resolve(name?.trim_matches(['[', ']'])));
    if address.is_none() {
        minion.problem("source_address", "does not resolve", "give one of this host's addresses");
    }
    address
}

/// Only grains that are written down, or that are one file of the system, can be known without Salt.
fn autosign_grains(minion: &Section, config_dir: &Path, id: &str) -> Vec<(String, String)> {
    let names: Vec<String> = minion.get("autosign_grains", Vec::new());
    let system = |path| Some(std::fs::read_to_string(path).ok()?.trim().to_lowercase());
    let value = |name: &str| {
        (minion.inside("grains").read(name))
            .or_else(|| files::optional(&config_dir.join("grains"))?.get(name)?.value.to_text())
            .or_else(|| match name {
                "id" => Some(id.into()),
                "uuid" => system("/sys/class/dmi/id/product_uuid"),
                "machine_id" => system("/etc/machine-id"),
                _ => None,
            })
    };
    let known = |name: String| {
        let value = value(&name);
        if value.is_none() {
            let what = format!("names {name:?}, which the relay cannot work out and does not send");
            minion.note("autosign_grains", what, "set it under `grains` in the minion file");
        }
        Some((name, value?))
    };
    names.into_iter().filter_map(known).collect()
}
