//! Stretches of time, in milliseconds since 1970 by the clock that dates events and files.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A set keeps no more spans than this. Past it the two nearest are joined, which only widens a search.
const MAX_SPANS: usize = 64;

/// A stretch of time. Both ends are part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub from: u64,
    pub until: u64,
}

/// A set of times, as spans in their order, of which none touches another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<Span>);

impl Span {
    /// The least span that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), until: self.until.max(other.until) }
    }

    pub fn contains(self, time: u64) -> bool {
        (self.from..=self.until).contains(&time)
    }
}

impl Spans {
    pub fn add(&mut self, new: Span) {
        let first = self.0.partition_point(|span| span.until < new.from);
        let end = self.0.partition_point(|span| span.from <= new.until).max(first);
        let joined = self.0[first..end].iter().copied().fold(new, Span::hull);
        self.0.splice(first..end, [joined]);
        if self.0.len() > MAX_SPANS
            && let Some(at) = (1..self.0.len()).min_by_key(|&at| self.0[at].from - self.0[at - 1].until)
        {
            self.0[at - 1].until = self.0.remove(at).until;
        }
    }

    pub fn remove(&mut self, gone: Span) {
        let around = |span: &Span| {
            let before =
                (span.from < gone.from).then(|| Span { until: span.until.min(gone.from - 1), ..*span });
            let after =
                (span.until > gone.until).then(|| Span { from: span.from.max(gone.until + 1), ..*span });
            before.into_iter().chain(after)
        };
        self.0 = self.0.iter().flat_map(around).collect();
    }

    pub fn contains(&self, time: u64) -> bool {
        self.0.get(self.0.partition_point(|span| span.until < time)).is_some_and(|span| span.from <= time)
    }

    /// The least span that holds them all.
    pub fn hull(&self) -> Option<Span> {
        Some(Span { from: self.0.first()?.from, until: self.0.last()?.until })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Span> {
        self.0.iter().copied()
    }
}

impl Extend<Span> for Spans {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        spans.into_iter().for_each(|span| self.add(span));
    }
}

/// As `replay` takes its `--since` and `--until`, rounded outwards.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", time_text(self.from), time_text(self.until.saturating_add(999)))
    }
}

pub fn time_text(millis: u64) -> String {
    jiff::Timestamp::from_second((millis / 1000) as i64).unwrap_or_default().to_string()
}

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub fn system_time(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}
