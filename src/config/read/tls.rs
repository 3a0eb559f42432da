//! The `ssl` map of either side.

use serde_json::{Value as Json, json};

use super::Section;
use super::value::Setting;
use crate::config::yaml::Yaml;
use crate::config::{CertReqs, TlsSettings, Transport, Trusted, paths};

pub fn read(side: &Section, transport: Transport) -> Option<TlsSettings> {
    let value = side.node("ssl").map_or(&Yaml::Null, |node| &node.value);
    let wanted = !matches!(value, Yaml::Null | Yaml::Bool(false));
    if wanted && transport == Transport::ZeroMq {
        side.note("ssl", "has no effect with the zeromq transport", "use `transport: tcp` or `ws` for TLS");
    }
    if !side.show("ssl", wanted && transport != Transport::ZeroMq) {
        return None;
    }
    if *value == Yaml::Bool(true) {
        return Some(TlsSettings::default());
    }
    let ssl = side.inside("ssl");
    if ssl.is_truthy("ssl_version") {
        ssl.note("ssl_version", "is not applied", "the relay agrees on TLS 1.2 or later with the master");
    }
    // The daemon may leave its working directory before it opens these.
    let file = |key| ssl.show(key, ssl.read::<std::path::PathBuf>(key).map(paths::absolute));
    Some(TlsSettings {
        certfile: file("certfile"),
        keyfile: file("keyfile"),
        trusted: file("ca_certs")
            .map(Trusted::File)
            .into_iter()
            .chain(ssl.get("verify_locations", Vec::new()))
            .collect(),
        cert_reqs: ssl.get("cert_reqs", CertReqs::default()),
        verify_flags: ssl.get("verify_flags", Vec::new()),
        ciphers: ssl.get("ciphers", None),
    })
}

impl Setting for Trusted {
    fn expected() -> String {
        "a path, or a map with one of cafile, capath and cadata".into()
    }

    fn parse(value: &Yaml) -> Option<Self> {
        let (kind, text) = match value {
            Yaml::Map(map) if map.0.len() == 1 => {
                (map.0[0].0.to_lowercase(), String::parse(&map.0[0].1.value)?)
            }
            value => ("cafile".into(), String::parse(value)?),
        };
        match kind.as_str() {
            "cafile" => Some(Self::File(paths::absolute(text))),
            "capath" => Some(Self::Dir(paths::absolute(text))),
            "cadata" => Some(Self::Pem(text)),
            _ => None,
        }
    }

    fn to_json(&self) -> Json {
        match self {
            Self::File(path) => json!({"cafile": path.to_json()}),
            Self::Dir(path) => json!({"capath": path.to_json()}),
            Self::Pem(text) => json!({"cadata": format!("{} bytes", text.len())}),
        }
    }
}
