//! Asking the lower master to publish a job.

/// A job for the lower master.
#[derive(Clone, PartialEq, Eq)]
pub struct Publish {
    /// How many key and value pairs `body` holds.
    pub fields: u32,
    /// Each field of the load but `cmd` and `key`.
    pub body: Vec<u8>,
    /// Whether `auth_list` limits the job. The master enforces that only under the key of its own user.
    pub restricted: bool,
}

/// What became of a [`Publish`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Published {
    Accepted {
        minions: Vec<String>,
    },
    /// No minion matches the target, and nothing was sent.
    NoMatch,
    /// `name` is Salt's for the error, such as `AuthorizationError`.
    Refused {
        name: String,
        message: String,
    },
    /// The job was surely not published, and may be tried again.
    Unreachable(String),
    /// The job may have been published.
    Unknown(String),
}

/// Leaves the body out, since payloads stay out of logs.
impl std::fmt::Debug for Publish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a job of {} bytes", self.body.len())
    }
}
