//! Returns held back by `on_violation: quarantine`, in `<spool_dir>/quarantine`.
//!
//! Each is a file `<id>.v1`, mode 0600, made by a rename and never changed, so the commands need no lock against a
//! running relay. It holds a little-endian CRC-32 of the rest, then the msgpack map
//! `{time: Unix seconds, violations: [text], event: the tag and data as the bus carried them}`.

mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use store::{MAX_RETURNS, Quarantine, QuarantineId, QuarantinedReturn};
pub use writer::QuarantineWriter;
