//! Job and minion ids. Minions can forge both, so each is checked before it becomes part of a path or a tag.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use super::msgpack::Pack;

/// The longest file name, and so the longest id that a master can keep a key or a return for.
const MAX_BYTES: usize = 255;

macro_rules! checked_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: &str) -> Option<Self> {
                Self::is_valid(text).then(|| Self(text.into()))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl Pack for $name {
            fn pack(&self, out: &mut Vec<u8>) {
                self.0.pack(out);
            }
        }
    };
}

checked_id! {
    /// A job id. Salt makes 20 digits with an optional `_suffix`, but a client may choose its own.
    Jid
}

checked_id! {
    /// A minion's id, which is safe as one component of a path. It may hold any other text, markup included.
    MinionId
}

impl Jid {
    pub fn is_valid(text: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b':');
        is_file_name(text) && (text.bytes().all(|byte| byte.is_ascii_digit()) || text.bytes().all(is_plain))
    }
}

impl MinionId {
    pub fn is_valid(text: &str) -> bool {
        is_file_name(text) && !text.bytes().any(|byte| matches!(byte, b'/' | b'\\' | 0))
    }
}

fn is_file_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && text.len() <= MAX_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_could_leave_a_folder_are_refused() {
        for text in ["", ".", "..", "../x", "a/b", "a\\b", "a\0", &"x".repeat(256)] {
            assert_eq!((Jid::new(text), MinionId::new(text)), (None, None), "{text:?}");
        }
    }

    #[test]
    fn ids_that_salt_takes_are_taken() {
        assert!(
            ["20260101010203000004", "20260101010203000004_77", "deploy-7"].into_iter().all(Jid::is_valid)
        );
        assert!(["web1.example.com", "__hidden", "<b>ü x"].into_iter().all(MinionId::is_valid));
    }
}
