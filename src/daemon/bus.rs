//! Reads the lower master's event bus, and never waits for anything else.

use std::io;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Hub;
use crate::config::LowerSettings;
use crate::lower::bus::Bus;
use crate::process::disk;
use crate::relay::Source;

/// Short, since whatever a master fires before the relay is back is missed.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// When the relay stops, it reads on until the bus has been quiet this long, or for [`LAST_READS`].
const QUIET: Duration = Duration::from_millis(20);
const LAST_READS: Duration = Duration::from_secs(1);

/// About two reads of a full socket. Fewer make small requests, and more push events out of the processor's cache.
const TURN_BYTES: usize = 384 << 10;

/// A master writes its events one at a time, and to wake for each costs more than to forward it. So after a
/// small read they are left to gather, but only while they would wait far longer in the queues anyway.
const SMALL_READ: usize = 32 << 10;
const GATHER: Duration = Duration::from_millis(1);

/// Reads until `stop`. `on_change` hears whether the bus is connected, each time that changes and at first.
pub async fn read(hub: &Hub, lower: &LowerSettings, stop: &CancellationToken, on_change: impl Fn(bool)) {
    while let Some(mut bus) = stop.run_until_cancelled(connect(hub, lower, &on_change)).await {
        let lost = stop.run_until_cancelled(async {
            loop {
                if let Err(error) = read_some(hub, &mut bus).await {
                    return error;
                }
            }
        });
        let Some(error) = lost.await else {
            let last_reads = async {
                while let Ok(Ok(_)) = timeout(QUIET, read_once(hub, &mut bus)).await {
                    yield_now().await;
                }
            };
            timeout(LAST_READS, last_reads).await.ok();
            break;
        };
        tracing::warn!("Lost the lower master's event bus: {error}");
        hub.tell(|relay, _| relay.on_bus_lost());
        on_change(false);
        sleep(RECONNECT_PAUSE).await;
    }
    hub.tell(|relay, _| relay.on_bus_lost());
}

async fn connect(hub: &Hub, lower: &LowerSettings, on_change: impl Fn(bool)) -> Bus {
    let mut last_fault = None;
    loop {
        let cache = hub.cache.clone();
        let relays =
            disk::JOB_LOOKUPS.run(move || Ok(cache.map(|cache| cache.relays()).unwrap_or_default())).await;
        match Bus::connect(lower).await {
            Ok(bus) => {
                tracing::info!("Reading the lower master's event bus at {}", lower.bus);
                hub.tell(|relay, now| relay.on_bus_connected(&relays.unwrap_or_default(), now));
                on_change(true);
                return bus;
            }
            Err(error) if last_fault.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!("Waiting for the lower master's event bus at {}: {error}", lower.bus);
                on_change(false);
            }
            Err(_) => {}
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

/// Reads until the other tasks are due a turn. They also get one whenever the bus has nothing to read.
async fn read_some(hub: &Hub, bus: &mut Bus) -> io::Result<()> {
    let mut total = 0;
    while total < TURN_BYTES {
        let bytes = read_once(hub, bus).await?;
        if bytes < SMALL_READ && hub.relay().is_behind() {
            bus.look_away();
            sleep(GATHER).await;
        }
        total += bytes.max(SMALL_READ);
    }
    yield_now().await;
    Ok(())
}

async fn read_once(hub: &Hub, bus: &mut Bus) -> io::Result<usize> {
    let bytes = bus.fill().await?;
    hub.tell(|relay, now| {
        while let Some(frame) = bus.next() {
            match frame {
                Ok(body) => relay.on_event(body, Source::Bus, now),
                Err(fault) => relay.on_bad_frame(fault),
            }
        }
    });
    Ok(bytes)
}
