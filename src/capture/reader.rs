//! Reads saved events one at a time. The format is told for each event, so files of several kinds can be joined.
//!
//! | Written by | An event looks like |
//! |---|---|
//! | `tap --json` | `{"v":1,"tag":"...","data":{...}}` |
//! | salt-api | `data: {"tag": "...", "data": {...}}` |
//! | `salt-run state.event` | the tag, a tab, `{...}` |
//! | the same with `pretty=True`, and `tap` | the tag, a tab, `{`, lines that may be indented, `}` |
//! | the same through `jq` | the tag alone on its line, and the JSON below it |

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::VERSION;
use super::json::{self, Form};
use super::lines;
use crate::salt::msgpack::{Fields, Malformed};

/// The most text that one event may take.
pub const MAX_EVENT_BYTES: usize = 256 << 20;

const BOM: &[u8] = "\u{feff}".as_bytes();

const RUNNER_TRACEBACK: &[u8] = b"Exception occurred in runner state.event";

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
    #[error("a key that begins with `$` is not one of a capture's forms, or its content is damaged")]
    Escape,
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
    /// Whether a tag has stood alone on its line.
    has_lone_tags: bool,
    is_done: bool,
    cut_at: Option<u64>,
}

impl<R: Read> Reader<R> {
    /// Reads UTF-8, or UTF-16 that has a byte order mark, as PowerShell writes it.
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let input = BufReader::with_capacity(1 << 16, decoded);
        Self {
            input,
            text: Vec::new(),
            line: 0,
            has_read_event: false,
            has_lone_tags: false,
            is_done: false,
            cut_at: None,
        }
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
            } else if !lines::is_filler(self.text.trim_ascii()) {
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
        let (tag, json_at, is_lone) = match lines::split(&self.text) {
            Some((tag, json_at)) => (tag, json_at, false),
            None => (Some(self.pass_lone_tag().map_err(here)?), 0, true),
        };
        let json_line = self.line;
        if self.text[json_at..].trim_ascii() == b"{" {
            self.append_rest_of_object().map_err(here)?;
        }
        let read = json::with_python_words(self.text[json_at..].trim_ascii_end(), |text| match &tag {
            None => Envelope::parse(text)?
                .map_or(Ok(Err(CaptureFault::NotAnEvent)), |envelope| envelope.open(line)),
            Some(tag) => match is_lone.then(|| Envelope::parse_bare(text)).flatten() {
                None => saved(line, tag.clone(), text, Form::Plain),
                Some(envelope) if envelope.tag == *tag => envelope.open(line),
                // A stray line above an event that has its own tag must not hide that event.
                Some(_) => Ok(Err(CaptureFault::NotAnEvent)),
            },
        });
        match read {
            Ok(event) => event.map_err(here),
            Err(error) if error.is_eof() => Err(here(CaptureFault::Cut)),
            Err(error) if error.is_data() => Err(here(CaptureFault::Escape)),
            Err(error) => {
                let message = error.to_string();
                let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
                let line = json_line + error.line().saturating_sub(1) as u64;
                Err(CaptureError { line, cause: CaptureFault::Json(reason.into()) })
            }
        }
    }

    /// Takes the line in hand for a tag, and leaves the first line of its JSON in `text`.
    fn pass_lone_tag(&mut self) -> Result<String, CaptureFault> {
        let (tag, is_whole_line) = (lines::tag(&self.text), self.text.ends_with(b"\n"));
        if !self.skip_to_event()? {
            let is_cut = self.has_read_event && (self.has_lone_tags || !is_whole_line);
            return Err(if is_cut { CaptureFault::Cut } else { CaptureFault::NotAnEvent });
        }
        self.has_lone_tags = true;
        if self.text.trim_ascii_start().starts_with(b"{") { Ok(tag) } else { Err(CaptureFault::NotAnEvent) }
    }

    /// Reads up to the line that closes the `{` in hand, or that is no JSON. Indents are often lost in a paste.
    fn append_rest_of_object(&mut self) -> Result<(), CaptureFault> {
        let mut open = 1;
        while open > 0 {
            let start = self.text.len();
            if !self.append_line()? {
                break;
            }
            open = lines::brackets_opened(&self.text[start..]).map_or(0, |opened| open + opened);
        }
        Ok(())
    }

    fn append_line(&mut self) -> Result<bool, CaptureFault> {
        self.line += 1;
        let room = (MAX_EVENT_BYTES + 1).saturating_sub(self.text.len());
        let read = self.input.by_ref().take(room as u64).read_until(b'\n', &mut self.text)?;
        if self.text.len() > MAX_EVENT_BYTES {
            return Err(CaptureFault::TooLong);
        }
        let start = self.text.len() - read;
        lines::clean(&mut self.text, start);
        Ok(read > 0)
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

/// A `{"tag", "data"}` object, which is a capture's if it has a version.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    v: Option<&'a RawValue>,
    tag: String,
    #[serde(borrow)]
    data: &'a RawValue,
    /// Only the data of an event has one. That can have a `tag` and `data` of its own, as after `event.send`.
    #[serde(borrow)]
    _stamp: Option<&'a RawValue>,
}

/// The outer error is that of the JSON.
type Parsed = serde_json::Result<Result<SavedEvent, CaptureFault>>;

impl<'a> Envelope<'a> {
    /// None for other JSON.
    fn parse(text: &'a [u8]) -> serde_json::Result<Option<Self>> {
        match serde_json::from_slice(text) {
            Err(error) if error.is_data() => Ok(None),
            parsed => parsed.map(Some),
        }
    }

    /// None also for the data of an event.
    fn parse_bare(text: &'a [u8]) -> Option<Self> {
        Self::parse(text).ok()?.filter(|envelope| envelope._stamp.is_none())
    }

    fn open(self, line: u64) -> Parsed {
        let form = match self.v.map(RawValue::get) {
            None => Form::Plain,
            Some(version) if version.parse() == Ok(VERSION) => Form::Exact,
            Some(version) => return Ok(Err(CaptureFault::Version(format!("{version:.20}")))),
        };
        saved(line, self.tag, self.data.get().as_bytes(), form)
    }
}

fn saved(line: u64, tag: String, json: &[u8], form: Form) -> Parsed {
    let data = json::to_msgpack(json, form)?;
    Ok(match Fields::scan(&data) {
        Ok(_) => Ok(SavedEvent { line, tag, form, data }),
        Err(fault) => Err(fault.into()),
    })
}
