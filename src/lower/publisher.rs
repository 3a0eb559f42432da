//! Publishing jobs on the lower master.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{Uid, User};

use crate::config::Settings;
use crate::process::disk;
use crate::salt::publish::{AUTHENTICATION_ERROR, AUTHORIZATION_ERROR, Publish, Published, ping_message};
use crate::transport::{Endpoint, Failure, Pool, max_request_bytes};

/// A client of the lower master's request port, as Salt's own `LocalClient` is.
pub struct Publisher {
    pool: Pool,
    keys: KeyFiles,
    max_bytes: usize,
    timeout: Duration,
}

/// The files that hold keys under which the lower master publishes. Every call blocks.
#[derive(Clone)]
struct KeyFiles {
    /// The key of the master's own user, the only one under which the master enforces `auth_list`.
    master_key: PathBuf,
    /// The key of the account that the relay runs as.
    own_key: Option<PathBuf>,
}

impl Publisher {
    pub fn new(settings: &Settings) -> Self {
        let lower = &settings.lower;
        let key_file = |user: &str| lower.cachedir.join(format!(".{user}_key"));
        let own_key = User::from_uid(Uid::effective()).ok().flatten().map(|user| key_file(&user.name));
        Self {
            pool: Pool::new(Endpoint::lower(lower)),
            keys: KeyFiles { master_key: key_file(&lower.user), own_key },
            max_bytes: max_request_bytes(lower.transport),
            timeout: settings.relay.request_timeout,
        }
    }

    /// Whether the master's request port answers. Nothing is published.
    pub async fn ping(&self) -> bool {
        let Ok(lease) = self.pool.lease().await else { return false };
        lease.exchange(ping_message(), self.timeout).await.is_ok()
    }

    pub async fn publish(&self, job: &Publish) -> Published {
        if job.body.len() > self.max_bytes {
            let message = format!("the job is over the {} bytes that the lower master takes", self.max_bytes);
            return Published::refused("PublishError", message);
        }
        let mut refused: Option<(String, Published)> = None;
        loop {
            let lease = match self.pool.lease().await {
                Ok(lease) => lease,
                Err(error) => return Published::Unreachable(error.to_string()),
            };
            // A 3006 master makes a new key at each start, so the file is read after connecting, for each job.
            let (keys, restricted) = (self.keys.clone(), job.restricted);
            let key = match disk::PUBLISH_KEY.run(move || Ok(keys.key(restricted))).await {
                Ok(Ok(key)) => key,
                Ok(Err(verdict)) => return verdict,
                Err(error) => return Published::Unreachable(error.to_string()),
            };
            if let Some((_, verdict)) = refused.take_if(|(tried, _)| *tried == key) {
                return verdict;
            }
            let verdict = match lease.exchange(job.message(&key), self.timeout).await {
                Ok(reply) => Published::read(&reply),
                Err(Failure::NotSent(error)) => Published::Unreachable(error.to_string()),
                Err(Failure::Unanswered(error)) => Published::Unknown(error.to_string()),
            };
            if refused.is_some() || !verdict.is_refused_as(AUTHENTICATION_ERROR) {
                return verdict;
            }
            refused = Some((key, verdict));
        }
    }

    /// The key of the master's own user.
    pub fn master_key(&self) -> io::Result<String> {
        self.keys.master_key()
    }
}

impl KeyFiles {
    fn master_key(&self) -> io::Result<String> {
        let unreadable = |error| format!("cannot read {}: {error}", self.master_key.display());
        read_key(&self.master_key).map_err(|error| io::Error::new(error.kind(), unreadable(error)))
    }

    fn key(&self, restricted: bool) -> Result<String, Published> {
        let error = match self.master_key() {
            Ok(key) => return Ok(key),
            Err(error) => error,
        };
        let why = error.to_string();
        match self.own_key.as_ref().and_then(|file| read_key(file).ok()) {
            Some(key) if !restricted => Ok(key),
            Some(_) => Err(Published::refused(
                AUTHORIZATION_ERROR,
                format!("the lower master enforces a user's limits only under its own user's key; {why}"),
            )),
            // A master that is starting has yet to write it.
            None if error.kind() == io::ErrorKind::NotFound => Err(Published::Unreachable(why)),
            None => Err(Published::refused(AUTHENTICATION_ERROR, why)),
        }
    }
}

fn read_key(file: &Path) -> io::Result<String> {
    let key = std::fs::read_to_string(file)?;
    if key.is_empty() { Err(io::Error::new(io::ErrorKind::NotFound, "it is empty")) } else { Ok(key) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limited_job_goes_only_under_the_key_of_the_masters_user() {
        let root = tempfile::tempdir().unwrap();
        let [master_key, own_key] = ["master", "own"].map(|name| root.path().join(name));
        let keys = KeyFiles { master_key: master_key.clone(), own_key: Some(own_key.clone()) };
        assert!(matches!(keys.key(true), Err(Published::Unreachable(_))));
        std::fs::write(own_key, "own").unwrap();
        assert_eq!(keys.key(false).unwrap(), "own");
        assert!(keys.key(true).unwrap_err().is_refused_as(AUTHORIZATION_ERROR));
        std::fs::write(master_key, "master").unwrap();
        assert_eq!([false, true].map(|restricted| keys.key(restricted).unwrap()), ["master"; 2]);
    }
}
