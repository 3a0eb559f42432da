//! What the relay knows of jobs. The way up and the way down both read and write it.

mod expected;
mod history;
mod job;
pub mod load;
mod publication;
mod table;

pub use history::{HistoryChange, REMEMBERED_JOBS, run_key};
pub use job::{Job, JobFate, JobOrigin, PublishState, RecordSearch};
pub use publication::{DEFAULT_TIMEOUT, Publication, timeout_of};
pub use table::JobTable;
