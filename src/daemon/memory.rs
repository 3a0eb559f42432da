//! Makes glibc's allocator keep request buffers during a burst, and give memory back after one.
#![expect(unsafe_code, reason = "the allocator is tuned through C calls, none of which takes a pointer")]

use std::time::Duration;

use super::driver::Driver;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);

/// With more than this queued, a burst is still going on, unless the queues stand still.
const QUIET_BYTES: usize = 1 << 20;

pub fn tune() {
    // SAFETY: `mallopt` takes two integers, and may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        // Fresh pages for each batch would cost more than encrypting it.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        // Nor is memory given back between the waves of a burst. That is left to `trim_when_quiet`.
        libc::mallopt(libc::M_TRIM_THRESHOLD, -1);
        // Memory that a disk thread frees is then of use to the relay's thread, and the other way round.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub async fn trim_when_quiet(driver: &Driver) -> ! {
    let mut queued = 0;
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        let before = std::mem::replace(&mut queued, driver.relay().queued_bytes());
        if queued < QUIET_BYTES || queued == before {
            // SAFETY: `malloc_trim` takes an integer, and frees nothing that is in use.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
