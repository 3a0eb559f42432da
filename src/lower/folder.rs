//! An open directory from which nothing is reached through a link.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};

/// An open folder. Names are looked up in it one at a time, so that none can lead out of it.
pub(super) struct Folder(File);

impl Folder {
    /// Opens a path that the operator configured. Links in it are theirs, and are followed.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let opened = nix::fcntl::open(path, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        Ok(present(opened)?.map(|fd| Self(fd.into())))
    }

    pub fn folder(&self, name: &str) -> io::Result<Option<Self>> {
        Ok(self.open(name, OFlag::O_DIRECTORY)?.map(Self))
    }

    /// The content of a regular file. One longer than `limit` is an error, and is not read.
    pub fn read(&self, name: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        // Without O_NONBLOCK, opening a named pipe would wait for a writer.
        let Some(file) = self.open(name, OFlag::O_NONBLOCK)? else { return Ok(None) };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(None);
        }
        if metadata.len() > limit {
            let message = format!("{name} has {} bytes, and the limit is {limit}", metadata.len());
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let mut content = Vec::with_capacity(metadata.len() as usize);
        file.take(limit).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// When the entry last changed.
    pub fn modified(&self, name: &str) -> io::Result<Option<SystemTime>> {
        Ok(present(fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW))?.map(|stat| {
            let seconds = u64::try_from(stat.st_mtime).unwrap_or(0);
            SystemTime::UNIX_EPOCH + Duration::new(seconds, stat.st_mtime_nsec as u32)
        }))
    }

    /// The names in the folder, read as they are asked for. Salt makes none that is not text.
    pub fn names(&self) -> io::Result<Names> {
        let listing = Dir::openat(&self.0, ".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Names(listing.into_iter()))
    }

    fn open(&self, name: &str, flags: OFlag) -> io::Result<Option<File>> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(present(openat(&self.0, name, flags, Mode::empty()))?.map(File::from))
    }
}

/// The names in a [`Folder`].
pub(super) struct Names(nix::dir::OwningIter);

impl Iterator for Names {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        // Listing fails once Salt's cleanup has removed the folder, and then nothing is left in it.
        self.0.by_ref().map_while(Result::ok).find_map(|entry| {
            entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | "..")).map(str::to_owned)
        })
    }
}

/// Takes a link, or a file where a folder should be, for absent.
fn present<T>(result: nix::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::ENOENT | Errno::ELOOP | Errno::ENOTDIR | Errno::ENAMETOOLONG) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
