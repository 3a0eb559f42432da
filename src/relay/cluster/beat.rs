//! The event with which a relay tells those on the other members of a cluster what it does.
//!
//! Any minion can fire any event, and a forged beat could make a relay drop a return. So each is signed with a secret
//! that only the cluster's masters have.

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::queue::{Item, ItemFlags, ItemKind};
use crate::relay::ids::ReturnId;
use crate::salt::event::{Event, split_prefix};
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::{Now, format_stamp};

pub const BEAT_TAG: &str = "syndic_relay/cluster";
pub const VERSION: u32 = 1;

/// What a relay says of itself. Its times are spans, so no clocks need agree.
#[derive(Serialize, Deserialize)]
pub struct Beat {
    pub v: u32,
    pub relay: String,
    /// For how long it has read its bus without a gap. None while it does not.
    pub listened_ms: Option<u64>,
    pub links: Vec<BeatLink>,
}

/// What it says of one upper master.
#[derive(Serialize, Deserialize)]
pub struct BeatLink {
    /// As in `syndic_master`.
    pub name: String,
    pub is_flowing: bool,
    /// The age of the oldest item in its queue.
    pub backlog_ms: u64,
    /// Since the last beat.
    pub delivered: Vec<Receipt>,
}

/// Stands for one return or event of the lower bus, in each relay alike: a hash, and its time in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Receipt(u64, u64);

/// Signs beats and opens them.
pub struct BeatKey(PKey<Private>);

impl Receipt {
    /// None for what a relay makes by itself.
    pub fn of(item: &Item) -> Option<Self> {
        if item.flags().intersects(ItemFlags::TRANSIENT | ItemFlags::NOT_RUN) {
            return None;
        }
        let hash = match item.kind() {
            ItemKind::Return => ReturnId::new(item.jid_bytes(), item.name_bytes(), item.stamp()).key,
            ItemKind::Event | ItemKind::Verbatim if item.jid().is_empty() => {
                let tag = split_prefix(item.name()).map_or(item.name(), |(_, inner)| inner);
                xxh3_64(tag.as_bytes()) | 1
            }
            _ => return None,
        };
        Some(Self(hash, item.stamp().duration_since(std::time::UNIX_EPOCH).ok()?.as_micros() as u64))
    }

    /// The key of a return has 0 for its low bit.
    pub fn as_return(self) -> Option<ReturnId> {
        (self.0 & 1 == 0).then_some(ReturnId { key: self.0, fired: self.1 / 1000 })
    }
}

impl BeatKey {
    /// Derives it from the text of the cluster's private key.
    pub fn new(cluster_key: &[u8]) -> Option<Self> {
        let secret = openssl::sha::sha256(&[BEAT_TAG.as_bytes(), cluster_key.trim_ascii()].concat());
        PKey::hmac(&secret).ok().map(Self)
    }

    /// The body of the event. It has only text, since returners write JSON.
    pub fn seal(&self, beat: &Beat, now: Now) -> Option<Vec<u8>> {
        let body = rmp_serde::to_vec_named(beat).ok()?;
        let mut data = MapBuilder::new();
        data.put("mac", BASE64_STANDARD.encode(self.mac(&body)?)).put("body", BASE64_STANDARD.encode(body));
        Some(Event::body(BEAT_TAG, &data.put("_stamp", format_stamp(now.wall)).finish()))
    }

    pub fn open(&self, fields: &Fields) -> Result<Beat, &'static str> {
        let part = |name| BASE64_STANDARD.decode(fields.text(name)?).ok();
        let is_signed = |(body, mac): &(Vec<u8>, Vec<u8>)| {
            self.mac(body).is_some_and(|own| own.len() == mac.len() && openssl::memcmp::eq(&own, mac))
        };
        let (body, _) = part("body")
            .zip(part("mac"))
            .filter(is_signed)
            .ok_or("it is not signed with the cluster's key")?;
        rmp_serde::from_slice(&body)
            .ok()
            .filter(|beat: &Beat| beat.v == VERSION)
            .ok_or("it is of another version")
    }

    fn mac(&self, body: &[u8]) -> Option<Vec<u8>> {
        Signer::new(MessageDigest::sha256(), &self.0).ok()?.sign_oneshot_to_vec(body).ok()
    }
}
