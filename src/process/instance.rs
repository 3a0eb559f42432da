//! The pid file, and the locks that keep a second relay off the same config.
//!
//! The kernel drops a lock with its process, so a crash leaves nothing to clean up.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::StartError;

/// Held for as long as the daemon runs.
pub struct Instance {
    _config_dir: Option<File>,
    pid_file: Option<(PathBuf, File)>,
}

impl Instance {
    /// The config folder is locked as well as the pid file, since `--pid-file` can name another one.
    pub fn claim(config_dir: &Path) -> Result<Self, StartError> {
        let dir = File::open(config_dir).ok();
        if dir.as_ref().is_some_and(is_held) {
            return Err(StartError::SecondInstance(config_dir.into()));
        }
        Ok(Self { _config_dir: dir, pid_file: None })
    }

    /// Writes this process's id. An unwritable file is the inner error: Salt starts without one too.
    pub fn write_pid(&mut self, path: &Path) -> Result<io::Result<()>, StartError> {
        let file = match open(path) {
            Ok(file) => file,
            Err(error) => return Ok(Err(error)),
        };
        if is_held(&file) {
            return Err(StartError::SecondInstance(path.into()));
        }
        let mut previous = String::new();
        let _ = (&file).take(32).read_to_string(&mut previous);
        if let Some(pid) = previous.trim().parse().ok().filter(|pid| is_stock_syndic(*pid)) {
            return Err(StartError::StockRunning(pid));
        }
        let written =
            file.set_len(0).and_then(|()| file.write_all_at(std::process::id().to_string().as_bytes(), 0));
        self.pid_file = Some((path.into(), file));
        Ok(written)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some((path, file)) = &self.pid_file {
            // After a switch of user the folder may be out of reach; an empty file at least names no process.
            let _ = fs::remove_file(path).or_else(|_| file.set_len(0));
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file =
        OpenOptions::new().read(true).write(true).create(true).mode(0o644).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Takes the lock if it is free. A file system without locks counts as free.
fn is_held(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// `salt-syndic` takes no lock, but leaves its id in the same pid file.
fn is_stock_syndic(pid: u32) -> bool {
    let is_ours = pid == std::process::id() || pid == std::os::unix::process::parent_id();
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    !is_ours && command.split(['\0', ' ']).any(|word| Path::new(word).ends_with("salt-syndic"))
}
