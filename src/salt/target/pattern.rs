//! Globs and regular expressions, read as Python reads them.

use fancy_regex::Regex;

use super::verdict::Match;

/// A glob, which must match the whole text, or a regular expression, which must match at its start.
#[derive(Clone, Debug)]
pub enum TextPattern {
    Glob(glob::Pattern),
    Regex(Regex),
}

impl TextPattern {
    pub fn glob(text: &str) -> Option<Self> {
        glob::Pattern::new(&single_stars(text)).ok().map(Self::Glob)
    }

    pub fn regex(text: &str) -> Option<Self> {
        Regex::new(text).ok().map(Self::Regex)
    }

    pub fn matches(&self, text: &str) -> Match {
        match self {
            Self::Glob(glob) => glob.matches(text).into(),
            Self::Regex(regex) => match regex.find(text) {
                Ok(found) => found.is_some_and(|found| found.start() == 0).into(),
                // It gave up after too many steps.
                Err(_) => Match::Maybe,
            },
        }
    }
}

/// To Salt `**` is the same as `*`; to the `glob` crate it is not.
pub fn single_stars(pattern: &str) -> String {
    let mut characters: Vec<_> = pattern.chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}
