//! Turns the gathered files into [`Settings`].
//!
//! Salt lays the minion side, defaults included, over the master side. So a key that a minion has a default
//! for is read from the minion side alone, a `syndic_*` key from either, and whatever describes the lower
//! master from the master side alone.

mod id;
mod link;
mod lower;
mod policy;
mod process;
mod relay;
mod section;
#[cfg(test)]
mod tests;
mod tls;
mod unhonoured;
mod uppers;
mod value;

use std::path::{Path, PathBuf};

use super::problem::Findings;
use super::{Failover, LowerSettings, Mode, Problems, SettingSource, Settings, files, paths};
pub use process::FlagOverrides;
use section::Section;

/// Reads the `master` and `minion` files in `dir`, with all that they include.
pub fn load(dir: &Path) -> Result<Settings, Problems> {
    load_with(dir, FlagOverrides::default())
}

/// Like [`load`], with the command line's word over the files'.
pub fn load_with(dir: &Path, flags: FlagOverrides) -> Result<Settings, Problems> {
    read_all(dir, flags, Findings::default())
}

/// Like [`load_with`], for a relay that runs. It has good settings to keep, so it takes none from half-saved files.
pub fn load_again(dir: &Path, flags: FlagOverrides) -> Result<Settings, Problems> {
    read_all(dir, flags, Findings { is_strict: true, ..Findings::default() })
}

fn read_all(dir: &Path, flags: FlagOverrides, findings: Findings) -> Result<Settings, Problems> {
    let config_dir = existing(dir, &findings)?;
    let master_map = files::gather(&config_dir, "master", &findings);
    let minion_map = files::gather(&config_dir, "minion", &findings);
    let master = Section::new(&[&master_map], "", &findings);
    let minion = Section::new(&[&minion_map], "", &findings);
    let either = Section::new(&[&minion_map, &master_map], "", &findings);

    let root = root_dir(&minion);
    let minion_id = id::read(&minion, &root);
    let own = master.inside(relay::KEY);
    let id = id::own(&own).unwrap_or_else(|| minion_id.clone());
    let uppers = uppers::read(&either, &minion);
    let mut settings = Settings {
        master_id: either.get("master_id", None),
        failover: either.get("syndic_failover", Failover::default()),
        mode: either.get("syndic_mode", Mode::default()),
        forward_all_events: either.get("syndic_forward_all_events", false),
        legacy_startup_events: minion.get("enable_legacy_startup_events", true),
        link: link::read(&minion, &root, &config_dir, &minion_id),
        process: process::read(&either, &master, &minion, &root, flags),
        lower: lower::read(&Section::new(&[&master_map], "lower.", &findings)),
        site: id::site(&own, &id),
        id,
        relay: relay::read(&master, &minion, &uppers),
        uppers,
        notes: Vec::new(),
        origins: Vec::new(),
        config_dir,
        minion_cachedir: paths::under_root(
            &root,
            minion.read("cachedir").unwrap_or_else(|| PathBuf::from("/var/cache/salt/minion")),
        ),
        minion_id,
    };
    unhonoured::note(&either, &master, &minion);
    findings.check()?;
    settings.notes = findings.notes.take();
    settings.origins = findings.in_force.take();
    settings.origins.sort_by_cached_key(|setting| {
        (
            ["lower.", "syndic_relay."].iter().position(|group| setting.name.starts_with(group)),
            setting.name.clone(),
        )
    });
    Ok(settings)
}

/// Reads only the `master` file, for commands that also serve on a master that has no syndic.
pub fn load_lower(dir: &Path) -> Result<LowerSettings, Problems> {
    let findings = Findings::default();
    let map = files::gather(&existing(dir, &findings)?, "master", &findings);
    let lower = lower::read(&Section::new(&[&map], "lower.", &findings));
    findings.check().map(|()| lower)
}

fn existing(dir: &Path, findings: &Findings) -> Result<PathBuf, Problems> {
    let dir = paths::absolute(paths::expand_home(dir));
    if let Err(error) = dir.join(".").metadata()
        && !files::main_file(&dir, "master").is_file()
    {
        let what = format!("cannot open the config folder {}: {error}", dir.display());
        findings.problem(SettingSource::Default, what, "give -c the folder that holds Salt's `master` file");
    }
    findings.check().map(|()| dir)
}

fn root_dir(side: &Section) -> PathBuf {
    side.show("root_dir", paths::absolute(side.read("root_dir").unwrap_or_else(|| PathBuf::from("/"))))
}
