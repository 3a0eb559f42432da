//! Decides which returns to rebuild from the lower job cache. Only [`ReturnCache`] does IO.
//!
//! A stored return is owed unless it is listed as finished or the relay holds it. What was missed, dropped or
//! lost with the process leaves no trace of its own, only a stretch of time to search. So the memory and the
//! bookmark stay small however many returns are owed.
//!
//! For example, a relay is killed at 12:00:05 with 300 returns queued, and starts again at 12:01. Its bookmark lists
//! the returns that were delivered, and the time of the queued ones. A pass over the cache from then until 12:01
//! finds the 300 and those that came while it was down, and none of them is listed.

mod cache;
mod finished;
mod frame;
mod held;
mod other_daemon;
mod owed;
mod rebuild;
mod runner;
mod scan;
mod search;
mod span;
mod spool_mark;
mod survey;
#[cfg(test)]
mod tests;
mod times;

pub use cache::{CacheRead, Listing, LocalCache, Rebuild, ReturnCache};
pub use frame::BookmarkFrame;
pub use other_daemon::{OtherPublishers, Traces};
pub use owed::{BYTES_PER_RETURN, CatchUp};
pub use rebuild::{Rebuilder, ReturnTemplate};
pub use runner::{PassReply, PassRunner};
pub use scan::{Scan, StoredReturn};
pub use span::{Span, millis, time_text};
pub use survey::{AbsenceSurvey, SurveyReply};
pub use times::Clock;
