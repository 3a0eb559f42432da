//! The folder in which the relay keeps its bookmark and its history of jobs. Neither holds a payload.
//!
//! Every call blocks.

mod journal;

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};

pub use journal::{Journal, JournalContents};
use nix::unistd::{AccessFlags, access};

use super::folder::RealFolder;

/// The extension is the version of the format.
pub const BOOKMARK_FILE: &str = "bookmark.v1";
pub const JOBS_FILE: &str = "jobs.v1";

/// Takes the first of the folders that can be used. One relay has it at a time.
pub fn claim_state_dir(candidates: &[PathBuf]) -> Result<RealFolder, String> {
    let mut faults = Vec::new();
    for path in latest_first(candidates) {
        match claim(path) {
            Ok(folder) => return Ok(folder),
            Err(error) => faults.push(format!("{}: {error}", path.display())),
        }
    }
    Err(faults.join("; "))
}

/// The folders in their order, but for those with a bookmark, of which the last written comes first.
pub fn latest_first(candidates: &[PathBuf]) -> Vec<&Path> {
    let mut folders: Vec<_> = candidates.iter().map(PathBuf::as_path).collect();
    let written =
        |folder: &&Path| folder.join(BOOKMARK_FILE).metadata().and_then(|file| file.modified()).ok();
    folders.sort_by_cached_key(|folder| std::cmp::Reverse(written(folder)));
    folders
}

/// A file system without locks counts as free.
fn claim(path: &Path) -> io::Result<RealFolder> {
    let folder = RealFolder::create(path)?;
    access(path, AccessFlags::W_OK)?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another relay is using it")),
        _ => Ok(folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recovery::folder::DiskFolder;

    #[test]
    fn a_folder_that_cannot_be_made_gives_way_and_the_one_in_use_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let [blocked, second] = ["blocked", "second"].map(|name| root.path().join(name));
        std::fs::write(&blocked, "").unwrap();
        let candidates = [blocked.join("relay"), second.clone()];
        let state = claim_state_dir(&candidates).unwrap();
        state.append(BOOKMARK_FILE, 0, b"frame", false).unwrap();
        assert!(claim_state_dir(&candidates).err().unwrap().contains("another relay is using it"));

        drop(state);
        std::fs::remove_file(blocked).unwrap();
        assert_eq!(claim_state_dir(&candidates).unwrap().path(), second);
    }
}
