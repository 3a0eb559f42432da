//! Salt's rules for paths. Like Python's, they work on the text and never follow a link.

use std::path::{Component, Path, PathBuf};

/// `path` from the working directory, with no `.` or `..` left.
pub fn absolute(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    normalize(&std::path::absolute(path).unwrap_or_else(|_| Path::new("/").join(path)))
}

/// Puts `root` before `path`, even before an absolute one, unless it is there already.
pub fn under_root(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = normalize(path.as_ref());
    if path.starts_with(root) && path != root {
        return path;
    }
    normalize(&root.join(path.strip_prefix("/").unwrap_or(&path)))
}

/// Replaces a leading `~` or `~name` by that home folder, if there is one.
pub fn expand_home(path: &Path) -> PathBuf {
    let mut parts = path.components();
    let home = match parts.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('~')) {
        Some("") => std::env::home_dir(),
        Some(name) => nix::unistd::User::from_name(name).ok().flatten().map(|user| user.dir),
        None => None,
    };
    home.map_or_else(|| path.into(), |home| home.join(parts))
}

/// A name of the user's as one part of a path, with `%` escapes for all that could mean something there.
pub fn file_name_for(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
    let is_dots = name.bytes().all(|byte| byte == b'.');
    let escaped = |byte: u8| match is_plain(byte) && !is_dots {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(escaped).collect()
}

fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match (part, normal.components().next_back()) {
            (Component::ParentDir, Some(Component::Normal(_))) => drop(normal.pop()),
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            _ => normal.push(part),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_is_added_once() {
        let cases = [
            ("/srv/a", "/var/x", "/srv/a/var/x"),
            ("/srv/a", "/srv/a/x/", "/srv/a/x"),
            ("/srv/a", "/srv/ab", "/srv/a/srv/ab"),
            ("/srv/a", "./x/../y", "/srv/a/y"),
            ("/", "pki", "/pki"),
            ("/", "/../etc//salt", "/etc/salt"),
        ];
        for (root, path, expected) in cases {
            assert_eq!(under_root(Path::new(root), path).to_str(), Some(expected));
        }
    }
}
