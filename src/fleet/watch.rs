//! Feeds a fleet from its master's bus and files.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Fleet;
use super::files::SitesOnFile;
use crate::config::LowerSettings;
use crate::lower::bus::Bus;
use crate::process::disk;
use crate::salt::time::Now;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const FILES_PAUSE: Duration = Duration::from_secs(5);

/// It outlasts restarts of the master. `report` hears of each time that the bus is lost.
pub async fn watch(
    fleet: &RefCell<Fleet>,
    master: &LowerSettings,
    report: impl Fn(std::io::Error),
) -> Infallible {
    let follow_bus = async {
        let mut is_reported = false;
        loop {
            let error = match Bus::connect(master).await {
                Ok(bus) => {
                    is_reported = false;
                    read_bus(bus, fleet).await
                }
                Err(error) => error,
            };
            fleet.borrow_mut().is_connected = false;
            if !std::mem::replace(&mut is_reported, true) {
                report(error);
            }
            sleep(RECONNECT_PAUSE).await;
        }
    };
    let follow_files = async {
        loop {
            sleep(FILES_PAUSE).await;
            read_files(fleet, master).await;
        }
    };
    tokio::select! {
        never = follow_bus => never,
        never = follow_files => never,
    }
}

/// A disk that does not answer leaves the last reading in place.
pub async fn read_files(fleet: &RefCell<Fleet>, master: &LowerSettings) {
    let master = master.clone();
    if let Ok(files) = disk::INVENTORY.run(move || Ok(SitesOnFile::read(&master))).await {
        fleet.borrow_mut().on_files(files, Now::read());
    }
}

async fn read_bus(mut bus: Bus, fleet: &RefCell<Fleet>) -> std::io::Error {
    fleet.borrow_mut().is_connected = true;
    loop {
        if let Err(error) = bus.fill().await {
            return error;
        }
        let (mut fleet, now) = (fleet.borrow_mut(), Instant::now());
        while let Some(frame) = bus.next() {
            frame.into_iter().for_each(|body| fleet.on_event(body, now));
        }
    }
}
