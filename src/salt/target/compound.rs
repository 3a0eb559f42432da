//! Compound targets, such as `web* and not ( G@os:Debian or L@web1,web2 )`.

use std::iter::Peekable;

use super::Target;

/// Brackets and `not`s nest no deeper than this.
const MAX_DEPTH: usize = 64;

const ENGINES: [(char, &str); 7] = [
    ('G', "grain"),
    ('P', "grain_pcre"),
    ('I', "pillar"),
    ('J', "pillar_pcre"),
    ('L', "list"),
    ('S', "ipcidr"),
    ('E', "pcre"),
];

/// `not` binds most tightly, then `and`, then `or`. A `not` straight after a term stands for `and not`.
pub fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Target {
    let mut words = words.peekable();
    match (any_of(&mut words, 0), words.next()) {
        (Some(target), None) => target,
        _ => Target::Opaque,
    }
}

fn any_of<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Option<Target> {
    let mut parts = vec![all_of(words, depth)?];
    while words.next_if_eq(&"or").is_some() {
        parts.push(all_of(words, depth)?);
    }
    Some(Target::Any(parts))
}

fn all_of<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Option<Target> {
    let mut parts = vec![term(words, depth)?];
    while words.next_if_eq(&"and").is_some() || words.peek() == Some(&"not") {
        parts.push(term(words, depth)?);
    }
    Some(Target::All(parts))
}

fn term<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>, depth: usize) -> Option<Target> {
    match words.next()? {
        _ if depth > MAX_DEPTH => None,
        "and" | "or" | ")" => None,
        "not" => Some(Target::Not(term(words, depth + 1)?.into())),
        "(" => {
            let inner = any_of(words, depth + 1)?;
            words.next_if_eq(&")").and(Some(inner))
        }
        word => Some(matcher(word)),
    }
}

/// A glob, or a capital letter for the kind, perhaps a delimiter, `@` and the expression.
pub fn matcher(word: &str) -> Target {
    let Some((prefix, expression)) = word.split_once('@') else { return Target::simple("glob", word, ":") };
    let mut letters = prefix.chars();
    let (letter, delimiter) = (letters.next().unwrap_or('@'), letters.as_str());
    let kind = ENGINES.iter().find(|(engine, _)| *engine == letter).map(|(_, kind)| *kind);
    match (kind, delimiter.chars().count()) {
        (Some(kind), 0) => Target::simple(kind, expression, ":"),
        (Some(kind), 1) if "GPIJ".contains(letter) => Target::simple(kind, expression, delimiter),
        (None, 0) if letter.is_ascii_uppercase() => Target::Opaque,
        _ => Target::simple("glob", word, ":"),
    }
}
