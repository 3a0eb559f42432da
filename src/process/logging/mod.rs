//! The log, on standard error and in `syndic_log_file`.
//!
//! Logging a line only queues it. Each destination has its own bounded queue and thread, so a full disk or a
//! stalled pipe costs that destination's lines, which are counted, and never holds up the relay.

mod outlet;
mod record;
mod sink;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::config::{LogFormat, LogLevel, ProcessSettings};
use outlet::Outlet;
use record::{Layout, LogLine};
use sink::{LogFile, Sink, SyslogSink};

/// How long an exit waits for a destination that takes nothing.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

static OUTLETS: OnceLock<Vec<(LogLevel, Outlet)>> = OnceLock::new();

/// Starts the daemon's log.
pub fn start(process: &ProcessSettings, format: LogFormat) {
    let layout = |text| if format == LogFormat::Json { Layout::Json } else { text };
    let mut outlets = vec![(process.log_level, Outlet::start(std::io::stderr(), layout(Layout::Console)))];
    if process.log_level_logfile != LogLevel::Quiet {
        let outlet = match &process.syslog {
            Some(syslog) => Outlet::start(SyslogSink::new(syslog.clone()), layout(Layout::File)),
            None => Outlet::start(LogFile::new(process.log_file.clone()), layout(Layout::File)),
        };
        outlets.push((process.log_level_logfile, outlet));
    }
    install(outlets);
}

/// Starts a log on standard error alone, for a subcommand. Call [`flush`] before exiting.
pub fn start_console(level: LogLevel) {
    install(vec![(level, Outlet::start(std::io::stderr(), Layout::Console))]);
}

/// Waits until what has been logged is written.
pub fn flush() {
    // The file first, since its failure is reported on the console.
    for (_, outlet) in outlets().iter().rev() {
        outlet.flush(FLUSH_LIMIT);
    }
}

fn install(outlets: Vec<(LogLevel, Outlet)>) {
    let least = outlets.iter().map(|(level, _)| *level).min().unwrap_or(LogLevel::Quiet);
    let _ = OUTLETS.set(outlets);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter(least)).with(ToOutlets),
    );
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log(LogLine::new(LogLevel::Critical, module_path!(), line!(), panic.to_string()));
        flush();
        default_hook(panic);
    }));
}

fn outlets() -> &'static [(LogLevel, Outlet)] {
    OUTLETS.get().map_or(&[], Vec::as_slice)
}

fn log(record: LogLine) {
    let record = Arc::new(record);
    for (_, outlet) in outlets().iter().filter(|(least, _)| record.level >= *least) {
        outlet.push(record.clone());
    }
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
