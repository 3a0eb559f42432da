//! Keeps other people's text from acting on a terminal or forging a log line.

use std::fmt::{self, Write};

/// Displays its content on one line, with control and text-direction characters written as escapes.
pub struct Escaped<T>(pub T);

impl<T: fmt::Display> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaper(f), "{}", self.0)
    }
}

/// Passes text on to a formatter with its unsafe characters written out.
struct Escaper<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for Escaper<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match is_unsafe(c) {
            true => write!(self.0, "{}", c.escape_default()),
            false => self.0.write_char(c),
        })
    }
}

pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_letters_are_kept() {
        let shown = Escaped("wéb\n\u{1b}[2J\u{9b}\u{202e}\"日本\"").to_string();
        assert_eq!(shown, r#"wéb\n\u{1b}[2J\u{9b}\u{202e}"日本""#);
    }
}
