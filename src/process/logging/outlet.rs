//! The queue and the thread in front of one destination.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Layout, LogLine, Sink};
use crate::config::LogLevel;

const MAX_QUEUED_BYTES: usize = 1 << 20;

/// Takes lines for one destination without ever waiting for it. Lines that find no room are counted, and the
/// count is logged there once it takes lines again.
pub struct Outlet(Arc<OutletState>);

/// What the logging side and the writing thread share.
#[derive(Default)]
struct OutletState {
    queue: Mutex<PendingLines>,
    changed: Condvar,
}

/// The lines that wait for a destination.
#[derive(Default)]
struct PendingLines {
    /// The first stays here while it is being written.
    records: VecDeque<Arc<LogLine>>,
    bytes: usize,
    /// Lines lost since the destination was last told.
    lost: u64,
}

impl Outlet {
    pub fn start(sink: impl Sink, layout: Layout) -> Self {
        let shared = Arc::new(OutletState::default());
        let writer = shared.clone();
        // Without its thread the queue fills and drops, like that of any stalled destination.
        let _ =
            std::thread::Builder::new().name("log".into()).spawn(move || writer.write_for_ever(sink, layout));
        Self(shared)
    }

    pub fn push(&self, record: Arc<LogLine>) {
        let mut queue = self.0.lock();
        if queue.bytes + cost(&record) > MAX_QUEUED_BYTES {
            queue.lost += 1;
            return;
        }
        queue.bytes += cost(&record);
        queue.records.push_back(record);
        self.0.changed.notify_all();
    }

    pub fn flush(&self, limit: Duration) {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), limit, |queue| !queue.records.is_empty()));
    }
}

impl OutletState {
    fn lock(&self) -> MutexGuard<'_, PendingLines> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_for_ever(&self, mut sink: impl Sink, layout: Layout) {
        sink.prepare();
        let mut failing = false;
        loop {
            let waited = self.changed.wait_while(self.lock(), |queue| queue.records.is_empty());
            let record = waited.unwrap_or_else(PoisonError::into_inner).records[0].clone();
            let written = sink.write(record.level, &record.render(layout));
            if let (Err(error), false) = (&written, failing) {
                super::log(LogLine::new(
                    LogLevel::Error,
                    module_path!(),
                    line!(),
                    format!("Cannot log to {error}"),
                ));
            }
            failing = written.is_err();

            let mut queue = self.lock();
            queue.records.pop_front();
            queue.bytes -= cost(&record);
            queue.lost += u64::from(failing);
            if queue.records.is_empty() && queue.lost > 0 && !failing {
                let message = format!("{} log lines were lost here", std::mem::take(&mut queue.lost));
                let notice = Arc::new(LogLine::new(LogLevel::Warning, module_path!(), line!(), message));
                queue.bytes += cost(&notice);
                queue.records.push_back(notice);
            }
            self.changed.notify_all();
        }
    }
}

fn cost(record: &LogLine) -> usize {
    size_of::<LogLine>() + record.message.capacity()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{SyncSender, sync_channel};

    use super::*;

    impl Sink for SyncSender<String> {
        fn write(&mut self, _: LogLevel, line: &str) -> std::io::Result<()> {
            self.send(line.into()).map_err(std::io::Error::other)
        }
    }

    #[test]
    fn a_stalled_destination_never_blocks_and_hears_what_it_lost() {
        let (sender, lines) = sync_channel(0);
        let outlet = Outlet::start(sender, Layout::Console);
        for _ in 0..5000 {
            outlet.push(Arc::new(LogLine::new(LogLevel::Info, "test", 1, "x".repeat(1000))));
        }
        let (kept, notice) = lines.iter().enumerate().find(|(_, line)| !line.contains("xxx")).unwrap();
        assert!((500..=MAX_QUEUED_BYTES / 1000).contains(&kept), "{kept}");
        assert_eq!(notice, format!("[WARNING ] {} log lines were lost here\n", 5000 - kept));
    }
}
