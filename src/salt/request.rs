//! An encrypted request to an upper master, and what became of it.

/// What the relay asks of an upper master. Sealing adds `cmd`, `id`, `nonce`, `ts` and `tok`.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    pub command: &'static str,
    /// How many key and value pairs `body` holds.
    pub fields: u32,
    pub body: Vec<u8>,
}

/// What became of a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The master's handler ran to its end.
    Done,
    /// The handler failed part of the way through.
    Raised,
    /// The master did nothing with it, so sending it again repeats nothing.
    NotProcessed(String),
    /// It was lost in flight, so sending it again may repeat it.
    Unknown(String),
}

/// Leaves the body out, since payloads stay out of logs.
impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} bytes", self.command, self.body.len())
    }
}
