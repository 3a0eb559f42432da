//! What one line of a capture is: the start of an event, a part of one, or something that came along.

use memchr::memmem;

/// The lines of salt-api's stream that hold no event, comments, and what a paste brings along.
const NO_EVENT: [&[u8]; 8] = [b"tag:", b"retry:", b"event:", b"id:", b":", b"#", b"```", b"[sudo] "];

const LOG_LEVELS: [&[u8]; 5] = [b"[DEBUG ", b"[INFO ", b"[WARNING ", b"[ERROR ", b"[CRITICAL]"];

/// The programs that print events.
const PROGRAMS: [&[u8]; 3] = [b"salt-run", b"syndic-relay", b"curl"];

/// Whether a trimmed line is one of those that come with events but hold none.
pub fn is_filler(line: &[u8]) -> bool {
    let begins_with = |openings: &[&[u8]]| openings.iter().any(|opening| line.starts_with(opening));
    // `salt-run state.event count=N` ends by printing the runner's result.
    matches!(line, b"" | b"None" | b"^C" | b"Exiting gracefully on Ctrl-c")
        || (begins_with(&NO_EVENT) || begins_with(&LOG_LEVELS) || is_prompt(line))
            && memmem::find(line, b"\t{").is_none()
}

/// Prompts have every shape, so a line counts as one by the sign that ends most, or by its command. A line that
/// could open an event never does: to pass over a return would hide its violations.
fn is_prompt(line: &[u8]) -> bool {
    let opens_event = line.starts_with(b"{")
        || line.starts_with(b"data:")
        || line.ends_with(b" {")
        || memmem::find(line, b" {\"").is_some();
    let is_sign = |word: &[u8]| word.last().is_some_and(|last| b"$#%>".contains(last));
    let is_program =
        |word: &[u8]| word.len() < line.len() && PROGRAMS.iter().any(|program| word.ends_with(program));
    !opens_event && line.split(u8::is_ascii_whitespace).any(|word| is_sign(word) || is_program(word))
}

/// The tag, if it stands before the JSON, and where the JSON begins. A terminal may have made spaces of the tab.
pub fn split(line: &[u8]) -> Option<(Option<String>, usize)> {
    let tag_before = |at: usize| (Some(tag(&line[..at])), at + 1);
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

pub fn tag(text: &[u8]) -> String {
    String::from_utf8_lossy(text.trim_ascii()).into_owned()
}

/// How many more brackets a line of JSON opens than it closes. None if it is no such line.
pub fn brackets_opened(line: &[u8]) -> Option<isize> {
    const WORDS: [&[u8]; 5] = [b"true", b"false", b"null", b"NaN", b"Infinity"];
    let line = line.trim_ascii();
    let begins_well = |first: &u8| first.is_ascii_digit() || b"\"{}[]-,".contains(first);
    if !(line.first().is_none_or(begins_well) || WORDS.iter().any(|word| line.starts_with(word))) {
        return None;
    }
    let step = |(at, is_bare): (usize, bool)| match line[at] {
        b'{' | b'[' if is_bare => 1,
        b'}' | b']' if is_bare => -1,
        _ => 0,
    };
    Some(outside_strings(line).enumerate().map(step).sum())
}

/// Undoes what showing it has done to the line from `start` on. Its tag and its strings stay as they are.
pub fn clean(text: &mut Vec<u8>, start: usize) {
    // Salt's own example has `jq` write colours, and then each of its lines begins with one.
    if text[start..].trim_ascii_start().starts_with(b"\x1b[") {
        let plain = anstream::adapter::strip_bytes(&text[start..]).into_vec();
        text.splice(start.., plain);
    }
    // A web page keeps indents with no-break spaces.
    const NO_BREAK: &[u8] = "\u{a0}".as_bytes();
    let line = &mut text[start..];
    if memmem::find(line, NO_BREAK).is_some() {
        let json = memmem::find(line, b"\t{").unwrap_or(0);
        let line = &mut line[json..];
        let is_bare: Vec<bool> = outside_strings(line).collect();
        for at in (0..line.len()).filter(|&at| is_bare[at]) {
            if line[at..].starts_with(NO_BREAK) {
                line[at..at + NO_BREAK.len()].fill(b' ');
            }
        }
    }
}

/// For each byte of a line of JSON, whether it comes while no string is open.
fn outside_strings(line: &[u8]) -> impl Iterator<Item = bool> {
    let (mut in_string, mut is_escaped) = (false, false);
    line.iter().map(move |&byte| {
        let is_bare = !in_string;
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = in_string && byte == b'\\' && !is_escaped;
        is_bare
    })
}
