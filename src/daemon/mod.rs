//! The running relay: its tasks, and its life from the first connection to the end of the drain.

mod alarm;
mod bus;
mod hub;
mod job_log;
mod lookups;
mod memory;
mod recovery;
mod return_sender;

use std::error::Error;
use std::net::TcpListener;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

pub use hub::{Hub, Role};
use recovery::Recovery;
pub use return_sender::{ReturnSender, Stalled};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admin;
use crate::config::Settings;
use crate::process::{disk, exit, systemd};
use crate::recovery::state::StateDir;
use crate::relay::Relay;
use crate::salt::time::Now;
use crate::upper::Identity;

/// Threads for reading files, for the four writers and for name look-ups.
const BLOCKING_THREADS: usize = disk::THREADS + 8;

/// How long the requests that are in flight when the drain ends may take. Without an answer they go again at the
/// next start, and may repeat.
const LAST_ANSWERS: Duration = Duration::from_secs(15);

const DRAIN_POLL: Duration = Duration::from_millis(10);

/// Relays until SIGTERM or SIGINT, or until the only upper master turns the relay away.
pub fn run(settings: &Settings) -> ExitCode {
    memory::tune();
    match on_one_thread(serve(settings)).unwrap_or_else(|error| Err(error.into())) {
        Ok(code) => code.into(),
        Err(error) => {
            tracing::error!("Cannot start: {error}");
            exit::FAILURE.into()
        }
    }
}

/// Runs a future that spawns local tasks, as a [`Hub`] does.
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

async fn serve(settings: &Settings) -> Result<u8, Box<dyn Error>> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let identity = Identity::load_or_create(settings)?;
    let state = open_state(settings)?;
    let hub = Hub::new(settings, state.as_ref().map(StateDir::jobs), Role::Daemon)?;
    serve_admin(settings, hub.clone())?;
    let recovery = Recovery::start(settings, &hub, state.as_ref().map(StateDir::bookmark))?;
    spawn_local(systemd::feed_watchdog());
    systemd::ready();

    let stop = CancellationToken::new();
    let life = async {
        let stopped = async {
            either(&mut signals).await;
            systemd::stopping();
            recovery.stop_catching_up();
            stop.cancel();
        };
        tokio::join!(
            stopped,
            bus::read(&hub, &settings.lower, &stop, |is_connected| recovery.on_bus(is_connected))
        );
        // A second signal cuts the drain short.
        tokio::select! {
            () = drain(&hub, settings.relay.drain_timeout) => {}
            () = either(&mut signals) => {}
        }
    };
    let code = tokio::select! {
        biased;
        () = life => 0,
        code = hub.run(settings, identity, |relay, now| recovery.each_turn(relay, now)) => code,
        never = memory::trim_when_quiet(&hub) => never,
    };
    hub.tell(|relay, _| relay.refill_logs());
    log_what_is_left(settings, &hub, state.is_some());
    recovery.close().await;
    Ok(code)
}

/// A folder that the operator chose must work. Without one the relay still runs, as `salt-syndic` would.
fn open_state(settings: &Settings) -> Result<Option<StateDir>, String> {
    match StateDir::open(&settings.state_dirs()) {
        Ok(state) => Ok(Some(state)),
        Err(faults) if settings.relay.state_dir.is_some() => Err(format!("cannot use state_dir: {faults}")),
        Err(faults) => {
            tracing::error!(
                "No folder can hold the bookmark, so a restart will lose returns; set state_dir under \
                 syndic_relay. Tried {faults}"
            );
            Ok(None)
        }
    }
}

fn serve_admin(settings: &Settings, hub: Rc<Hub>) -> Result<(), String> {
    let Some(address) = settings.relay.admin_listen else { return Ok(()) };
    let listener = TcpListener::bind(address)
        .map_err(|error| format!("cannot listen on {address} (admin_listen): {error}"))?;
    spawn_local(admin::serve(listener, move || hub.relay().status(Now::read())));
    Ok(())
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}

async fn drain(hub: &Hub, limit: Duration) {
    let until = async |is_done: fn(&Relay) -> bool| {
        while !is_done(&hub.relay()) {
            sleep(DRAIN_POLL).await;
        }
    };
    timeout(limit, until(Relay::is_drained)).await.ok();
    hub.tell(|relay, _| relay.stop_sending());
    timeout(LAST_ANSWERS, until(|relay| !relay.awaits_answers())).await.ok();
}

fn log_what_is_left(settings: &Settings, hub: &Hub, has_bookmark: bool) {
    let status = hub.relay().status(Now::read());
    let can_rebuild = hub.cache.as_ref().is_ok_and(|cache| cache.holds_returns().is_ok());
    let fate = match (&settings.relay.spool_dir, can_rebuild) {
        (Some(_), _) => "the spool keeps them for the next start",
        (None, true) if has_bookmark => "the events are lost, and the next start rebuilds the returns",
        (None, true) => {
            "they are lost, though `syndic-relay replay` can send returns from the lower job cache"
        }
        (None, false) => "they are lost",
    };
    for upper in status.uppers.iter().filter(|upper| upper.queue_bytes > 0) {
        let (returns, events) = (upper.returns.queued, upper.events.queued);
        tracing::warn!(
            "Stopping with {returns} returns and {events} events not delivered to {}: {fate}",
            upper.name
        );
    }
    if status.lower.waiting > 0 {
        tracing::warn!(
            "Stopping with {} events that still wait for the lower job cache",
            status.lower.waiting
        );
    }
    if status.lower.jobs_held > 0 {
        tracing::warn!("Stopping with {} jobs not published on the lower master", status.lower.jobs_held);
    }
    tracing::info!("Stopped");
}

/// Does blocking work away from the relay's thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a panic ends the process, and nothing cancels the work")
}
