//! The folder in which the relay keeps its bookmark and its history of jobs. Neither holds a payload.
//!
//! Every call blocks.

mod journal;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use journal::{Journal, JournalContents};
use nix::unistd::{AccessFlags, access};

use crate::process::is_held;

/// The extension is the version of the format.
const BOOKMARK_FILE: &str = "bookmark.v1";
const JOBS_FILE: &str = "jobs.v1";

/// One relay has it at a time.
pub struct StateDir {
    pub path: PathBuf,
    /// The open folder, which holds the lock.
    _folder: File,
}

impl StateDir {
    /// Takes the first of the folders that can be used, starting with the one that was last written.
    pub fn open(candidates: &[PathBuf]) -> Result<Self, String> {
        let mut faults = Vec::new();
        for path in in_order(candidates) {
            match claim(path) {
                Ok(folder) => return Ok(Self { path: path.into(), _folder: folder }),
                Err(error) => faults.push(format!("{}: {error}", path.display())),
            }
        }
        Err(faults.join("; "))
    }

    pub fn bookmark(&self) -> Journal {
        Journal::at(self.path.join(BOOKMARK_FILE))
    }

    pub fn jobs(&self) -> Journal {
        Journal::at(self.path.join(JOBS_FILE))
    }

    /// The history of the relay that ran last, for a command to read beside it.
    pub fn latest_jobs(candidates: &[PathBuf]) -> Option<Journal> {
        Some(Journal::at(in_order(candidates).first()?.join(JOBS_FILE)))
    }
}

fn in_order(candidates: &[PathBuf]) -> Vec<&Path> {
    let mut folders: Vec<_> = candidates.iter().map(PathBuf::as_path).collect();
    let written =
        |folder: &&Path| folder.join(BOOKMARK_FILE).metadata().and_then(|file| file.modified()).ok();
    folders.sort_by_cached_key(|folder| std::cmp::Reverse(written(folder)));
    folders
}

fn claim(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    access(path, AccessFlags::W_OK)?;
    let folder = File::open(path)?;
    if is_held(&folder) { Err(io::Error::other("another relay is using it")) } else { Ok(folder) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_cannot_be_made_gives_way_and_the_one_in_use_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let [blocked, second] = ["blocked", "second"].map(|name| root.path().join(name));
        std::fs::write(&blocked, "").unwrap();
        let candidates = [blocked.join("relay"), second.clone()];
        let state = StateDir::open(&candidates).unwrap();
        state.bookmark().replace(b"frame").unwrap();
        assert!(StateDir::open(&candidates).err().unwrap().contains("another relay is using it"));

        state._folder.unlock().unwrap();
        std::fs::remove_file(blocked).unwrap();
        assert_eq!(StateDir::open(&candidates).unwrap().path, second);
    }
}
