//! One log line, and its layouts.

use std::fmt::{self, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::config::LogLevel;
use crate::escape::Escaped;
use crate::escape::is_unsafe;

/// A longer message is cut, so that one huge tag or id cannot fill a queue.
const MAX_MESSAGE_BYTES: usize = 8192;

/// A message with its level, time and place in the code. Each destination lays it out on its own thread.
pub struct LogLine {
    pub level: LogLevel,
    pub message: String,
    time: Timestamp,
    module: &'static str,
    line: u32,
}

/// How a line is written.
#[derive(Clone, Copy)]
pub enum Layout {
    /// Salt's default `log_fmt_console`.
    Console,
    /// Salt's default `log_fmt_logfile`, in local time.
    File,
    Json,
}

impl LogLine {
    pub fn new(level: LogLevel, module: &'static str, line: u32, mut message: String) -> Self {
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}[cut]", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
        Self { level, message, time: Timestamp::now(), module, line }
    }

    pub fn of(event: &Event<'_>) -> Self {
        let metadata = event.metadata();
        let level = match *metadata.level() {
            Level::ERROR => LogLevel::Error,
            Level::WARN => LogLevel::Warning,
            Level::INFO => LogLevel::Info,
            Level::DEBUG => LogLevel::Debug,
            Level::TRACE => LogLevel::Trace,
        };
        let mut message = Message::default();
        event.record(&mut message);
        Self::new(level, metadata.target(), metadata.line().unwrap_or(0), message.0)
    }

    /// The line, with its newline and with no other control character.
    pub fn render(&self, layout: Layout) -> String {
        let (message, level) = (Escaped(&self.message), self.level.as_str().to_uppercase());
        let (name, pid) = (self.module.replace("::", "."), std::process::id());
        match layout {
            Layout::Console => format!("[{level:<8}] {message}\n"),
            Layout::File => {
                let time = self.time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S,%3f");
                format!("{time} [{name:<17}:{:<4}][{level:<8}][{pid}] {message}\n", self.line)
            }
            Layout::Json => {
                let (time, level) = (format!("{:.3}", self.time), self.level.as_str());
                let line = json!({"time": time, "level": level, "logger": name, "pid": pid, "message": self.message});
                let escape = |c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
                line.to_string().chars().map(escape).chain(["\n".into()]).collect()
            }
        }
    }
}

/// An event's message, then its other fields as `name=value`.
#[derive(Default)]
struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORGED: &str = "web\n[ERROR   ] \u{1b}[2J\u{9b}\u{202e}";

    fn record(message: &str) -> LogLine {
        LogLine::new(LogLevel::Warning, "relay::bus", 7, message.into())
    }

    #[test]
    fn text_lines_have_salts_layout_and_escape_the_message() {
        let shown = "web\\n[ERROR   ] \\u{1b}[2J\\u{9b}\\u{202e}\n";
        assert_eq!(record(FORGED).render(Layout::Console), format!("[WARNING ] {shown}"));
        let line = record(FORGED).render(Layout::File);
        let (time, rest) = line.split_at(23);
        assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00 00:00:00,000");
        assert_eq!(rest, format!(" [relay.bus        :7   ][WARNING ][{}] {shown}", std::process::id()));
    }

    #[test]
    fn a_json_line_is_safe_on_a_terminal_and_loses_nothing() {
        let line = record(FORGED).render(Layout::Json);
        assert!(!line.trim_end().contains(is_unsafe), "{line:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["message"], FORGED);
    }

    #[test]
    fn a_huge_message_is_cut_between_characters() {
        assert_eq!(record(&"日".repeat(10_000)).message, "日".repeat(2730) + "[cut]");
    }
}
