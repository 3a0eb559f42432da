//! The one thread on which a relay's tasks run.

use tokio::task::LocalSet;

use crate::process::disk;

/// Threads for reading files, for the four writers and for name look-ups.
const BLOCKING_THREADS: usize = disk::THREADS + 8;

/// Runs a future that spawns local tasks.
pub fn on_one_thread<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .build()?;
    let result = LocalSet::new().block_on(&runtime, work);
    // A name look-up cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}
