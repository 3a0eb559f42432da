//! `-d`. The command waits until the daemon is ready, so that a failure to start is seen and sets its exit code.

use std::fs::OpenOptions;
use std::io::{self, PipeWriter, Read, Write};
use std::sync::Mutex;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use super::exit;

static WAITING_PARENT: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// Returns only in the daemon. It must be called before any thread starts.
#[allow(unsafe_code, reason = "fork has no safe form")]
pub fn detach() -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        drop(writer);
        let code = match reader.read_exact(&mut [0]).map_err(|_| waitpid(child, None)) {
            Ok(()) => 0,
            Err(Ok(WaitStatus::Exited(_, code))) => code,
            Err(_) => exit::FAILURE.into(),
        };
        std::process::exit(code);
    }
    if let Ok(mut parent) = WAITING_PARENT.lock() {
        *parent = Some(writer);
    }
    setsid()?;
    std::env::set_current_dir("/")
}

/// Lets go of the terminal, and lets the command return. It does nothing without `-d`.
pub fn release_parent() {
    let Some(mut parent) = WAITING_PARENT.lock().ok().and_then(|mut parent| parent.take()) else { return };
    super::logging::flush();
    if let Ok(null) = OpenOptions::new().read(true).write(true).open("/dev/null") {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
    let _ = parent.write_all(&[1]);
}
