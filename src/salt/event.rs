//! An event as a master's bus carries it: a tag, a blank line and a msgpack map.

use super::msgpack::{Fields, Malformed};

/// The longest tag that is taken.
pub const MAX_TAG_BYTES: usize = 4096;

const SEPARATOR: &[u8] = b"\n\n";

/// An event, read in place from the bytes that the bus carried.
#[derive(Debug, Clone)]
pub struct Event<'a> {
    pub tag: &'a str,
    pub fields: Fields<'a>,
}

/// Why some bytes are no event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadEvent {
    #[error("no tag ends within the first {MAX_TAG_BYTES} bytes")]
    NoTag,
    #[error("the tag is not UTF-8")]
    TagNotText,
    #[error(transparent)]
    Data(#[from] Malformed),
}

impl<'a> Event<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, BadEvent> {
        let (tag, data) = Self::split(body)?;
        Ok(Self { tag, fields: Fields::scan(data)? })
    }

    /// The tag, and the data unchecked.
    pub fn split(body: &[u8]) -> Result<(&str, &[u8]), BadEvent> {
        let head = &body[..body.len().min(MAX_TAG_BYTES + 1)];
        let mut line_ends = memchr::memchr_iter(b'\n', head);
        let end = line_ends.find(|&at| body[at..].starts_with(SEPARATOR)).ok_or(BadEvent::NoTag)?;
        let tag = str::from_utf8(&body[..end]).map_err(|_| BadEvent::TagNotText)?;
        Ok((tag, &body[end + SEPARATOR.len()..]))
    }

    /// The body of the event with this tag and packed map.
    pub fn body(tag: &str, data: &[u8]) -> Vec<u8> {
        [tag.as_bytes(), SEPARATOR, data].concat()
    }
}

/// What a tag says an event is. The ids in it are as the sender wrote them, unchecked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag<'a> {
    /// `salt/job/<jid>/ret/<minion>`
    Return {
        jid: &'a str,
        minion: &'a str,
    },
    /// `salt/job/<jid>/new`
    New {
        jid: &'a str,
    },
    /// `salt/job/<jid>/publish`, which holds the published load.
    Publish {
        jid: &'a str,
    },
    /// `salt/job/<jid>/error`, which holds a refused load and its credentials.
    Error {
        jid: &'a str,
    },
    /// `salt/job/<jid>/sub/<minion>/error/<function>`, for one failed state.
    StateError {
        jid: &'a str,
        minion: &'a str,
    },
    Other,
}

impl<'a> Tag<'a> {
    pub fn of(tag: &'a str) -> Self {
        let Some((jid, rest)) = tag.strip_prefix("salt/job/").and_then(split_part) else {
            return Self::Other;
        };
        if let Some(minion) = rest.strip_prefix("ret/") {
            return Self::Return { jid, minion };
        }
        match (rest, rest.strip_prefix("sub/").and_then(split_part)) {
            ("new", _) => Self::New { jid },
            ("publish", _) => Self::Publish { jid },
            ("error", _) => Self::Error { jid },
            (_, Some((minion, rest))) if rest.starts_with("error/") => Self::StateError { jid, minion },
            _ => Self::Other,
        }
    }
}

/// Splits `syndic/<relay>/<tag>` into the relay's id and the tag.
pub fn split_prefix(tag: &str) -> Option<(&str, &str)> {
    split_part(tag.strip_prefix("syndic/")?)
}

fn split_part(tag: &str) -> Option<(&str, &str)> {
    let slash = tag.bytes().position(|byte| byte == b'/')?;
    Some((&tag[..slash], &tag[slash + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_split_at_its_first_blank_line() {
        let event = Event::parse(b"a\nb\n\n\x81\xa1k\xa2\n\n").unwrap();
        assert_eq!((event.tag, event.fields.text("k")), ("a\nb", Some("\n\n")));
    }

    #[test]
    fn a_tag_is_refused_one_byte_past_the_limit() {
        let parse = |length| Event::parse(&Event::body(&"t".repeat(length), b"\x80")).map(|_| ());
        assert_eq!((parse(MAX_TAG_BYTES), parse(MAX_TAG_BYTES + 1)), (Ok(()), Err(BadEvent::NoTag)));
    }

    #[test]
    fn job_tags_are_told_apart() {
        assert_eq!(Tag::of("salt/job/1/ret/a/b"), Tag::Return { jid: "1", minion: "a/b" });
        assert_eq!(Tag::of("salt/job//error"), Tag::Error { jid: "" });
        assert_eq!(Tag::of("salt/job/1/sub/m/error/cmd.run"), Tag::StateError { jid: "1", minion: "m" });
        for other in ["salt/job/1/prog/m/0", "salt/run/1/ret", "syndic/s/salt/job/1/ret/m", "salt/job/1"] {
            assert_eq!(Tag::of(other), Tag::Other);
        }
    }
}
