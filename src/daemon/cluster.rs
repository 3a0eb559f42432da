//! What a relay on a member of a cluster needs in order to be heard on the others: the key, and a way onto the bus.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::driver::Driver;
use crate::config::ClusterSettings;
use crate::lower::bus::BusInlet;
use crate::process::disk;

/// A member that joins gets the key after its start.
const KEY_PAUSE: Duration = Duration::from_secs(5);

pub fn start(driver: &Rc<Driver>, cluster: &ClusterSettings) {
    spawn_local(follow_key(driver.clone(), cluster.clone()));
    spawn_local(fire(driver.events_to_fire(), cluster.clone()));
}

async fn follow_key(driver: Rc<Driver>, cluster: ClusterSettings) {
    let mut last_fault = None;
    loop {
        let file = cluster.key_file.clone();
        match disk::KEY_FILES.run(move || std::fs::read(file)).await {
            Ok(key) if key.is_empty() => {}
            Ok(key) => driver.update(|relay, _| relay.on_cluster_key(&key)),
            Err(error) if last_fault.replace(error.kind()) != Some(error.kind()) => tracing::warn!(
                "Cannot read {}: {error}. Without it, relays on other members of the cluster send everything too",
                cluster.key_file.display()
            ),
            Err(_) => {}
        }
        sleep(KEY_PAUSE).await;
    }
}

/// An event that cannot be fired is dropped. The relay notices that from the lack of its echo.
async fn fire(mut events: Receiver<Vec<u8>>, cluster: ClusterSettings) {
    let mut inlet = None;
    while let Some(body) = events.recv().await {
        let fired = async {
            let mut open = match inlet.take() {
                Some(open) => open,
                None => BusInlet::connect(&cluster.bus_inlet).await?,
            };
            open.fire(&body).await.map(|()| open)
        };
        let fired = fired.await;
        inlet =
            fired.inspect_err(|error| tracing::debug!("Cannot fire at {}: {error}", cluster.bus_inlet)).ok();
    }
}
