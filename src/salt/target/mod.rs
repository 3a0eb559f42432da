//! Which minions a job's target means, as far as that can be told without a master.

mod compound;
mod data;
mod pattern;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeSet;

use data::{DataQuery, Network};
use pattern::TextPattern;
pub use pattern::single_stars;
pub use verdict::Match;

use super::msgpack::Value;

/// A `tgt` with its `tgt_type`, parsed once.
#[derive(Clone, Debug)]
pub enum Target {
    /// Minions by their exact ids: a list, or a glob without a wildcard.
    Ids(BTreeSet<String>),
    IdPattern(TextPattern),
    Grains(DataQuery),
    Pillar(DataQuery),
    Address(Network),
    Not(Box<Target>),
    All(Vec<Target>),
    Any(Vec<Target>),
    /// Of a kind, or in a form, that only Salt can evaluate.
    Opaque,
}

/// What a master has cached of a minion. `None` is "not known", and an empty map "known to have none".
#[derive(Clone, Copy, Default)]
pub struct MinionData<'a> {
    pub grains: Option<Value<'a>>,
    pub pillar: Option<Value<'a>>,
}

impl Target {
    /// Reads the target of a publication, or of a load that has its `delimiter` among the `kwargs`.
    pub fn of(load: Value) -> Self {
        let text = |value: Option<Value<'_>>| value?.as_str().map(str::to_owned);
        let delimiter = text(load.get("delimiter").or_else(|| load.get("kwargs")?.get("delimiter")));
        let kind = text(load.get("tgt_type")).unwrap_or_else(|| "glob".into());
        let Some(target) = load.get("tgt") else { return Self::Opaque };
        let words = || target.items().filter_map(Value::as_str);
        match (kind.as_str(), target.as_str()) {
            ("list", None) => Self::Ids(words().map(str::to_owned).collect()),
            ("compound", None) => compound::parse(words()),
            ("compound", Some(expression)) => compound::parse(expression.split_whitespace()),
            (kind, Some(expression)) => Self::simple(kind, expression, delimiter.as_deref().unwrap_or(":")),
            (_, None) => Self::Opaque,
        }
    }

    /// One word of a compound target.
    pub fn of_term(word: &str) -> Self {
        compound::matcher(word)
    }

    fn simple(kind: &str, expression: &str, delimiter: &str) -> Self {
        let query = |is_regex| DataQuery::new(expression, delimiter, is_regex);
        let parsed = match kind {
            "glob" if !expression.contains(['*', '?', '[']) => Some(Self::Ids([expression.into()].into())),
            "glob" => TextPattern::glob(expression).map(Self::IdPattern),
            "pcre" => TextPattern::regex(expression).map(Self::IdPattern),
            "list" => Some(Self::Ids(expression.split(',').map(str::to_owned).collect())),
            "grain" => query(false).map(Self::Grains),
            "grain_pcre" => query(true).map(Self::Grains),
            "pillar" => query(false).map(Self::Pillar),
            "pillar_pcre" => query(true).map(Self::Pillar),
            "ipcidr" => Network::parse(expression).map(Self::Address),
            _ => None,
        };
        parsed.unwrap_or(Self::Opaque)
    }

    pub fn matches(&self, id: &str, data: MinionData) -> Match {
        let by = |data: Option<Value>, test: &dyn Fn(Value) -> Match| data.map_or(Match::Maybe, test);
        match self {
            Self::Ids(ids) => ids.contains(id).into(),
            Self::IdPattern(pattern) => pattern.matches(id),
            Self::Grains(query) => by(data.grains, &|grains| query.matches(grains)),
            Self::Pillar(query) => by(data.pillar, &|pillar| query.matches(pillar)),
            Self::Address(network) => by(data.grains, &|grains| network.has_one_of(grains).into()),
            Self::Not(inner) => match inner.matches(id, data) {
                Match::No => Match::Yes,
                Match::Maybe => Match::Maybe,
                Match::Yes => Match::No,
            },
            Self::All(parts) => parts.iter().map(|part| part.matches(id, data)).min().unwrap_or(Match::Yes),
            Self::Any(parts) => parts.iter().map(|part| part.matches(id, data)).max().unwrap_or(Match::No),
            Self::Opaque => Match::Maybe,
        }
    }

    /// Whether it can depend on more than a minion's id, so that two masters may judge it differently.
    pub fn uses_data(&self) -> bool {
        match self {
            Self::Ids(_) | Self::IdPattern(_) => false,
            Self::Not(inner) => inner.uses_data(),
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::uses_data),
            Self::Grains(_) | Self::Pillar(_) | Self::Address(_) | Self::Opaque => true,
        }
    }

    /// Whether whoever wrote the target spelled this id out, and so means a minion of that name.
    pub fn names(&self, id: &str) -> bool {
        match self {
            Self::Ids(ids) => ids.contains(id),
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.names(id)),
            _ => false,
        }
    }
}
