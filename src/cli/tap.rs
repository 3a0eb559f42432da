//! `tap`: prints a master's event bus as it happens.
//!
//! A subscriber that stops reading is cut off by some masters and stalls others, so one thread reads the bus and
//! never waits for the other, which prints.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use glob::Pattern;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::captures::warn;
use super::{ConfigDir, config_dir};
use crate::capture;
use crate::config::{self, LowerSettings};
use crate::escape::Escaped;
use crate::lower::bus::Bus;
use crate::process::exit;
use crate::salt::event::Event;

/// How much may wait for a slow reader of the output before events are dropped.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
const RECONNECT_DELAY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "Runs until Ctrl-C or --count. Exits with 1 if events may be missing from the output."
)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Print only events whose tag matches one of these, such as 'salt/job/*/ret/*'
    #[arg(value_name = "GLOB")]
    tags: Vec<Pattern>,
    /// Print JSON Lines that lose nothing, for `check` and `verify`
    #[arg(long)]
    json: bool,
    /// Stop after this many events
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroU64>,
}

/// What the two threads share.
#[derive(Default)]
struct Shared {
    backlog_bytes: AtomicUsize,
    /// Unreadable events, dropped events and lost connections.
    gaps: AtomicUsize,
    printer_stopped: Notify,
}

impl Shared {
    fn gap(&self, message: impl std::fmt::Display) {
        self.gaps.fetch_add(1, Relaxed);
        warn(message);
    }
}

pub fn run(args: Args) -> ExitCode {
    let master = match config::load_lower(&args.config_dir.path) {
        Ok(master) => master,
        Err(problems) => return config_dir::report(problems),
    };
    let shared = Shared::default();
    let (backlog, bodies) = mpsc::channel();
    let outcome = std::thread::scope(|scope| {
        let printer = scope.spawn(|| {
            let printed = print(bodies, &args, &shared);
            shared.printer_stopped.notify_one();
            printed
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.and_then(|runtime| runtime.block_on(listen(&master, &args.tags, backlog, &shared)))?;
        printer.join().expect("a panic aborts")
    });
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => super::fail(exit::FAILURE, error),
        _ if shared.gaps.into_inner() > 0 => {
            super::fail(exit::FAILURE, "events may be missing from the output")
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Feeds the backlog until a signal comes or the printer stops.
async fn listen(
    master: &LowerSettings,
    tags: &[Pattern],
    backlog: Sender<Vec<u8>>,
    shared: &Shared,
) -> io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut bus = Bus::connect(master).await.map_err(|error| Bus::unreadable(master, error))?;
    let follow = async {
        loop {
            let _ = writeln!(io::stderr(), "listening on {}", Escaped(&master.bus));
            let error = read(&mut bus, tags, &backlog, shared).await;
            shared.gap(format_args!("lost the event bus ({error}); waiting for the master"));
            bus = loop {
                tokio::time::sleep(RECONNECT_DELAY).await;
                if let Ok(bus) = Bus::connect(master).await {
                    break bus;
                }
            };
        }
    };
    tokio::select! {
        () = follow => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        () = shared.printer_stopped.notified() => {}
    }
    Ok(())
}

/// Reads one connection until it fails.
async fn read(bus: &mut Bus, tags: &[Pattern], backlog: &Sender<Vec<u8>>, shared: &Shared) -> io::Error {
    let is_wanted = |tag: &str| tags.is_empty() || tags.iter().any(|glob| glob.matches(tag));
    let mut is_dropping = false;
    loop {
        if let Err(error) = bus.fill().await {
            return error;
        }
        while let Some(frame) = bus.next() {
            // After an overflow the backlog must halve, so that one stall makes one gap and one warning.
            let limit = if is_dropping { MAX_BACKLOG_BYTES / 2 } else { MAX_BACKLOG_BYTES };
            match frame {
                Err(error) => shared.gap(format_args!("skipped a frame: {error}")),
                Ok(body) if Event::split(body).is_ok_and(|(tag, _)| !is_wanted(tag)) => {}
                Ok(_) if shared.backlog_bytes.load(Relaxed) > limit => {
                    if !std::mem::replace(&mut is_dropping, true) {
                        shared.gap("the output is read too slowly; dropping events until it catches up");
                    }
                }
                Ok(body) => {
                    is_dropping = false;
                    shared.backlog_bytes.fetch_add(body.len(), Relaxed);
                    // This fails only when the printer has stopped, which ends the tap.
                    let _ = backlog.send(body.to_vec());
                }
            }
        }
    }
}

fn print(bodies: Receiver<Vec<u8>>, args: &Args, shared: &Shared) -> io::Result<()> {
    let format = if args.json { capture::json_line } else { capture::text };
    let mut left = args.count.map_or(u64::MAX, NonZeroU64::get);
    let mut out = io::stdout().lock();
    while left > 0
        && let Ok(body) = bodies.recv()
    {
        shared.backlog_bytes.fetch_sub(body.len(), Relaxed);
        match Event::parse(&body) {
            Ok(event) => {
                out.write_all(format(&event).as_bytes())?;
                left -= 1;
            }
            Err(error) => shared.gap(format_args!("skipped an event: {error}")),
        }
    }
    Ok(())
}
