//! The running relay: its tasks, and its life from the first connection to the end of the drain.

mod bus;
mod cluster;
mod driver;
mod lookups;
mod memory;
mod reload;
mod return_sender;
mod runtime;
mod surveys;

use std::error::Error;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use driver::{Driver, new_relay};
pub use return_sender::{ReturnSender, Stalled};
pub use runtime::on_one_thread;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admin::socket::SocketFile;
use crate::admin::{self, RelayView};
use crate::config::{FlagOverrides, Settings};
use crate::process::{self, exit, systemd};
use crate::recovery::catch_up::LocalCache;
use crate::recovery::folder::DiskFolder;
use crate::recovery::spool::{OpenError, claim_spool_dir};
use crate::recovery::state::claim_state_dir;
use crate::recovery::{Recovery, Stores};
use crate::relay::Relay;
use crate::salt::time::Now;
use crate::upper::{Identity, Pins};

/// How long the requests that are in flight when the drain ends may take. Without an answer they go again at the
/// next start, and may repeat.
const LAST_ANSWERS: Duration = Duration::from_secs(15);

/// How long a disk that does not answer may hold up the exit.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

const DRAIN_POLL: Duration = Duration::from_millis(10);

/// Relays until SIGTERM or SIGINT, or until the only upper master turns the relay away. `flags` are those with
/// which the settings were read.
pub fn run(settings: &Settings, flags: &FlagOverrides) -> ExitCode {
    memory::tune();
    match on_one_thread(serve(settings, flags)).unwrap_or_else(|error| Err(error.into())) {
        Ok(code) => code.into(),
        Err(error) => {
            tracing::error!("Cannot start: {error}");
            exit::FAILURE.into()
        }
    }
}

async fn serve(settings: &Settings, flags: &FlagOverrides) -> Result<u8, Box<dyn Error>> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let hang_up = signal(SignalKind::hangup())?;
    process::take_hang_ups();
    let identity = Identity::load_or_create(settings)?;
    let state = open_state(settings)?;
    let mut relay = new_relay(settings)?;
    let recovery = start_recovery(settings, state.clone(), &mut relay).map_err(|error| {
        format!(
            "cannot use {} (spool_dir): {error}",
            settings.relay.spool_dir.clone().unwrap_or_default().display()
        )
    })?;
    let driver = Driver::new(settings, relay, Some(recovery));
    serve_admin_listen(settings, driver.clone()).await?;
    let _socket = state.as_deref().and_then(|state| serve_socket(state, driver.clone()));
    settings.lower.cluster.iter().for_each(|member| cluster::start(&driver, member));
    spawn_local(systemd::feed_watchdog());
    systemd::ready();

    let stop = CancellationToken::new();
    let life = async {
        let stopped = async {
            either(&mut signals).await;
            systemd::stopping();
            driver.update_recovery(Recovery::stop_catching_up);
            stop.cancel();
        };
        tokio::join!(stopped, bus::read(&driver, &settings.lower, &stop));
        // A second signal cuts the drain short.
        tokio::select! {
            () = drain(&driver, settings.relay.drain_timeout) => {}
            () = either(&mut signals) => {}
        }
    };
    let code = tokio::select! {
        biased;
        () = life => 0,
        code = driver.run(identity) => code,
        never = reload::at_each(hang_up, &driver, flags) => match never {},
        never = memory::trim_when_quiet(&driver) => never,
    };
    driver.update(|relay, _| relay.refill_logs());
    log_what_is_left(settings, &driver, state.is_some());
    if timeout(CLOSE_LIMIT, driver.finish_writing()).await.is_err() {
        tracing::error!("The disk has not answered for {CLOSE_LIMIT:?}");
    }
    driver.update_recovery(Recovery::log_what_is_lost);
    Ok(code)
}

/// A folder that the operator chose must work. Without one the relay still runs, as `salt-syndic` would.
fn open_state(settings: &Settings) -> Result<Option<Arc<dyn DiskFolder>>, String> {
    match claim_state_dir(&settings.state_dirs()) {
        Ok(state) => Ok(Some(Arc::new(state))),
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

fn start_recovery(
    settings: &Settings,
    state: Option<Arc<dyn DiskFolder>>,
    relay: &mut Relay,
) -> Result<Recovery, OpenError> {
    let spool = settings.relay.spool_dir.as_deref().map(claim_spool_dir).transpose()?;
    let stores = Stores {
        state,
        spool: spool.map(|folder| Arc::new(folder) as _),
        cache: LocalCache::open(settings).map(|cache| Arc::new(cache) as _),
        // Whatever has run here has pinned a master's key.
        has_run_before: settings
            .uppers
            .iter()
            .any(|master| !matches!(Pins::new(settings, master).pinned(), Ok(None))),
    };
    Recovery::start(settings, stores, relay, Now::read())
}

async fn serve_admin_listen(settings: &Settings, driver: Rc<Driver>) -> Result<(), String> {
    let Some(address) = settings.relay.admin_listen else { return Ok(()) };
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| format!("cannot listen on {address} (admin_listen): {error}"))?;
    spawn_local(admin::serve(async move || listener.accept().await, driver));
    Ok(())
}

/// Nobody asked for the socket, so the relay runs without it on a file system that cannot hold one.
fn serve_socket(state: &dyn DiskFolder, driver: Rc<Driver>) -> Option<SocketFile> {
    let (listener, file) = admin::socket::listen(state.path())
        .inspect_err(|error| {
            let dir = state.path().display();
            tracing::warn!(
                "Cannot make a socket in {dir}, so `status` and `health` need admin_listen: {error}"
            );
        })
        .ok()?;
    spawn_local(admin::serve(async move || listener.accept().await, driver));
    Some(file)
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}

async fn drain(driver: &Driver, limit: Duration) {
    let until = async |is_done: fn(&Relay) -> bool| {
        while !is_done(&driver.relay()) {
            sleep(DRAIN_POLL).await;
        }
    };
    timeout(limit, until(Relay::is_drained)).await.ok();
    driver.update(|relay, _| relay.stop_sending());
    timeout(LAST_ANSWERS, until(|relay| !relay.awaits_answers())).await.ok();
}

fn log_what_is_left(settings: &Settings, driver: &Driver, has_bookmark: bool) {
    let status = driver.summary();
    let can_rebuild = driver.cache.as_ref().is_some_and(|cache| cache.holds_returns().is_ok());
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
