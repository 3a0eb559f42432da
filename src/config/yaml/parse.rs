//! Builds a tree from the parser's events.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{Map, Node, Yaml, scalar};
use crate::config::{Problem, SettingSource};

const MAX_DEPTH: usize = 100;
/// Aliases of aliases multiply, so the values they copy are counted.
const MAX_COPIED: usize = 1_000_000;

/// Reads the text of one config file, which must hold a map or nothing.
pub fn parse(text: &str, file: &str) -> Result<Map, Problem> {
    let options = granit_parser::options! { emit_comments: false, block_scalar_eof_without_line_feed: true };
    let parser = Parser::new_from_str_with_options(text.trim_start_matches('\u{feff}'), options);
    let mut builder = Builder { parser, file: file.into(), line: 1, anchors: HashMap::new(), copied: 0 };
    let Some(root) = builder.node(0)? else { return Ok(Map::default()) };
    if let Some(second) = builder.node(0)? {
        return Err(builder.problem(
            second.line,
            "the file has a second document",
            "remove the `---` above it",
        ));
    }
    match root.value {
        Yaml::Map(map) => Ok(map),
        other if !other.is_truthy() => Ok(Map::default()),
        other => {
            let what = format!("the file holds {} in place of settings", other.describe());
            Err(builder.problem(root.line, what, "write each as `name: value`, with a space after the colon"))
        }
    }
}

/// Reads the events of one file's parser, and keeps its anchors.
struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Rc<str>,
    /// The line of the last event.
    line: usize,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl Builder<'_> {
    /// The next value, or `None` at the end of the enclosing collection or of the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        while let Some(next) = self.parser.next() {
            let (event, span) = next.map_err(|error| {
                let cure = "check the indentation (spaces only) and the quotes, here and just above";
                self.problem(error.marker().line(), format!("bad YAML: {}", error.info()), cure)
            })?;
            self.line = span.start.line();
            let line = self.line;
            self.check_depth(depth)?;
            let (value, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    (self.scalar(&value, style, tag.as_deref())?, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (Yaml::List(self.items(depth)?), anchor_id),
                Event::MappingStart { anchor_id, .. } => (Yaml::Map(self.map(depth)?), anchor_id),
                Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth)?, 0),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = Node { value, file: self.file.clone(), line };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Yaml, Problem> {
        let Some(tag) = tag else {
            return Ok(if matches!(style, ScalarStyle::Plain { .. }) {
                scalar::resolve(text)
            } else {
                Yaml::Text(text.into())
            });
        };
        match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
            Some("str" | "python/unicode" | "timestamp" | "binary") => Ok(Yaml::Text(text.into())),
            Some("int" | "float" | "bool" | "null") => Ok(scalar::resolve(text)),
            _ => Err(self.problem(
                self.line,
                format!("unknown tag {}", tag.original()),
                "put the value in quotes",
            )),
        }
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn map(&mut self, depth: usize) -> Result<Map, Problem> {
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        let mut seen = HashMap::new();
        let mut items = self.items(depth)?.into_iter();
        while let (Some(key), Some(node)) = (items.next(), items.next()) {
            let Some(name) = key.value.to_text() else {
                let cure = "quote it; config files are not templates, so `{{ }}` has no meaning here";
                return Err(self.problem(
                    key.line,
                    format!("{} is used as a key", key.value.describe()),
                    cure,
                ));
            };
            if name == "<<" {
                self.merge_key(node, &mut merged)?;
            } else if let Some(first) = seen.insert((discriminant(&key.value), name.clone()), key.line) {
                return Err(self.problem(
                    key.line,
                    format!("`{name}` is already set on line {first}"),
                    "keep one",
                ));
            } else {
                own.push((name, Node { line: key.line, ..node }));
            }
        }
        merged.retain(|(name, _)| own.iter().all(|(own_name, _)| own_name != name));
        let mut names = HashSet::new();
        if let Some((name, node)) = merged.iter().find(|(name, _)| !names.insert(name)) {
            return Err(self.problem(node.line, format!("`{name}` is merged in twice"), "keep one"));
        }
        merged.append(&mut own);
        Ok(Map(merged))
    }

    /// Gathers the entries that `<<` brings in.
    fn merge_key(&self, node: Node, merged: &mut Vec<(String, Node)>) -> Result<(), Problem> {
        match node.value {
            Yaml::Map(map) => merged.extend(map.0),
            Yaml::List(maps) => maps.into_iter().try_for_each(|map| self.merge_key(map, merged))?,
            _ => {
                return Err(self.problem(
                    node.line,
                    "`<<` has nothing to merge",
                    "give it a map or a list of maps",
                ));
            }
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Yaml, Problem> {
        let Some(target) = self.anchors.get(&anchor) else {
            return Err(self.problem(
                self.line,
                "an alias stands inside its own anchor",
                "write the value out",
            ));
        };
        let (count, height) = measure(&target.value);
        self.copied += count;
        self.check_depth(depth + height)?;
        if self.copied > MAX_COPIED {
            return Err(self.problem(
                self.line,
                format!("aliases copy over {MAX_COPIED} values"),
                "use fewer",
            ));
        }
        Ok(target.value.clone())
    }

    fn check_depth(&self, depth: usize) -> Result<(), Problem> {
        if depth > MAX_DEPTH {
            return Err(self.problem(
                self.line,
                format!("values nest over {MAX_DEPTH} deep"),
                "flatten them",
            ));
        }
        Ok(())
    }

    fn problem(&self, line: usize, what: impl Into<String>, cure: &str) -> Problem {
        Problem::new(SettingSource::File { path: self.file.to_string(), line }, what, cure)
    }
}

/// How many values a tree holds, and how many levels lie below its root.
fn measure(value: &Yaml) -> (usize, usize) {
    let add = |(count, height): (usize, usize), child: &Node| {
        let below = measure(&child.value);
        (count + below.0, height.max(below.1 + 1))
    };
    match value {
        Yaml::List(items) => items.iter().fold((1, 0), add),
        Yaml::Map(map) => map.0.iter().map(|(_, node)| node).fold((1, 0), add),
        _ => (1, 0),
    }
}
