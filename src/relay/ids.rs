//! The ids by which the relay's parts name upper masters and returns to each other.

use std::ops::{Index, IndexMut};
use std::time::SystemTime;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::UpperMaster;

/// The most upper masters that one relay serves.
pub const MAX_UPPERS: usize = u64::BITS as usize;

/// One upper master, by the order in which this run has met them. That can change between runs, so what is stored
/// has the master's name instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UpperId(u8);

/// Any number of upper masters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UpperSet(u64);

/// One value for each upper master, in the order of their ids. One that has left keeps its value.
#[derive(Debug, Clone)]
pub struct PerUpper<T>(Vec<T>);

/// One minion's return to one job, in few enough bytes to keep for every return of the last hour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReturnId {
    /// The hash of the jid and the minion's id.
    pub key: u64,
    /// When the lower master fired it, in milliseconds since 1970.
    pub fired: u64,
}

/// A run of the relay cannot tell more masters apart, those that have left included.
#[derive(Debug, thiserror::Error)]
#[error("syndic_master has named {0} masters since the start, and the limit is {MAX_UPPERS}")]
pub struct TooManyUppers(pub usize);

/// The id of each master on the `list`. Those that are new join the `known`, whose places are the ids.
pub fn place(list: &[UpperMaster], known: &mut Vec<UpperMaster>) -> Result<Vec<UpperId>, TooManyUppers> {
    let id_of = |master: &UpperMaster| {
        let index = known.iter().position(|other| other.name == master.name).unwrap_or_else(|| {
            known.push(master.clone());
            known.len() - 1
        });
        // One that comes back may have another port.
        known[index].port = master.port;
        index
    };
    let places: Vec<_> = list.iter().map(id_of).collect();
    if known.len() > MAX_UPPERS {
        return Err(TooManyUppers(known.len()));
    }
    Ok(places.into_iter().map(UpperId::new).collect())
}

impl UpperId {
    pub const fn new(index: usize) -> Self {
        assert!(index < MAX_UPPERS);
        Self(index as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl UpperSet {
    pub const NONE: Self = Self(0);

    pub fn only(upper: UpperId) -> Self {
        Self(1 << upper.0)
    }

    pub fn has(self, upper: UpperId) -> bool {
        self.0 & Self::only(upper).0 != 0
    }

    pub fn add(&mut self, upper: UpperId) {
        self.0 |= Self::only(upper).0;
    }

    pub fn remove(&mut self, upper: UpperId) {
        *self = self.without(Self::only(upper));
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn or(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub fn and(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = UpperId> {
        (0..(u64::BITS - self.0.leading_zeros()) as u8).map(UpperId).filter(move |&upper| self.has(upper))
    }
}

impl<T> PerUpper<T> {
    pub fn all(&self) -> UpperSet {
        UpperSet(u64::MAX >> (MAX_UPPERS - self.0.len()))
    }

    /// Makes a value for each upper master that has none, up to this many in all.
    pub fn grow_to(&mut self, uppers: usize, make: impl FnMut(UpperId) -> T) {
        self.0.extend((self.0.len()..uppers).map(UpperId::new).map(make));
    }

    pub fn iter(&self) -> impl Iterator<Item = (UpperId, &T)> {
        (0..).map(UpperId).zip(&self.0)
    }

    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }

    /// The upper masters whose values are wanted.
    pub fn those(&self, is_wanted: impl Fn(&T) -> bool) -> UpperSet {
        let wanted = self.iter().filter(|(_, value)| is_wanted(value));
        UpperSet(wanted.map(|(upper, _)| UpperSet::only(upper).0).sum())
    }

    /// The first upper master whose value `is_wanted`.
    pub fn find(&self, is_wanted: impl FnMut(&T) -> bool) -> Option<UpperId> {
        self.0.iter().position(is_wanted).map(UpperId::new)
    }
}

impl<T> FromIterator<T> for PerUpper<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> Index<UpperId> for PerUpper<T> {
    type Output = T;

    fn index(&self, upper: UpperId) -> &T {
        &self.0[upper.index()]
    }
}

impl<T> IndexMut<UpperId> for PerUpper<T> {
    fn index_mut(&mut self, upper: UpperId) -> &mut T {
        &mut self.0[upper.index()]
    }
}

impl ReturnId {
    /// Keys are stored, so this function may never change. Their low bit is 0, as in a version 1 spool.
    pub fn new(jid: &[u8], minion: &[u8], fired: SystemTime) -> Self {
        let fired = fired.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        Self { key: xxh3_64_with_seed(minion, xxh3_64(jid)) & !1, fired }
    }
}
