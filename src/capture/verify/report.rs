//! What a comparison found, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value as Json;

use super::digest::Digest;
use crate::escape::Escaped;

/// Each return of the lower capture is intact, altered or lost. Each of the upper one is intact, altered, repeated
/// or only there.
#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    /// The version of the JSON form.
    v: u32,
    pub lower: u64,
    pub upper: u64,
    pub intact: u64,
    pub lost: u64,
    pub repeated: u64,
    pub altered: u64,
    /// Returns of other minions, or from outside the time of the lower capture. They are no fault.
    pub only_upper: u64,
    pub rebuilt: u64,
    pub restored: u64,
    pub repaired: u64,
    /// How many returns had each change to each field.
    pub fields: BTreeMap<String, BTreeMap<FieldChange, u64>>,
    pub delay_ms: Option<DelaySummary>,
    pub examples: BTreeMap<Discrepancy, Vec<FaultyReturn>>,
    #[serde(skip)]
    max_examples: usize,
}

/// How a return differs between the two captures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Discrepancy {
    Lost,
    Repeated,
    Altered,
}

/// One return that was lost, repeated or altered, with its lines in the captures.
#[derive(Debug, Serialize)]
pub struct FaultyReturn {
    pub jid: String,
    pub minion: String,
    pub lower_line: Option<u64>,
    pub upper_line: Option<u64>,
    pub fields: Vec<Difference>,
}

/// One altered field. Its values are given when they are null, a boolean or a small integer.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub field: String,
    pub change: FieldChange,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lower: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upper: Option<Json>,
}

/// What happened to one field of an altered return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldChange {
    Dropped,
    Changed,
    Added,
}

/// The upper `_stamp` less the lower one, so it includes the difference between the two clocks.
#[derive(Debug, PartialEq, Serialize)]
pub struct DelaySummary {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub max: f64,
}

impl Comparison {
    pub(super) fn new(lower: usize, upper: usize, max_examples: usize) -> Self {
        Self { v: 1, lower: lower as u64, upper: upper as u64, max_examples, ..Self::default() }
    }

    pub fn is_clean(&self) -> bool {
        self.lost + self.repeated + self.altered == 0
    }

    pub(super) fn add(&mut self, outcome: Discrepancy, finding: FaultyReturn) {
        match outcome {
            Discrepancy::Lost => self.lost += 1,
            Discrepancy::Repeated => self.repeated += 1,
            Discrepancy::Altered => self.altered += 1,
        }
        for Difference { field, change, .. } in &finding.fields {
            *self.fields.entry(field.clone()).or_default().entry(*change).or_default() += 1;
        }
        let examples = self.examples.entry(outcome).or_default();
        if examples.len() < self.max_examples {
            examples.push(finding);
        }
    }

    pub(super) fn finish(mut self, mut delays_us: Vec<i64>) -> Self {
        self.only_upper = self.upper - self.intact - self.altered - self.repeated;
        delays_us.sort_unstable();
        let rank =
            |percent: usize| delays_us[(delays_us.len() * percent).div_ceil(100).max(1) - 1] as f64 / 1e3;
        self.delay_ms = (!delays_us.is_empty()).then(|| DelaySummary {
            min: rank(0),
            median: rank(50),
            p99: rank(99),
            max: rank(100),
        });
        self
    }
}

impl Difference {
    pub(super) fn new(field: &str, lower: Option<Digest>, upper: Option<Digest>) -> Self {
        let change = match (lower, upper) {
            (_, None) => FieldChange::Dropped,
            (None, _) => FieldChange::Added,
            _ => FieldChange::Changed,
        };
        Self {
            field: field.into(),
            change,
            lower: lower.and_then(Digest::shown),
            upper: upper.and_then(Digest::shown),
        }
    }
}

/// The name that JSON has for an outcome or a change.
fn word(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "returns   {} below, {} above ({} only above)", self.lower, self.upper, self.only_upper)?;
        let counts = [
            ("intact", self.intact),
            ("lost", self.lost),
            ("repeated", self.repeated),
            ("altered", self.altered),
        ];
        let by_relay = [("rebuilt", self.rebuilt), ("restored", self.restored), ("repaired", self.repaired)];
        for (name, count) in counts.into_iter().chain(by_relay.into_iter().filter(|&(_, count)| count > 0)) {
            writeln!(f, "{name:<9} {count}")?;
        }
        if let Some(DelaySummary { min, median, p99, max }) = &self.delay_ms {
            writeln!(
                f,
                "delay     min {min:.1} ms, median {median:.1} ms, p99 {p99:.1} ms, max {max:.1} ms"
            )?;
        }
        if !self.fields.is_empty() {
            writeln!(f, "\naltered fields:")?;
        }
        for (field, changes) in &self.fields {
            for (change, count) in changes {
                writeln!(f, "  {} {} in {count}", Escaped(field), word(change))?;
            }
        }
        for (outcome, findings) in self.examples.iter().filter(|(_, findings)| !findings.is_empty()) {
            let more = if findings.len() == self.max_examples {
                format!(" (first {})", findings.len())
            } else {
                String::new()
            };
            writeln!(f, "\n{}{more}:", word(outcome))?;
            findings.iter().try_for_each(|finding| writeln!(f, "  {}", Escaped(finding)))?;
        }
        Ok(())
    }
}

impl fmt::Display for FaultyReturn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {}, minion {}", self.jid, self.minion)?;
        for (tier, line) in [("lower", self.lower_line), ("upper", self.upper_line)] {
            line.map_or(Ok(()), |line| write!(f, ", {tier} line {line}"))?;
        }
        for (nth, Difference { field, change, lower, upper }) in self.fields.iter().enumerate() {
            write!(f, "{} {field} {}", if nth == 0 { ':' } else { ',' }, word(change))?;
            match (lower, upper) {
                (Some(lower), Some(upper)) => write!(f, " ({lower} to {upper})")?,
                (Some(lower), None) => write!(f, " (was {lower})")?,
                (None, Some(upper)) => write!(f, " (now {upper})")?,
                (None, None) => {}
            }
        }
        Ok(())
    }
}
