//! Whether `jobs_allow` limits what it seems to.

use glob::Pattern;

use super::Finding;
use crate::config::{Allowance, Settings};

/// Modules whose functions mostly run other functions, templates or programs that the caller names.
const MODULES: [&str; 13] = [
    "at",
    "chroot",
    "cmd",
    "cron",
    "docker",
    "highstate_doc",
    "nspawn",
    "pip",
    "publish",
    "schedule",
    "slsutil",
    "state",
    "sudo",
];

/// Functions that do so, or that write a file which root will run. No such list can be whole.
const FUNCTIONS: [&str; 33] = [
    "beacons.add",
    "cmd.run",
    "cp.get_dir",
    "cp.get_file",
    "cp.get_template",
    "cp.get_url",
    "cp.recv",
    "event.send",
    "file.append",
    "file.copy",
    "file.manage_file",
    "file.replace",
    "file.write",
    "git.clone",
    "mine.send",
    "mine.update",
    "napalm.call",
    "pillar.ext",
    "pkg.install",
    "saltutil.cmd",
    "saltutil.cmd_iter",
    "saltutil.runner",
    "saltutil.sync_all",
    "saltutil.wheel",
    "schedule.add",
    "ssh.set_auth_key",
    "state.apply",
    "state.highstate",
    "state.single",
    "state.sls",
    "test.cross_test",
    "test.try_",
    "user.add",
];

/// One finding for each upper master that has a limit.
pub fn examine(settings: &Settings) -> Vec<Finding> {
    let judge = |name: &str| {
        let Allowance::Only(globs) = settings.relay.jobs_allow.of(name) else { return None };
        let wide: Vec<_> = globs.iter().filter_map(why_wide).collect();
        Some(match wide.is_empty() {
            true => {
                Finding::ok("policy", format_args!("nothing that {name} may run is known to run other code"))
            }
            false => Finding::warning(
                "policy",
                format_args!(
                    "{name} can get round jobs_allow, since these run other code: {}",
                    wide.join(", ")
                ),
                "allow single functions that cannot, or accept that this master can run anything",
            ),
        })
    };
    settings.uppers.iter().filter_map(|upper| judge(&upper.name)).collect()
}

/// The glob, with a function that it takes in if it does not name that itself.
fn why_wide(glob: &Pattern) -> Option<String> {
    let text = glob.as_str();
    let is_of_module = text.split_once('.').is_some_and(|(module, _)| MODULES.contains(&module));
    match FUNCTIONS.into_iter().find(|function| glob.matches(function)) {
        Some(function) if function != text => Some(format!("{text} (as {function})")),
        found => (found.is_some() || is_of_module).then(|| text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_and_names_that_run_other_code_are_found() {
        let why = |glob| why_wide(&Pattern::new(glob).unwrap());
        assert_eq!(why("state.*").unwrap(), "state.* (as state.apply)");
        assert_eq!(why("test.*").unwrap(), "test.* (as test.cross_test)");
        assert_eq!(why("cmd.script").unwrap(), "cmd.script");
        assert!(why("*").is_some() && why("*.run").is_some() && why("mine.send").is_some());
        assert_eq!(["test.ping", "grains.item*", "status.*", "mine.get"].map(why), [None, None, None, None]);
    }
}
