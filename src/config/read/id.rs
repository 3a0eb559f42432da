//! The relay's id. Unless `syndic_relay.id` gives one, it is the minion's: `id`, else the `minion_id` file, else the
//! host's name.

use std::net::Ipv4Addr;
use std::path::Path;

use super::Section;
use crate::config::yaml::Yaml;
use crate::config::{SettingSource, host};

pub fn read(minion: &Section, root: &Path) -> String {
    let (mut id, origin) = (configured(minion).or_else(|| cached(minion, root)))
        .unwrap_or_else(|| (guessed(minion), SettingSource::HostName));
    let is_address = origin == SettingSource::HostName && id.parse::<Ipv4Addr>().is_ok();
    if let Some(domain) = minion.get::<Option<String>>("append_domain", None)
        && !(is_address || id.ends_with(&domain) || id.ends_with('.'))
    {
        id = format!("{id}.{domain}");
    }
    check(&id, minion, &origin);
    minion.list("id", id.clone().into(), origin);
    id
}

/// `syndic_relay.id`.
pub fn own(relay: &Section) -> Option<String> {
    let id: String = relay.get("id", None)?;
    check(&id, relay, &relay.origin("id"));
    Some(id)
}

/// `syndic_relay.site`. A compound target is split at white space, so it could not name a site that has any.
pub fn site(relay: &Section, id: &str) -> String {
    let site: String = relay.get("site", id.into());
    let is_word =
        (1..=255).contains(&site.len()) && !site.contains(|c: char| c.is_control() || c.is_whitespace());
    if !is_word && site != id {
        relay.problem("site", format!("is {site:?}"), "use one word of at most 255 bytes");
    }
    site
}

/// The upper master keeps the key in a file that has the id as its name.
fn check(id: &str, section: &Section, origin: &SettingSource) {
    let is_file_name = !matches!(id, "" | "." | "..") && id.len() <= 255;
    if !is_file_name || id.contains(|c: char| c.is_control() || "/\\".contains(c)) {
        let cure = "use at most 255 bytes, with no slash or control character";
        section.findings.problem(origin.clone(), format!("{id:?} cannot be an id"), cure);
    }
}

fn configured(minion: &Section) -> Option<(String, SettingSource)> {
    let id = match minion.node("id")?.value {
        Yaml::Null => {
            minion.note(
                "id",
                "is empty, which Salt reads as the name \"None\"",
                "give it a value or remove it",
            );
            "None".into()
        }
        _ => minion.read::<String>("id")?,
    };
    (!id.is_empty()).then(|| (id, minion.origin("id")))
}

fn cached(minion: &Section, root: &Path) -> Option<(String, SettingSource)> {
    // `-c` does not move this file.
    let path = root.join("etc/salt/minion_id");
    minion.read("minion_id_caching").unwrap_or(true).then_some(())?;
    let text = std::fs::read_to_string(&path)
        .inspect_err(|error| {
            if error.kind() != std::io::ErrorKind::NotFound {
                let what =
                    format!("cannot read {}, so the id comes from the host name: {error}", path.display());
                minion.findings.note(
                    SettingSource::Default,
                    what,
                    "mend the file or set `id` in the minion file",
                );
            }
        })
        .ok()?;
    let id = text.trim_start_matches('\u{feff}').split(['\r', '\n']).next()?.trim();
    let origin = SettingSource::File { path: path.to_string_lossy().into(), line: 1 };
    (!id.is_empty() && id != "localhost").then(|| (id.into(), origin))
}

fn guessed(minion: &Section) -> String {
    if minion.is_truthy("id_function") {
        minion.problem(
            "id_function",
            "names a function that only Salt can run",
            "set `id` to what it returns",
        );
    }
    let mut id = host::minion_id();
    if minion.read("minion_id_lowercase").unwrap_or(false) {
        id = id.to_lowercase();
    }
    let end = match minion.node("minion_id_remove_domain").map(|node| &node.value) {
        Some(Yaml::Bool(true)) => id.find('.'),
        Some(Yaml::Text(domain)) => {
            id.to_ascii_lowercase().strip_suffix(&format!(".{}", domain.to_ascii_lowercase())).map(str::len)
        }
        _ => None,
    };
    id.truncate(end.unwrap_or(id.len()));
    id
}
