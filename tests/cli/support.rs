//! Runs the binary.

use std::io::Write;
use std::process::{Command, Stdio};

/// The binary, shielded from the caller's Salt and systemd variables.
pub fn relay() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_syndic-relay"));
    for name in ["SALT_CONFIG_DIR", "SALT_MASTER_CONFIG", "SALT_MINION_CONFIG", "NOTIFY_SOCKET"] {
        command.env_remove(name);
    }
    command
}

/// A finished run.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary to its end with `args`.
pub fn run(args: &[&str]) -> Ran {
    finish(relay().args(args), b"")
}

/// Runs `command` to its end with `input` on its standard input.
pub fn finish(command: &mut Command, input: &[u8]) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The command may rightly exit without reading it all.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    Ran {
        code: output.status.code().expect("killed by a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}
