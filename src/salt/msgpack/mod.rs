//! msgpack read in place and written by splicing.
//!
//! A payload is never decoded into a tree. A [`Value`] is a checked slice of the input, so copying it keeps key
//! order, integer keys, invalid UTF-8 and ext types.

mod fields;
mod pack;
mod skip;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod value;

pub use fields::{Field, Fields, OwnedFields};
pub use pack::{Bin, MapBuilder, Nil, Pack, Raw, Text, array_header, map_header};
pub use skip::{MAX_DEPTH, Malformed, value_len};
pub use value::{Kind, Value};
