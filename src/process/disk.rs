//! Reads files away from the relay's thread, with a deadline.
//!
//! A read from a dead disk or network mount cannot be cancelled, and keeps its thread. So each kind of file has a
//! few threads of its own, and one kind that hangs cannot starve the others.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// Pins and certificates.
pub static KEY_FILES: Readers =
    Readers::new("the folder of keys or certificates", 2, Duration::from_secs(20));
/// The key under which jobs are published.
pub static PUBLISH_KEY: Readers = Readers::new("the lower master's cachedir", 1, Duration::from_secs(5));
/// One job in the lower job cache, which an event is waiting for.
pub static JOB_LOOKUPS: Readers = Readers::new("the lower job cache", 4, Duration::from_secs(5));
/// A step of a search through the whole job cache, which may pass over many folders.
pub static JOB_SCANS: Readers = Readers::new("the lower job cache", 3, Duration::from_secs(120));
/// The lower master's keys and cached grains, for a job that it did not publish.
pub static MINION_DATA: Readers = Readers::new("the lower master's minion data", 1, Duration::from_secs(10));
/// The same files, for the inventory.
pub static INVENTORY: Readers = Readers::new("the lower master's minion data", 1, Duration::from_secs(120));

/// The threads of all the readers above.
pub const THREADS: usize = 12;

/// A share of the blocking threads, for reading one kind of file.
pub struct Readers {
    place: &'static str,
    threads: Semaphore,
    limit: Duration,
    finished: AtomicU64,
}

impl Readers {
    const fn new(place: &'static str, threads: usize, limit: Duration) -> Self {
        Self { place, threads: Semaphore::const_new(threads), limit, finished: AtomicU64::new(0) }
    }

    /// Waits for a thread for as long as other reads keep ending, and then for `read` until the deadline.
    pub async fn run<T: Send + 'static>(
        &'static self,
        read: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let mut turn = pin!(self.threads.acquire());
        let thread = loop {
            let finished = self.finished.load(Ordering::Relaxed);
            match timeout(self.limit, &mut turn).await {
                Ok(thread) => break thread.map_err(io::Error::other)?,
                Err(_) if self.finished.load(Ordering::Relaxed) == finished => return Err(self.timed_out()),
                Err(_) => {}
            }
        };
        let reading = spawn_blocking(move || {
            let result = read();
            self.finished.fetch_add(1, Ordering::Relaxed);
            drop(thread);
            result
        });
        timeout(self.limit, reading).await.map_err(|_| self.timed_out())??
    }

    fn timed_out(&self) -> io::Error {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("{} did not answer within {:?}", self.place, self.limit),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_read_that_hangs_fails_at_the_deadline_and_takes_no_second_thread() {
        static READERS: Readers = Readers::new("the disk", 1, Duration::from_millis(200));
        let (release, hang) = mpsc::channel::<()>();
        let hung = READERS.run(move || Ok(hang.recv())).await.unwrap_err();
        assert_eq!(hung.to_string(), "the disk did not answer within 200ms");
        let behind = READERS.run(|| -> io::Result<()> { Err(io::Error::other("it ran")) }).await.unwrap_err();
        assert_eq!(behind.kind(), io::ErrorKind::TimedOut);
        drop(release);
        assert!(READERS.threads.acquire().await.is_ok());
    }
}
