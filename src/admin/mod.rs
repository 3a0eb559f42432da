//! What `admin_listen` shows: read-only views of a [`Status`](crate::status::Status), and a client for them.

pub mod client;
mod metrics;
mod page;
mod routes;
mod server;
pub mod terminal;
#[cfg(test)]
mod tests;

pub use server::serve;
