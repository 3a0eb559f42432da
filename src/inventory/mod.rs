//! The site's minions and their grains, as the extension's engine on an upper master gets them.
//!
//! Say that the relay `eu` is above the relay `fra1`, and that the engine wants to know the minions of `fra1`:
//!
//! | Step | Who | Does |
//! |---|---|---|
//! | 1 | The engine | Publishes an [`Ask`] with the path `[eu, fra1]`, a nonce, and the [`Cursor`] that it has |
//! | 2 | `eu` | Publishes it on its own master, with the path `[fra1]` |
//! | 3 | `fra1` | Brings its [`Roster`] up to date, and fires a page of what follows the cursor, as a [`Proof`] |
//! | 4 | `eu` | Checks that against the key that its master has for `fra1`, and wraps it in a proof of its own |
//! | 5 | The engine | Checks the proof of `eu` and the nonce, and asks again unless the page was the last |
//!
//! So a relay keeps nothing of the sites below it. docs/extension.md has the format of each message.

mod ask;
mod grains;
mod page;
mod proof;
mod roster;
mod task;
#[cfg(test)]
pub(crate) mod tests;

pub use ask::{ASK_FUNCTION, Ask, Cursor, DOCTOR_EVENT};
pub use grains::SITE_GRAIN;
pub use proof::{PROOF_EVENT, Proof};
pub use roster::Roster;
pub use task::{InventoryOutcome, InventoryTask};
