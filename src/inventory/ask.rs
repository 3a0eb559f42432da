//! The job with which an engine asks relays for their inventories.

use serde::{Deserialize, Serialize};

use crate::salt::msgpack::{Fields, Value};

/// No minion has this function, and the job's target is an empty list.
pub const ASK_FUNCTION: &str = "syndic_relay.inventory";

/// The end of the tag `syndic/<id>/doctor`, which makes an engine ask that relay at once.
pub const DOCTOR_EVENT: &str = "doctor";

/// The version of the messages, in both directions.
pub(super) const VERSION: u32 = 1;

const LONGEST_NONCE: usize = 64;

/// What an engine wants of one site, and what it can tell that site.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// The ids of the relays from the one that reads this down to the one that is to answer.
    pub path: Vec<String>,
    /// Whether a relay has passed it on, so that the engine is not on the next master.
    #[serde(default)]
    pub is_passed_on: bool,
    /// Whether the policy of a relay on the way keeps grains from the master that asks.
    #[serde(default)]
    pub is_without_grains: bool,
    pub nonce: String,
    /// How far the engine has read.
    pub cursor: Option<Cursor>,
    /// Given once it has read to the end. Unlike the cursor, it holds across a restart of the relay.
    pub digest: Option<u64>,
    /// Whether its master has taken every minion that it has read of, here and further down.
    pub is_complete: bool,
    /// Whether its master may have a minion that shares the relay's id.
    pub has_twin: bool,
    /// Whether another relay serves the same site.
    #[serde(default)]
    pub has_partner: bool,
    /// Those partners whose ids no minion has, and whose minions its master knows.
    #[serde(default)]
    pub idle_ids: Vec<String>,
    pub page_bytes: usize,
}

/// A place in the changes of a roster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Differs in each run of a relay, and after it has forgotten who was removed.
    pub epoch: u32,
    pub version: u32,
}

/// The job's one argument.
#[derive(Serialize, Deserialize)]
struct AskList {
    v: u32,
    asks: Vec<Ask>,
}

impl Ask {
    /// The asks in a publication of [`ASK_FUNCTION`], for this relay and for others.
    pub fn all_in(job: &Fields) -> Result<Vec<Self>, String> {
        // An ask says what the master knows, and callers get less help for it.
        if job.get("auth_list").is_some_and(Value::is_truthy) || job.get("id").is_some() {
            return Err(
                "only the master itself may ask for the inventory, not a limited user or a minion".into()
            );
        }
        let list = job.get("arg").and_then(|arguments| arguments.items().next());
        let version = list.and_then(|list| list.get("v")?.as_i64());
        let (Some(list), true) = (list, version == Some(VERSION.into())) else {
            return Err(format!(
                "it is no ask for the inventory of version {VERSION}, as the extension sends"
            ));
        };
        let AskList { asks, .. } =
            rmp_serde::from_slice(list.raw()).map_err(|_| "its asks cannot be read")?;
        Ok(asks.into_iter().filter(|ask| ask.nonce.len() <= LONGEST_NONCE).collect())
    }

    /// The packed argument of a job with these asks.
    pub fn argument(asks: Vec<Self>) -> Vec<u8> {
        rmp_serde::to_vec_named(&AskList { v: VERSION, asks }).expect("a Vec takes every write")
    }
}
