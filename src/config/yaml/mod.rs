//! YAML as Salt's loader reads it, with the place of every value kept.

mod parse;
mod scalar;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use super::SettingSource;
pub use parse::parse;

/// A value, with the file and line that an error about it names.
#[derive(Clone, Debug)]
pub struct Node {
    pub value: Yaml,
    pub file: Rc<str>,
    /// For a value in a map, the line of its key.
    pub line: usize,
}

/// A YAML value, of the type that Salt's loader would give it.
#[derive(Clone, Debug, PartialEq)]
pub enum Yaml {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Map(Map),
}

/// Entries in the order written. A key of another type has become text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map(pub Vec<(String, Node)>);

impl Node {
    pub fn origin(&self) -> SettingSource {
        SettingSource::File { path: self.file.to_string(), line: self.line }
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Yaml {
    /// What Python's `str` makes of a scalar.
    pub fn to_text(&self) -> Option<String> {
        Some(match self {
            Self::Null => "None".into(),
            Self::Bool(true) => "True".into(),
            Self::Bool(false) => "False".into(),
            Self::Int(number) => number.to_string(),
            Self::Float(number) => {
                let text = format!("{number:?}").to_lowercase();
                match text
                    .split_once('e')
                    .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
                {
                    Some((digits, power)) => format!("{digits}e{power:+03}"),
                    None => text,
                }
            }
            Self::Text(text) => text.clone(),
            Self::List(_) | Self::Map(_) => return None,
        })
    }

    /// What Python's `bool` makes of it.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.0.is_empty(),
        }
    }

    /// A few words for an error message.
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "empty".into(),
            Self::List(_) => "a list".into(),
            Self::Map(_) => "a map".into(),
            Self::Text(text) => format!("{:?}", text.chars().take(120).collect::<String>()),
            scalar => scalar.to_text().unwrap_or_default(),
        }
    }
}

impl Map {
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// Lays `later` over this map, each of its values replacing ours whole.
    pub fn replace(&mut self, later: Map) {
        self.combine(later, |old, new| *old = new);
    }

    /// Lays `later` over this map, merging maps at any depth and adding to lists what they lack.
    pub fn merge(&mut self, later: Map) {
        self.combine(later, |old, new| match (&mut old.value, new.value) {
            (Yaml::Map(ours), Yaml::Map(theirs)) => ours.merge(theirs),
            (Yaml::List(ours), Yaml::List(mut theirs)) => {
                theirs.retain(|item| !ours.contains(item));
                ours.append(&mut theirs);
            }
            (_, value) => *old = Node { value, ..new },
        });
    }

    fn combine(&mut self, later: Map, on_both: impl Fn(&mut Node, Node)) {
        let earlier = self.0.len();
        for (key, node) in later.0 {
            match self.0[..earlier].iter_mut().find(|(name, _)| *name == key) {
                Some((_, old)) => on_both(old, node),
                None => self.0.push((key, node)),
            }
        }
    }
}
