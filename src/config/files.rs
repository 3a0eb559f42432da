//! Gathers one side of the config: its main file, then its `.d` folder, then its `include`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::problem::Findings;
use super::yaml::{self, Map, Node, Yaml};
use super::{Problem, SettingSource, paths, policy};
use crate::salt::target::single_stars;

pub const DEFAULT_DIR: &str = "/etc/salt";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// All that is set for `side`, which is `master` or `minion`.
pub fn gather(dir: &Path, side: &str, findings: &Findings) -> Map {
    let mut files = Files { findings, open: Vec::new() };
    let main = main_file(dir, side);
    let mut map = if matches!(main.try_exists(), Ok(false)) { Map::default() } else { files.main(&main) };
    let folder = match map.get("default_include") {
        Some(node) => files.patterns(node),
        None => vec![(format!("{side}.d/*.conf"), SettingSource::Default)],
    };
    let included = map.get("include").map(|node| files.patterns(node)).unwrap_or_default();
    for (patterns, required) in [(folder, false), (included, true)] {
        let later = files.include(&patterns, dir, required);
        files.lay_over(&mut map, later);
    }
    map
}

/// A file that may be missing or broken without harm.
pub fn optional(path: &Path) -> Option<Map> {
    yaml::parse(&std::fs::read_to_string(path).ok()?, &path.to_string_lossy()).ok()
}

/// Salt lets the environment name another main file, but only in place of one in the default folder.
pub fn main_file(dir: &Path, side: &str) -> PathBuf {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable(&format!("SALT_{}_CONFIG", side.to_uppercase()))
        .or_else(|| Some(variable("SALT_CONFIG_DIR")?.join(side)))
        .filter(|path| dir == Path::new(DEFAULT_DIR) && path.is_file())
        .unwrap_or_else(|| dir.join(side))
}

/// Reads a config file and, in turn, those that it includes.
struct Files<'a> {
    findings: &'a Findings,
    /// The chain of includes being read.
    open: Vec<PathBuf>,
}

impl Files<'_> {
    fn main(&self, path: &Path) -> Map {
        self.read(path).unwrap_or_else(|Problem { origin, what, cure }| {
            self.findings.problem(origin, what, cure);
            Map::default()
        })
    }

    fn include(&mut self, patterns: &[(String, SettingSource)], dir: &Path, required: bool) -> Map {
        let mut all = Map::default();
        for (pattern, origin) in patterns {
            let matches = expand(pattern, dir);
            if required && matches.is_empty() {
                self.findings.note(
                    origin.clone(),
                    format!("`{pattern}` matches no file"),
                    "mend or remove it",
                );
            }
            for path in matches {
                let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
                if self.open.contains(&identity) {
                    let what = format!("{} includes itself", path.display());
                    self.findings.problem(origin.clone(), what, "narrow or remove this `include`");
                    continue;
                }
                self.open.push(identity);
                all.merge(self.included(&path, required));
                self.open.pop();
            }
        }
        all
    }

    fn included(&mut self, path: &Path, required: bool) -> Map {
        // The lower master skips such a file too, so going on without it keeps the two in agreement.
        let mut map = self.read(path).unwrap_or_else(|Problem { origin, what, cure }| {
            if self.findings.is_strict {
                self.findings.problem(origin, what, cure);
            } else {
                self.findings.note(
                    origin,
                    format!("the whole file is skipped, as Salt skips it: {what}"),
                    cure,
                );
            }
            Map::default()
        });
        let nested = map.get("include").map(|node| self.patterns(node)).unwrap_or_default();
        let later = self.include(&nested, path.parent().unwrap_or(path), required);
        self.lay_over(&mut map, later);
        map
    }

    /// Lets a later stage replace top-level keys, and names the relay's settings that are lost by that.
    fn lay_over(&self, map: &mut Map, later: Map) {
        if let (Some(hidden), Some(winner)) = (map.get("syndic_relay"), later.get("syndic_relay")) {
            let keys = |node: &Node| match &node.value {
                Yaml::Map(map) => map.0.iter().map(|(key, _)| key.clone()).collect(),
                _ => Vec::new(),
            };
            let kept = keys(winner);
            let lost: Vec<_> = keys(hidden).into_iter().filter(|key| !kept.contains(key)).collect();
            let cost =
                if lost.is_empty() { String::new() } else { format!(", which loses {}", lost.join(", ")) };
            let what =
                format!("this `syndic_relay` is replaced whole by the one at {}{cost}", winner.origin());
            self.findings.note(hidden.origin(), what, "keep the relay's settings in one place");
        }
        map.replace(later);
    }

    fn note_policy(&self, text: &str, path: &str) {
        let mentions = |line: &str| {
            let after = line.split('#').next().and_then(|code| code.split_once(policy::KEY));
            after.is_some_and(|(_, rest)| rest.trim_start_matches([' ', '"', '\'']).starts_with(':'))
        };
        let found = (1..).zip(text.lines()).filter(|(_, line)| mentions(line));
        let origins = found.map(|(line, _)| SettingSource::File { path: path.into(), line });
        self.findings.policy_mentions.borrow_mut().extend(origins);
    }

    /// Bad YAML is the caller's to judge. A file that cannot be read at all is always a problem.
    fn read(&self, path: &Path) -> Result<Map, Problem> {
        let name = path.to_string_lossy();
        match read_bytes(path).map(String::from_utf8) {
            Ok(Ok(text)) => {
                self.note_policy(&text, &name);
                return yaml::parse(&text, &name);
            }
            Ok(Err(error)) => {
                let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = 1 + good.iter().filter(|byte| **byte == b'\n').count();
                let origin = SettingSource::File { path: name.into(), line };
                self.findings.problem(origin, "the text is not UTF-8", "save the file as UTF-8");
            }
            Err(error) => {
                let cure = match error.kind() {
                    io::ErrorKind::PermissionDenied => "run as root or as the master's user",
                    _ => "mend it or move it away",
                };
                self.findings.problem(SettingSource::Default, format!("cannot read {name}: {error}"), cure);
            }
        }
        Ok(Map::default())
    }

    fn patterns(&self, node: &Node) -> Vec<(String, SettingSource)> {
        match &node.value {
            value if !value.is_truthy() => Vec::new(),
            Yaml::Text(pattern) => vec![(pattern.clone(), node.origin())],
            Yaml::List(items) => items.iter().flat_map(|item| self.patterns(item)).collect(),
            other => {
                let what = format!("cannot include {}", other.describe());
                self.findings.problem(node.origin(), what, "give a path, a glob or a list of them");
                Vec::new()
            }
        }
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

/// The files that Python's `glob` finds, sorted as text.
fn expand(pattern: &str, dir: &Path) -> Vec<PathBuf> {
    let dir = PathBuf::from(glob::Pattern::escape(&dir.to_string_lossy()));
    let pattern = single_stars(&dir.join(paths::expand_home(Path::new(pattern))).to_string_lossy());
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut found: Vec<_> = glob::glob_with(&pattern, options).into_iter().flatten().flatten().collect();
    found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    found
}
