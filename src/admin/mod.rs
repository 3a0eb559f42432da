//! Read-only views of the running relay, served on its socket and on `admin_listen`, and a client for them.

pub mod client;
mod metrics;
mod page;
mod routes;
mod server;
pub mod socket;
pub mod terminal;
#[cfg(test)]
mod tests;

pub use routes::RelayView;
pub use server::serve;
