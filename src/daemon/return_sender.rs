//! Sends returns up for a command, over links of its own, so that it can run beside the daemon.

use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::driver::{Driver, new_relay};
use super::runtime::on_one_thread;
use crate::admin::RelayView;
use crate::config::{OnViolation, Settings};
use crate::recovery::folder::RealFolder;
use crate::recovery::restore_history;
use crate::recovery::state::{JOBS_FILE, Journal, latest_first};
use crate::relay::{Source, UpperId};
use crate::status::LinkState;
use crate::upper::Identity;

const POLL: Duration = Duration::from_millis(5);
/// How long the other upper masters get once one is connected, since a route can depend on which are.
const STRAGGLERS: Duration = Duration::from_secs(2);

/// A relay without a bus or a recovery, which `replay` and `quarantine send` give returns to.
pub struct ReturnSender {
    driver: Rc<Driver>,
    uppers: usize,
    patience: Duration,
}

/// What has become of the returns so far. One that goes to several upper masters counts for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub delivered: u64,
    pub pending: u64,
    /// The log has the reason for each.
    pub failed: u64,
}

/// Nothing was delivered for as long as the command would wait.
#[derive(Debug, thiserror::Error)]
#[error("no progress for {seconds} s: {links}")]
pub struct Stalled {
    seconds: u64,
    links: String,
}

impl ReturnSender {
    /// Connects and does `work`. Each wait in it fails after `patience` without a delivery.
    pub fn run<T>(
        settings: &Settings,
        patience: Duration,
        work: impl AsyncFnOnce(&Self) -> Result<T, Stalled>,
    ) -> Result<T, Box<dyn Error>> {
        let (mut settings, state_dirs) = (settings.clone(), settings.state_dirs());
        (settings.relay.spool_dir, settings.relay.heartbeat_interval) = (None, None);
        if settings.relay.on_violation == OnViolation::Quarantine {
            settings.relay.on_violation = OnViolation::Forward;
        }
        on_one_thread(async {
            let identity = Identity::load(&settings)?;
            let mut relay = new_relay(&settings)?;
            // The history of the relay that ran last says which master each job's returns are for.
            if let Some(state) = latest_first(&state_dirs).first().and_then(|dir| RealFolder::open(dir).ok())
            {
                restore_history(&Journal::new(Arc::new(state), JOBS_FILE), &mut relay);
            }
            let sender =
                Self { driver: Driver::new(&settings, relay, None), uppers: settings.uppers.len(), patience };
            let links = sender.driver.run(identity);
            tokio::select! {
                done = async { sender.connect().await?; work(&sender).await } => Ok(done?),
                _ = links => Err("the upper master turned the relay away".into()),
            }
        })?
    }

    /// Waits for room, and queues the event.
    pub async fn send(&self, body: &[u8], source: Source) -> Result<(), Stalled> {
        self.wait(|| (0..self.uppers).all(|upper| self.driver.relay().has_room(UpperId::new(upper)))).await?;
        self.driver.update(|relay, now| relay.on_event(body, source, now));
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Waits until each return has been acknowledged or has failed.
    pub async fn flush(&self) -> Result<Progress, Stalled> {
        self.wait(|| self.progress().pending == 0).await?;
        Ok(self.progress())
    }

    pub fn progress(&self) -> Progress {
        let status = self.driver.summary();
        let mut progress = Progress {
            delivered: 0,
            pending: status.lower.waiting,
            failed: status.lower.skipped.values().sum(),
        };
        for returns in status.uppers.iter().map(|upper| &upper.returns) {
            progress.delivered += returns.delivered;
            progress.pending += returns.queued;
            let lost = returns.dropped.iter().filter(|(reason, _)| *reason != "failed_over");
            progress.failed += lost.map(|(_, count)| count).sum::<u64>();
        }
        progress
    }

    async fn connect(&self) -> Result<(), Stalled> {
        let connected = || {
            self.driver.summary().uppers.iter().filter(|upper| upper.state == LinkState::Connected).count()
        };
        self.wait(|| connected() > 0).await?;
        timeout(STRAGGLERS, self.wait(|| connected() == self.uppers)).await.ok();
        Ok(())
    }

    async fn wait(&self, is_done: impl Fn() -> bool) -> Result<(), Stalled> {
        let (mut delivered, mut since) = (None, Instant::now());
        while !is_done() {
            let so_far = Some(self.progress().delivered);
            if so_far != delivered {
                (delivered, since) = (so_far, Instant::now());
            } else if since.elapsed() > self.patience {
                return Err(self.stalled());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn stalled(&self) -> Stalled {
        let links = self.driver.summary().uppers.into_iter().map(|upper| match upper.detail.as_str() {
            "" => format!("{} is {}", upper.name, upper.state.name()),
            detail => format!("{} is {} ({detail})", upper.name, upper.state.name()),
        });
        Stalled { seconds: self.patience.as_secs(), links: links.collect::<Vec<_>>().join(", ") }
    }
}
