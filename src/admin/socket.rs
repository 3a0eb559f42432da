//! The Unix socket in the relay's state folder, on which `status` and `health` work with nothing configured.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub const SOCKET_FILE: &str = "admin.sock";

/// Removes the socket's file when it is dropped.
pub struct SocketFile(PathBuf);

/// Listens in a folder that this relay has locked, for its own user and root alone.
pub fn listen(dir: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let (path, folder) = (dir.join(SOCKET_FILE), File::open(dir)?);
    // A relay that crashed has left its own behind.
    let _ = fs::remove_file(&path);
    let socket = UnixSocket::new_stream()?;
    socket.bind(short_path(&folder))?;
    let file = SocketFile(path);
    // Nobody can connect before it listens, so there is no moment at which it is open to others.
    fs::set_permissions(&file.0, Permissions::from_mode(0o600))?;
    Ok((socket.listen(64)?, file))
}

pub async fn connect(dir: &Path) -> io::Result<UnixStream> {
    let folder = File::open(dir)?;
    UnixStream::connect(short_path(&folder)).await
}

/// A socket's path may have only 107 bytes, which a long `root_dir` or id passes. This one is short for any folder.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd())
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
