//! Tests that run the built binary and need no Salt. They share one executable, since each costs a link.

mod captures;
mod doctor;
mod flags;
mod recovery;
mod settings;
mod support;
