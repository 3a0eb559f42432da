//! Read-only views of the running relay and of the fleet, a server for them, and a client.

pub mod client;
mod columns;
mod families;
pub mod fleet;
mod metrics;
mod page;
mod reply;
mod routes;
mod server;
pub mod socket;
pub mod terminal;
#[cfg(test)]
mod tests;

pub use routes::RelayView;
pub use server::serve;
