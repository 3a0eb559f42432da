//! Reads saved events one at a time. The format is told for each event, so files of several kinds can be joined.
//!
//! | Written by | An event looks like |
//! |---|---|
//! | `tap --json` | `{"v":1,"tag":"...","data":{...}}` |
//! | salt-api | `data: {"tag": "...", "data": {...}}` |
//! | `salt-run state.event` | the tag, a tab, `{...}` |
//! | the same with `pretty=True`, and `tap` | the tag, a tab, `{`, indented lines, `}` |

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::memmem;
use serde_json::Value as Json;

use super::VERSION;
use super::json::{self, BadEscape, Form};
use crate::salt::msgpack::{Fields, Malformed};

/// The most text that one event may take.
pub const MAX_EVENT_BYTES: usize = 256 << 20;

const BOM: &[u8] = "\u{feff}".as_bytes();

const RUNNER_TRACEBACK: &[u8] = b"Exception occurred in runner state.event";

/// The lines of salt-api's stream that hold no event, and comments.
const NO_EVENT: [&[u8]; 6] = [b"tag:", b"retry:", b"event:", b"id:", b":", b"#"];

/// One saved event.
#[derive(Debug)]
pub struct SavedEvent {
    /// Where it begins, counting from 1.
    pub line: u64,
    pub tag: String,
    pub form: Form,
    /// A well-formed msgpack map.
    data: Vec<u8>,
}

impl SavedEvent {
    pub fn fields(&self) -> Fields<'_> {
        Fields::scan(&self.data).expect("the reader has scanned it")
    }
}

/// A part of a capture that is no event, and where it begins.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct CaptureError {
    pub line: u64,
    pub cause: CaptureFault,
}

/// What is wrong with a part of a capture.
#[derive(Debug, thiserror::Error)]
pub enum CaptureFault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not an event from `tap`, `salt-run state.event` or salt-api")]
    NotAnEvent,
    #[error("the event stops short")]
    Cut,
    #[error(
        "`state.event` crashed here, as it does on bytes and datetimes, and missed what followed; use `tap`"
    )]
    Crashed,
    #[error("lines must end in LF or CRLF, not in CR alone")]
    BareCr,
    #[error("bad JSON: {0}")]
    Json(String),
    #[error("capture format {0} is unknown; this release reads format {VERSION}")]
    Version(String),
    #[error(transparent)]
    Escape(#[from] BadEscape),
    #[error(transparent)]
    Data(#[from] Malformed),
    #[error("the event is longer than {} MiB", MAX_EVENT_BYTES >> 20)]
    TooLong,
}

/// The events of a capture, up to the first that cannot be read. It holds one event in memory.
pub struct Reader<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// The lines of the event in hand.
    text: Vec<u8>,
    line: u64,
    has_read_event: bool,
    is_done: bool,
    cut_at: Option<u64>,
}

