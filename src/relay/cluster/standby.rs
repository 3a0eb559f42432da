//! The returns and events that another relay is to deliver, kept until it says that it has.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;

use super::beat::Receipt;
use crate::queue::Item;
use crate::relay::ids::UpperId;
use crate::salt::msgpack::MapBuilder;

/// Past this an item is kept without its data. A return can still be rebuilt from the lower job cache.
const MAX_DATA_BYTES: usize = 16 << 20;
/// Each costs about 400 bytes besides its data.
const MOST_ITEMS: usize = 50_000;

/// In the order of the bus.
#[derive(Default)]
pub struct Standby {
    items: BTreeMap<u64, KeptItem>,
    places: HashMap<(UpperId, Receipt), u64>,
    next_place: u64,
    data_bytes: usize,
}

/// An item for one upper master.
pub struct KeptItem {
    pub upper: UpperId,
    pub receipt: Receipt,
    pub item: Item,
    pub has_data: bool,
    /// The member of the cluster on which it was fired, unless that is the relay's own.
    pub member: Option<Box<str>>,
    pub received: Instant,
    /// It stays until then, whoever is to carry it.
    pub not_before: Instant,
}

impl Standby {
    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &KeptItem> {
        self.items.values()
    }

    /// Gives an item that had to make way for it.
    pub fn push(&mut self, mut kept: KeptItem) -> Option<KeptItem> {
        if self.data_bytes + kept.item.map().len() > MAX_DATA_BYTES {
            (kept.item, kept.has_data) = (kept.item.header().item(&MapBuilder::new().finish()), false);
        }
        self.next_place += 1;
        let twin = self.places.insert((kept.upper, kept.receipt), self.next_place);
        self.data_bytes += kept.item.map().len();
        self.items.insert(self.next_place, kept);
        match twin {
            Some(place) => self.remove(place),
            None if self.count() <= MOST_ITEMS => None,
            None => self
                .items
                .first_key_value()
                .map(|(_, old)| (old.upper, old.receipt))
                .and_then(|key| self.take(key)),
        }
    }

    pub fn take(&mut self, key: (UpperId, Receipt)) -> Option<KeptItem> {
        let place = self.places.remove(&key)?;
        self.remove(place)
    }

    /// Oldest first.
    pub fn take_all(&mut self, is_wanted: impl Fn(&KeptItem) -> bool) -> Vec<KeptItem> {
        let keys: Vec<_> =
            self.iter().filter(|kept| is_wanted(kept)).map(|kept| (kept.upper, kept.receipt)).collect();
        keys.into_iter().filter_map(|key| self.take(key)).collect()
    }

    fn remove(&mut self, place: u64) -> Option<KeptItem> {
        self.items.remove(&place).inspect(|kept| self.data_bytes -= kept.item.map().len())
    }
}
