//! The relay's own key pair, in the files that `salt-syndic` uses.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::config::Settings;
use crate::salt::crypto::{PrivateKey, PublicKey, nonce};
use crate::salt::signin::Credentials;

/// The id and key pair with which the relay signs in to every upper master.
pub struct Identity {
    pub credentials: Credentials,
    pub public_key: PublicKey,
}

/// A key file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", .path.display())]
pub struct KeyError {
    action: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl Identity {
    /// Reads the private key, or makes it and the public one.
    pub fn load_or_create(settings: &Settings) -> Result<Rc<Self>, KeyError> {
        let private = settings.key_file();
        if !private.try_exists().map_err(KeyError::on("read", &private))? {
            let pem = PrivateKey::generate(settings.link.suite.signing.key_type(), settings.link.keysize)
                .and_then(|key| key.to_pem());
            let pem = pem.map_err(|error| KeyError::on("make", &private)(io::Error::other(error)))?;
            // Linking fails if a minion on this host has made the key meanwhile, and then that key stands.
            match write_whole(&private, &pem, 0o400, |from, to| fs::hard_link(from, to)) {
                Err(error) if error.cause.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => tracing::info!("Made the key {}", private.display()),
            }
        }
        let identity = Self::load(settings)?;
        let public = private.with_extension("pub");
        // One that is left of an earlier key would keep salt-syndic from signing in.
        if read_public(&public).ok().as_ref() != Some(&identity.public_key)
            && let Err(error) = write_public(&public, &identity.public_key)
        {
            tracing::warn!("{error}");
        }
        Ok(identity)
    }

    /// Reads the private key, and writes nothing.
    pub fn load(settings: &Settings) -> Result<Rc<Self>, KeyError> {
        let link = &settings.link;
        let path = settings.key_file();
        let pem = fs::read(&path).map_err(KeyError::on("read", &path))?;
        let unusable = |_| KeyError::not_a_key(&path, "a private key without a passphrase");
        let key = PrivateKey::from_pem(&pem).map_err(unusable)?;
        let (found, wanted) = (key.key_type(), link.suite.signing.key_type());
        if found != wanted {
            let why = format!(
                "it is not of the key_type {wanted}, but {found}; to get a new key, move it away, and delete \
                 the old one on each upper master"
            );
            return Err(KeyError::on("use", &path)(io::Error::new(io::ErrorKind::InvalidInput, why)));
        }
        let public_key = key.public().map_err(unusable)?;
        // The master compares text, so an existing file goes as it is written.
        let written = fs::read_to_string(path.with_extension("pub")).ok();
        let written =
            written.filter(|text| PublicKey::from_pem(text.as_bytes()).is_ok_and(|key| key == public_key));
        let public_pem = written.as_deref().unwrap_or(public_key.pem());

        let mut credentials =
            Credentials::new(&settings.id, key, public_pem, link.suite).map_err(unusable)?;
        credentials.autosign_grains = link.autosign_grains.clone();
        Ok(Rc::new(Self { credentials, public_key }))
    }
}

impl KeyError {
    fn on(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, path: path.into(), cause }
    }

    fn not_a_key(path: &Path, kind: &str) -> Self {
        Self::on("use", path)(io::Error::new(io::ErrorKind::InvalidData, format!("it is not {kind}")))
    }

    pub fn is_missing(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

pub fn read_public(path: &Path) -> Result<PublicKey, KeyError> {
    let pem = fs::read(path).map_err(KeyError::on("read", path))?;
    PublicKey::from_pem(&pem).map_err(|_| KeyError::not_a_key(path, "a public key"))
}

pub(super) fn write_public(path: &Path, key: &PublicKey) -> Result<(), KeyError> {
    write_whole(path, key.pem().as_bytes(), 0o644, |from, to| fs::rename(from, to))
}

/// Writes beside `path` and lets `install` put the file in place, so that a crash leaves no half of a key.
fn write_whole(
    path: &Path,
    content: &[u8],
    mode: u32,
    install: fn(&Path, &Path) -> io::Result<()>,
) -> Result<(), KeyError> {
    let draft = path.with_file_name(format!(".{}", nonce()));
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        install(&draft, path)
    };
    let written = write();
    let _ = fs::remove_file(&draft);
    written.map_err(KeyError::on("write", path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::salt::crypto::{KeyType, SigningAlgorithm};

    #[test]
    fn a_key_is_made_once_and_only_its_owner_can_read_it() {
        let root = tempfile::tempdir().unwrap();
        let settings = Settings::for_tests(&root);
        assert!(Identity::load(&settings).err().unwrap().is_missing());
        let made = Identity::load_or_create(&settings).unwrap();
        assert_eq!(Identity::load_or_create(&settings).unwrap().public_key, made.public_key);
        let pki = &settings.link.pki_dir;
        assert_eq!(read_public(&pki.join("minion.pub")).unwrap(), made.public_key);
        assert_eq!(fs::metadata(pki.join("minion.pem")).unwrap().permissions().mode() & 0o777, 0o400);
        assert_eq!(fs::read_dir(pki).unwrap().count(), 2);
    }

    #[test]
    fn an_id_of_its_own_comes_with_a_key_of_its_own() {
        let root = tempfile::tempdir().unwrap();
        let shared = Settings::for_tests(&root);
        let own = Settings { id: "site.eu".into(), ..shared.clone() };
        let [minions, relays] = [&shared, &own].map(|settings| Identity::load_or_create(settings).unwrap());
        assert_ne!(minions.public_key, relays.public_key);
        assert_eq!(Identity::load(&shared).unwrap().public_key, minions.public_key);
        let written = read_public(&own.link.pki_dir.join("syndic-relay.site.eu.pub"));
        assert_eq!(written.unwrap(), relays.public_key);
    }

    #[test]
    fn a_key_of_another_type_is_named_and_once_it_is_gone_both_files_are_new() {
        let root = tempfile::tempdir().unwrap();
        let mut settings = Settings::for_tests(&root);
        Identity::load_or_create(&settings).unwrap();
        settings.link.suite.signing = SigningAlgorithm::MlDsa65;
        let error = Identity::load_or_create(&settings).err().unwrap().to_string();
        assert!(error.contains("minion.pem: it is not of the key_type mldsa65, but rsa"), "{error}");
        fs::remove_file(settings.key_file()).unwrap();
        let made = Identity::load_or_create(&settings).unwrap();
        assert_eq!(made.public_key.key_type(), KeyType::MlDsa65);
        assert_eq!(read_public(&settings.link.pki_dir.join("minion.pub")).unwrap(), made.public_key);
    }

    #[test]
    fn a_damaged_key_is_named_and_not_replaced() {
        let root = tempfile::tempdir().unwrap();
        let settings = Settings::for_tests(&root);
        let path = settings.link.pki_dir.join("minion.pem");
        fs::create_dir_all(&settings.link.pki_dir).unwrap();
        fs::write(&path, "damaged").unwrap();
        assert_eq!(Identity::load_or_create(&settings).err().unwrap().path, path);
        assert_eq!(fs::read(path).unwrap(), b"damaged");
    }
}