impl<R: Read> Reader<R> {
    /// Reads UTF-8, or UTF-16 that has a byte order mark, as PowerShell writes it.
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let input = BufReader::with_capacity(1 << 16, decoded);
        Self { input, text: Vec::new(), line: 0, has_read_event: false, is_done: false, cut_at: None }
    }

    /// The line of a last event that was cut off, as by Ctrl-C, and so left out.
    pub fn cut_at(&self) -> Option<u64> {
        self.cut_at
    }

    fn next_record(&mut self) -> Result<Option<SavedEvent>, CaptureError> {
        if !self.skip_to_event().map_err(|cause| CaptureError { line: self.line, cause })? {
            return Ok(None);
        }
        let line = self.line;
        match self.read_event() {
            Ok(record) => Ok(Some(record)),
            Err(CaptureError { cause: CaptureFault::Cut, .. }) if self.has_read_event && self.is_at_end() => {
                self.cut_at = Some(line);
                Ok(None)
            }
            Err(unreadable) => Err(unreadable),
        }
    }

    /// Leaves the first line of the next event in `text`; false at the end of the input.
    fn skip_to_event(&mut self) -> Result<bool, CaptureFault> {
        loop {
            self.text.clear();
            if !self.append_line()? {
                return Ok(false);
            }
            if self.text.starts_with(BOM) {
                self.text.drain(..BOM.len());
            }
            if memchr::memchr(b'\r', self.text.trim_ascii()).is_some() {
                return Err(CaptureFault::BareCr);
            } else if self.text.starts_with(RUNNER_TRACEBACK) {
                self.skip_traceback()?;
            } else if !is_filler(self.text.trim_ascii()) {
                return Ok(true);
            }
        }
    }

    /// `state.event` ends its output with a traceback, also when all that happened was Ctrl-C.
    fn skip_traceback(&mut self) -> Result<(), CaptureFault> {
        let first_line = self.line;
        while !self.text.starts_with(b"SystemExit") {
            self.text.clear();
            if !self.append_line()? || memmem::find(&self.text, b"\t{").is_some() {
                self.line = first_line;
                return Err(CaptureFault::Crashed);
            }
        }
        Ok(())
    }

    fn read_event(&mut self) -> Result<SavedEvent, CaptureError> {
        let line = self.line;
        let here = |cause| CaptureError { line, cause };
        let is_last_line = !self.text.ends_with(b"\n");
        let Some((tag, json_at)) = split(&self.text) else {
            return Err(here(if is_last_line && self.has_read_event {
                CaptureFault::Cut
            } else {
                CaptureFault::NotAnEvent
            }));
        };
        if self.text[json_at..].trim_ascii() == b"{" {
            self.append_indented_lines().map_err(here)?;
        }
        let json = json::parse(self.text[json_at..].trim_ascii_end()).map_err(|error| {
            if error.is_eof() {
                return here(CaptureFault::Cut);
            }
            let message = error.to_string();
            let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
            CaptureError {
                line: line + error.line().saturating_sub(1) as u64,
                cause: CaptureFault::Json(reason.into()),
            }
        })?;
        match tag {
            Some(tag) => record(line, tag, &json, Form::Plain),
            None => unwrap(line, &json),
        }
        .map_err(here)
    }

    /// Reads up to the first line that is indented no further than the event's first, which should close it.
    fn append_indented_lines(&mut self) -> Result<(), CaptureFault> {
        let indent = |line: &[u8]| line.len() - line.trim_ascii_start().len();
        let outer = indent(&self.text);
        loop {
            let start = self.text.len();
            if !self.append_line()? {
                return Ok(());
            }
            let line = &self.text[start..];
            if indent(line) <= outer && !line.trim_ascii().is_empty() {
                return Ok(());
            }
        }
    }

    fn append_line(&mut self) -> Result<bool, CaptureFault> {
        self.line += 1;
        let room = (MAX_EVENT_BYTES + 1).saturating_sub(self.text.len());
        let read = self.input.by_ref().take(room as u64).read_until(b'\n', &mut self.text)?;
        if self.text.len() > MAX_EVENT_BYTES { Err(CaptureFault::TooLong) } else { Ok(read > 0) }
    }

    fn is_at_end(&mut self) -> bool {
        matches!(self.skip_to_event(), Ok(false))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<SavedEvent, CaptureError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_done {
            return None;
        }
        let next = self.next_record().transpose();
        self.is_done = !matches!(next, Some(Ok(_)));
        self.has_read_event |= !self.is_done;
        next
    }
}

/// Whether a line is one of those that come with events but hold none.
fn is_filler(line: &[u8]) -> bool {
    const LOG_LEVELS: [&[u8]; 5] = [b"[DEBUG ", b"[INFO ", b"[WARNING ", b"[ERROR ", b"[CRITICAL]"];
    let begins_with = |openings: &[&[u8]]| openings.iter().any(|opening| line.starts_with(opening));
    // `salt-run state.event count=N` ends by printing the runner's result.
    matches!(line, b"" | b"None" | b"^C" | b"Exiting gracefully on Ctrl-c")
        || (begins_with(&NO_EVENT) || begins_with(&LOG_LEVELS)) && memmem::find(line, b"\t{").is_none()
}

/// The tag, if it stands before the JSON, and where the JSON begins. A terminal may have made spaces of the tab.
fn split(line: &[u8]) -> Option<(Option<String>, usize)> {
    let tag_before =
        |at: usize| (Some(String::from_utf8_lossy(line[..at].trim_ascii()).into_owned()), at + 1);
    if let Some(tab) = memmem::find(line, b"\t{").filter(|&tab| !line[..tab].trim_ascii().is_empty()) {
        return Some(tag_before(tab));
    }
    let text = line.trim_ascii_start();
    let json = text.strip_prefix(b"data:").unwrap_or(text).trim_ascii_start();
    match json.starts_with(b"{") {
        true => Some((None, line.len() - json.len())),
        false => memmem::find(line, b" {").map(tag_before),
    }
}

/// The event in a `{"tag", "data"}` object, which is a capture's if it has a version.
fn unwrap(line: u64, json: &Json) -> Result<SavedEvent, CaptureFault> {
    let form = match json.get("v") {
        None => Form::Plain,
        Some(version) if *version == VERSION => Form::Exact,
        Some(version) => return Err(CaptureFault::Version(format!("{:.20}", version.to_string()))),
    };
    let (tag, data) = json["tag"].as_str().zip(json.get("data")).ok_or(CaptureFault::NotAnEvent)?;
    record(line, tag.into(), data, form)
}

fn record(line: u64, tag: String, json: &Json, form: Form) -> Result<SavedEvent, CaptureFault> {
    let mut data = Vec::new();
    json::to_msgpack(json, form, &mut data)?;
    Fields::scan(&data)?;
    Ok(SavedEvent { line, tag, form, data })
}
