//! The switch from root to the configured user.

use std::ffi::CString;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use nix::unistd::{Uid, User, initgroups, setgid, setuid};

use super::StartError;

/// The user to become.
pub struct Account(User);

impl Account {
    /// `None` when the process is that user already.
    pub fn find(name: &str) -> Result<Option<Self>, StartError> {
        match User::from_name(name).ok().flatten() {
            None => Err(StartError::NoSuchUser(name.into())),
            Some(user) if user.uid == Uid::effective() => Ok(None),
            Some(user) if Uid::effective().is_root() => Ok(Some(Self(user))),
            Some(user) => Err(StartError::Switch(user.name, io::ErrorKind::PermissionDenied.into())),
        }
    }

    /// Makes `dir` the user's if it is missing or empty. One that has files may be another daemon's too.
    pub fn adopt_dir(&self, dir: &Path, mode: u32) -> io::Result<()> {
        fs::create_dir_all(dir.parent().unwrap_or(dir))?;
        if DirBuilder::new().mode(mode).create(dir).is_err() && fs::read_dir(dir)?.next().is_some() {
            return Ok(());
        }
        self.own_dir(dir)
    }

    /// Also takes a folder whose key is the user's already. A minion that runs as root takes the folder back at
    /// each of its starts, and `salt-syndic` does the same in turn.
    pub fn adopt_keys(&self, pki_dir: &Path, key_file: &Path) -> io::Result<()> {
        match key_file.symlink_metadata().or_else(|_| pki_dir.join("minion.pem").symlink_metadata()) {
            Ok(key) if key.uid() == self.0.uid.as_raw() => self.own_dir(pki_dir),
            _ => self.adopt_dir(pki_dir, 0o700),
        }
    }

    /// Makes the log file the user's. Its folder may be the user's already, so no link in it is trusted.
    pub fn adopt_log(&self, path: &Path) -> io::Result<()> {
        if let Some(dir) = path.parent().filter(|dir| !dir.exists()) {
            self.adopt_dir(dir, 0o755)?;
        }
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().append(true).create(true).mode(0o640).custom_flags(flags).open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.nlink() == 1 { self.own(&file) } else { Ok(()) }
    }

    pub fn switch(self) -> Result<(), StartError> {
        let User { name, uid, gid, .. } = self.0;
        let switch = || -> io::Result<()> {
            initgroups(&CString::new(name.as_str())?, gid)?;
            setgid(gid)?;
            Ok(setuid(uid)?)
        };
        switch().map_err(|error| StartError::Switch(name, error))
    }

    fn own_dir(&self, dir: &Path) -> io::Result<()> {
        self.own(&OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(dir)?)
    }

    fn own(&self, file: &fs::File) -> io::Result<()> {
        fchown(file, Some(self.0.uid.as_raw()), Some(self.0.gid.as_raw()))
    }
}
