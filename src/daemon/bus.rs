//! Reads the lower master's event bus, and never waits for anything else.

use std::io;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use super::lookups::list_relays;
use crate::config::LowerSettings;
use crate::lower::bus::Bus;
use crate::relay::Source;

/// Short, since whatever a master fires before the relay is back is missed.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// When the relay stops, it reads on until the bus has been quiet this long, or for [`LAST_READS`].
const QUIET: Duration = Duration::from_millis(20);
const LAST_READS: Duration = Duration::from_secs(1);

/// How much is read before the other tasks get a turn: about two full sockets. With less the requests are small,
/// and with more the events have left the processor's cache by the time they are encrypted.
const TURN_BYTES: usize = 384 << 10;

/// A master writes its events one at a time, and to wake for each costs more than to forward it. So after a
/// small read they are left to gather, but only while they would wait far longer in the queues anyway.
const SMALL_READ: usize = 32 << 10;
const GATHER: Duration = Duration::from_millis(1);

/// Reads until `stop`.
pub async fn read(driver: &Driver, lower: &LowerSettings, stop: &CancellationToken) {
    while let Some(mut bus) = stop.run_until_cancelled(connect(driver, lower)).await {
        let lost = stop.run_until_cancelled(async {
            loop {
                if let Err(error) = read_some(driver, &mut bus).await {
                    return error;
                }
            }
        });
        let Some(error) = lost.await else {
            let last_reads = async {
                while let Ok(Ok(_)) = timeout(QUIET, read_once(driver, &mut bus)).await {
                    yield_now().await;
                }
            };
            timeout(LAST_READS, last_reads).await.ok();
            break;
        };
        tracing::warn!("Lost the lower master's event bus: {error}");
        driver.update(|relay, _| relay.on_bus_lost());
        sleep(RECONNECT_PAUSE).await;
    }
    driver.update(|relay, _| relay.on_bus_lost());
}

async fn connect(driver: &Driver, lower: &LowerSettings) -> Bus {
    let mut last_fault = None;
    loop {
        let relays = list_relays(&lower.cachedir, Duration::ZERO).await;
        match Bus::connect(lower).await {
            Ok(bus) => {
                tracing::info!("Reading the lower master's event bus at {}", lower.bus);
                driver.update(|relay, now| relay.on_bus_connected(&relays, now));
                return bus;
            }
            Err(error) if last_fault.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!("Waiting for the lower master's event bus at {}: {error}", lower.bus);
                driver.update(|relay, _| relay.on_bus_lost());
            }
            Err(_) => {}
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

/// Reads until the other tasks are due a turn. They also get one whenever the bus has nothing to read.
async fn read_some(driver: &Driver, bus: &mut Bus) -> io::Result<()> {
    let mut total = 0;
    while total < TURN_BYTES {
        let bytes = read_once(driver, bus).await?;
        if bytes < SMALL_READ && driver.relay().is_behind() {
            bus.stop_watching();
            sleep(GATHER).await;
        }
        total += bytes.max(SMALL_READ);
    }
    yield_now().await;
    Ok(())
}

async fn read_once(driver: &Driver, bus: &mut Bus) -> io::Result<usize> {
    let bytes = bus.fill().await?;
    driver.update(|relay, now| {
        while let Some(frame) = bus.next() {
            match frame {
                Ok(body) => relay.on_event(body, Source::Bus, now),
                Err(fault) => relay.on_bad_frame(fault),
            }
        }
    });
    Ok(bytes)
}
