//! The part of a minion's grains that may go up.

use glob::Pattern;

use crate::lower::minion_files::MinionFiles;
use crate::salt::msgpack::{Kind, MapBuilder, Value};

/// The grain in which the engine lists a minion's site and the regions above it.
pub const SITE_GRAIN: &str = "relay_site";

/// Usual grains take 3 to 10 kB. A page must stay within a master's `max_event_size`.
pub(super) const MAX_GRAIN_BYTES: usize = 256 << 10;

/// What the lower master has cached of one minion.
#[derive(Default)]
pub(super) struct CachedGrains {
    /// A packed map.
    pub shared: Option<Vec<u8>>,
    /// Whether they are damaged, or past [`MAX_GRAIN_BYTES`].
    pub are_unusable: bool,
    /// Whether they look as if an engine on the lower master had written them. A minion can fake that.
    pub look_enrolled: bool,
}

impl CachedGrains {
    /// `shared` are the names that may go up.
    pub fn read(files: &MinionFiles, id: &str, shared: &[Pattern]) -> Self {
        let unusable = Self { are_unusable: true, ..Self::default() };
        let Ok(packed) = files.grains(id) else { return unusable };
        let grains = match packed.as_deref().map(Value::parse) {
            None => return Self::default(),
            Some(Ok(grains)) if grains.kind() == Kind::Map => grains,
            Some(_) => return unusable,
        };
        let mut map = MapBuilder::new();
        for (name, value) in grains.entries().filter_map(|(name, value)| Some((name.as_str()?, value))) {
            map.put_some(name, shared.iter().any(|glob| glob.matches(name)).then_some(value));
        }
        let map = map.finish();
        if map.len() > MAX_GRAIN_BYTES {
            return unusable;
        }
        let look_enrolled = grains.get(SITE_GRAIN).is_some_and(|sites| sites.kind() == Kind::Array);
        Self { shared: Some(map), are_unusable: false, look_enrolled }
    }
}
