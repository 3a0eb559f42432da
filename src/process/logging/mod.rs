//! The log, on standard error and in `syndic_log_file`.
//!
//! Logging a line only queues it. Each destination has its own bounded queue and thread, so a full disk or a
//! stalled pipe costs that destination's lines, which are counted, and never holds up the relay.

mod outlet;
mod record;
mod sink;

use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::{Registry, reload};

use crate::config::{LogFormat, LogLevel, ProcessSettings};
use outlet::Outlet;
use record::{Layout, LogLine};
use sink::{LogFile, Sink, SyslogSink};

/// How long an exit waits for a destination that takes nothing.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

static LOG: OnceLock<Log> = OnceLock::new();

/// The destinations, and the least level of each.
struct Log {
    console: Outlet,
    /// Not made while its level is `quiet`.
    file: OnceLock<Outlet>,
    levels: RwLock<[LogLevel; 2]>,
    filter: reload::Handle<LevelFilter, Registry>,
}

/// Starts the daemon's log.
pub fn start(process: &ProcessSettings, format: LogFormat) {
    install(process.log_level, layout(format, Layout::Console));
    set_levels(process, format);
}

/// Starts a log on standard error alone, for a subcommand. Call [`flush`] before exiting.
pub fn start_console(level: LogLevel) {
    install(level, Layout::Console);
}

/// Changes the levels of a log that has been started.
pub fn set_levels(process: &ProcessSettings, format: LogFormat) {
    let (Some(log), levels) = (LOG.get(), [process.log_level, process.log_level_logfile]) else { return };
    if process.log_level_logfile != LogLevel::Quiet {
        log.file.get_or_init(|| match &process.syslog {
            Some(syslog) => Outlet::start(SyslogSink::new(syslog.clone()), layout(format, Layout::File)),
            None => Outlet::start(LogFile::new(process.log_file.clone()), layout(format, Layout::File)),
        });
    }
    *log.levels.write().unwrap_or_else(PoisonError::into_inner) = levels;
    let _ = log.filter.reload(filter(levels[0].min(levels[1])));
}

/// Waits until what has been logged is written.
pub fn flush() {
    // The file first, since its failure is reported on the console.
    for (_, outlet) in outlets().rev() {
        outlet.flush(FLUSH_LIMIT);
    }
}

fn install(level: LogLevel, layout: Layout) {
    let (least, handle) = reload::Layer::new(filter(level));
    let _ = LOG.set(Log {
        console: Outlet::start(std::io::stderr(), layout),
        file: OnceLock::new(),
        levels: RwLock::new([level, LogLevel::Quiet]),
        filter: handle,
    });
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(least).with(ToOutlets));
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log(LogLine::new(LogLevel::Critical, module_path!(), line!(), panic.to_string()));
        flush();
        default_hook(panic);
    }));
}

fn outlets() -> impl DoubleEndedIterator<Item = (LogLevel, &'static Outlet)> {
    LOG.get().into_iter().flat_map(|log| {
        let [console, file] = *log.levels.read().unwrap_or_else(PoisonError::into_inner);
        [Some((console, &log.console)), log.file.get().map(|outlet| (file, outlet))].into_iter().flatten()
    })
}

fn log(record: LogLine) {
    let record = Arc::new(record);
    for (_, outlet) in outlets().filter(|(least, _)| record.level >= *least) {
        outlet.push(record.clone());
    }
}

fn layout(format: LogFormat, text: Layout) -> Layout {
    if format == LogFormat::Json { Layout::Json } else { text }
}

fn filter(least: LogLevel) -> LevelFilter {
    match least {
        LogLevel::All | LogLevel::Garbage | LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Profile | LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Critical | LogLevel::Quiet => LevelFilter::OFF,
    }
}

/// Hands each event of the `tracing` macros to the destinations.
struct ToOutlets;

impl<S: Subscriber> Layer<S> for ToOutlets {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        log(LogLine::of(event));
    }
}
