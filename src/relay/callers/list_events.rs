//! The events on the lower bus that name the minions of a job.

use super::wait::is_lease;
use crate::salt::event::{Event, Tag, split_prefix};
use crate::salt::msgpack::{Kind, Value};

/// The name of the event in which a relay gives all the minions of a job.
pub const WHOLE_LIST_EVENT: &str = "expected";

/// Who made a list of minions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    /// The lower master's own `new` event. Its data can serve as the job's record.
    Announcement,
    /// Another sign that the lower master is publishing the job, and so is about to store it.
    Publishing,
    /// From a relay or syndic below.
    Relayed,
}

/// The jid for which the `minions` of an event are a list, if they are one.
pub fn list_in<'a>(event: &Event<'a>) -> Option<(&'a str, ListKind)> {
    event.fields.get("minions").filter(|minions| minions.kind() == Kind::Array)?;
    let has = |key| event.fields.get(key).is_some();
    match Tag::of(event.tag) {
        // A `new` event that a minion fired has the `cmd` of its request, and is no record.
        Tag::New { jid } if has("cmd") => Some((jid, ListKind::Publishing)),
        Tag::New { jid } => Some((jid, ListKind::Announcement)),
        // Before 3008 a master fires this one just ahead of `new`, with no `jid` in it.
        _ if is_tagged_with_jid(event, event.tag) && !has("jid") => Some((event.tag, ListKind::Publishing)),
        _ if is_tagged_with_jid(event, event.tag) => Some((event.tag, ListKind::Relayed)),
        _ if event.tag.starts_with("syndic/") && event.tag.ends_with(WHOLE_LIST_EVENT) => {
            Some((event.fields.text("jid")?, ListKind::Relayed))
        }
        _ => None,
    }
}

/// Whether an event says nothing but which minions to expect. The relay sends its own list in its place.
/// `inner` is the tag without the prefixes of the tiers below.
pub fn is_only_a_list(event: &Event, inner: &str) -> bool {
    let Some(minions) = event.fields.get("minions") else { return false };
    let is_whole_list = inner == WHOLE_LIST_EVENT && inner != event.tag;
    // A relay below that steers a caller does so under a jid that may be of any form.
    let is_signal = |(id, _): (&str, _)| {
        let is_its_own = |name: &str| name.strip_prefix("./").unwrap_or(name) == id || is_lease(name);
        minions.len() == 1 && minions.items().filter_map(Value::as_str).any(is_its_own)
    };
    is_whole_list
        || is_tagged_with_jid(event, inner)
        || (!inner.contains('/') && split_prefix(event.tag).is_some_and(is_signal))
}

fn is_tagged_with_jid(event: &Event, tag: &str) -> bool {
    let digits = tag.bytes().take_while(u8::is_ascii_digit).count();
    let is_salts = digits == 20 && matches!(tag.as_bytes().get(20), None | Some(b'_'));
    is_salts || event.fields.text("jid") == Some(tag)
}
