//! The few things that the spool and the bookmark do to a disk, so that a simulation can do them to a pretend one.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A folder of private files. Every call blocks.
pub trait DiskFolder: Send + Sync {
    /// For messages.
    fn path(&self) -> &Path;

    fn names(&self) -> io::Result<Vec<String>>;

    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Adds `bytes` to a file that has `length` bytes, or begins a new file if that is 0. They outlive the process
    /// at once, and with `sync` a loss of power too. After an error, part of them may be there.
    fn append(&self, name: &str, length: u64, bytes: &[u8], sync: bool) -> io::Result<()>;

    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes new, renamed and removed names outlive a loss of power.
    fn sync_names(&self) -> io::Result<()>;

    /// Replaces a file in one step, by way of `draft`.
    fn replace(&self, name: &str, draft: &str, bytes: &[u8]) -> io::Result<()> {
        let replaced = self.append(draft, 0, bytes, true).and_then(|()| self.rename(draft, name));
        replaced.inspect_err(|_| drop(self.remove(draft)))
    }
}

/// A folder of the file system. Its files get mode 0600, and none is written through a link.
pub struct RealFolder {
    path: PathBuf,
    /// The open folder, which holds any lock.
    handle: File,
}

impl RealFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), handle: File::open(path)? })
    }

    /// Makes the folder first if need be, for its owner alone.
    pub fn create(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        Self::open(path)
    }

    /// Keeps other relays out until it is dropped.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.handle.try_lock()
    }
}

impl DiskFolder for RealFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|file| Ok(file?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(name))
    }

    fn append(&self, name: &str, length: u64, bytes: &[u8], sync: bool) -> io::Result<()> {
        let mut options = File::options();
        options
            .write(true)
            .create(length == 0)
            .truncate(length == 0)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW);
        let file = options.open(self.path.join(name))?;
        let written =
            file.write_all_at(bytes, length).and_then(|()| if sync { file.sync_data() } else { Ok(()) });
        written.inspect_err(|_| drop(file.set_len(length)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl Drop for RealFolder {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        let _ = self.handle.unlock();
    }
}
