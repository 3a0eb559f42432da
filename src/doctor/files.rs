//! The relay's key, and the places that it writes to.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::Finding;
use crate::config::Settings;
use crate::upper::{Identity, Pins, fingerprint};

/// `has_switched` says that the relay starts as root, and so can make what is missing before it gives up root.
pub fn examine(settings: &Settings, has_switched: bool) -> Vec<Finding> {
    let (link, process) = (&settings.link, &settings.process);
    let identity = Identity::load(settings);
    let is_unpinned = |master| matches!(Pins::new(settings, master).pinned(), Ok(None));
    let writes_keys =
        identity.as_ref().is_err_and(|error| error.is_missing()) || settings.uppers.iter().any(is_unpinned);
    // Each place, the setting that names it, and whether the relay cannot work without it.
    let places = [
        (writes_keys.then_some(&link.pki_dir), "pki_dir", true),
        (settings.relay.spool_dir.as_ref(), "spool_dir", true),
        ((process.syslog.is_none() && !has_switched).then_some(&process.log_file), "syndic_log_file", false),
        ((!has_switched).then_some(&process.pidfile), "syndic_pidfile", false),
    ];
    let mut findings = Vec::new();
    for (path, setting, is_needed) in places {
        let Some(path) = path.filter(|path| !(has_switched && is_missing_or_empty(path))) else { continue };
        if let Err(why) = writable(path) {
            let finding = if is_needed { Finding::failure } else { Finding::warning };
            findings.push(finding(
                "permissions",
                why,
                format!("give it to the relay's user, or change {setting}"),
            ));
        }
    }
    let state_dirs = settings.state_dirs();
    let is_usable = |dir: &PathBuf| writable(dir).is_ok();
    if !(has_switched && is_missing_or_empty(&state_dirs[0]) || state_dirs.iter().any(is_usable)) {
        findings.push(Finding::failure(
            "permissions",
            format_args!(
                "no folder can hold the bookmark, so a restart would lose returns; the first choice is {}",
                state_dirs[0].display()
            ),
            "give it to the relay's user, or set state_dir",
        ));
    }
    let key = settings.key_file();
    if key.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
        let detail = format!("any user may read {}", key.display());
        findings.push(Finding::warning("permissions", detail, "run `chmod 400` on it"));
    }
    if findings.is_empty() {
        findings.push(Finding::ok("permissions", "the relay can write all that it needs to"));
    }
    findings.push(match identity {
        Ok(identity) => {
            let finger = fingerprint(&identity.public_key, link.hash_type);
            Finding::ok("relay_key", format_args!("{} has the fingerprint {finger}", key.display()))
        }
        Err(error) if error.is_missing() => Finding::failure(
            "relay_key",
            format_args!("{} does not exist, so no upper master can have accepted it", key.display()),
            "start the relay, which makes it, or point pki_dir in the minion file at salt-syndic's keys",
        ),
        Err(error) if error.cause.kind() == ErrorKind::InvalidInput => {
            Finding::failure("relay_key", error, "")
        }
        Err(error) => {
            Finding::failure("relay_key", error, "restore the key and let the relay's user read it")
        }
    });
    findings
}

fn is_missing_or_empty(dir: &Path) -> bool {
    !dir.exists() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// Whether `path` can be written, or made.
fn writable(path: &Path) -> Result<(), String> {
    let nearest = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    if nearest != path && !nearest.is_dir() {
        return Err(format!("cannot make {}: {} is not a folder", path.display(), nearest.display()));
    }
    access(nearest, AccessFlags::W_OK)
        .map_err(|error| format!("cannot write to {}: {}", nearest.display(), error.desc()))
}
