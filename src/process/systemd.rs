//! Notifications to systemd. Each does nothing when systemd did not start the process.

use std::time::Duration;

use sd_notify::NotifyState;

/// Says that start-up is over, also to a command waiting under `-d`. Like `salt-syndic`, the relay says so
/// before it has reached any master.
pub fn ready() {
    super::detach::release_parent();
    notify(NotifyState::Ready);
}

/// Says that the drain has begun.
pub fn stopping() {
    notify(NotifyState::Stopping);
}

/// Feeds the watchdog for ever. Spawn it on the relay's own thread, so that it stops when that thread hangs.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep((limit / 3).max(Duration::from_millis(10))).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("Cannot notify systemd: {error}");
    }
}
