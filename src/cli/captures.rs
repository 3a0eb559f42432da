//! What `check` and `verify` share: opening captures, and their exit codes.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::capture::Reader;
use crate::escape::Escaped;

/// The captures were read, and something is wrong with their returns.
pub const FOUND: u8 = 1;
/// A capture could not be read, or the result could not be written.
pub const UNREADABLE: u8 = 2;

pub type Capture = Reader<Box<dyn Read>>;

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Capture, ExitCode> {
    if is_stdin(path) {
        return Ok(Reader::new(Box::new(io::stdin().lock())));
    }
    File::open(path).map(|file| Capture::new(Box::new(file))).map_err(|error| unreadable(path, error))
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn unreadable(path: &Path, cause: impl Display) -> ExitCode {
    super::fail(UNREADABLE, format_args!("{}: {cause}", name(path)))
}

pub fn warn_if_cut(path: &Path, capture: &Capture) {
    if let Some(line) = capture.cut_at() {
        warn(format_args!("{}: line {line}: the last event is cut off and was left out", name(path)));
    }
}

pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {}", Escaped(message));
}

/// Writes to standard output. A reader that has seen enough, such as `head`, does not change the verdict.
pub fn print(text: &str) -> Result<(), ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(super::fail(UNREADABLE, format_args!("standard output: {error}")))
        }
        _ => Ok(()),
    }
}
