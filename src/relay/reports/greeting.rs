//! The events with which `salt-syndic` greets an upper master.

use crate::config::Settings;
use crate::queue::{ItemFlags, ItemHeader, ItemKind};
use crate::relay::ids::UpperId;
use crate::relay::outbox::Outbox;
use crate::salt::msgpack::{MapBuilder, Nil};
use crate::salt::time::Now;

pub fn greet(upper: UpperId, settings: &Settings, outbox: &mut Outbox, now: Now) {
    let flags = ItemFlags::TRANSIENT | ItemFlags::ALONE;
    let start = ItemHeader { kind: ItemKind::Start, flags, stamp: now.wall, jid: "", name: "" };
    // An entry with no returns makes the master list the relay as a syndic, which its CLI does not wait for.
    let entry = ItemHeader { kind: ItemKind::Record, jid: "0", ..start }.item(&MapBuilder::new().finish());
    outbox.push_express(upper, entry, now);

    let (id, time) = (&settings.id, jiff::Zoned::try_from(now.wall).unwrap_or_default());
    let text = format!("Syndic {id} started at {}", time.strftime("%a %b %e %H:%M:%S %Y"));
    let legacy = settings.legacy_startup_events.then(|| "syndic_start".to_owned());
    for tag in legacy.into_iter().chain([format!("salt/syndic/{id}/start")]) {
        let fields = MapBuilder::new().put("tag", &tag).put("data", &text).put("pretag", Nil).finish();
        outbox.push_express(upper, ItemHeader { name: &tag, ..start }.item(&fields), now);
    }
}
