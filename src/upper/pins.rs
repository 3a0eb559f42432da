//! Which key an upper master must have.
//!
//! `salt-syndic` pins one key for all upper masters in `syndic_master.pub`. That file is always kept, for a way
//! back. With several masters, each one that is met for the first time also gets `syndic_master.<name>.pub`, which
//! wins. A `syndic_master.pub` that is a copy of none of those was inherited, and binds each master that has no
//! file of its own.
//!
//! As in Salt 3008.7, `syndic_finger` outranks a pin: while it is set, a pinned key that it does not name binds nobody.

use std::path::{Path, PathBuf};

use super::error::LinkError;
use super::identity::{KeyError, read_public, write_public};
use crate::config::{HashType, LinkSettings, Settings, UpperMaster, file_name_for};
use crate::salt::crypto::PublicKey;
use crate::salt::signin::Signed;

/// The pin of one master. The files are read at each sign-in, so a corrected one needs no restart. Every call
/// blocks.
pub struct Pins {
    link: LinkSettings,
    shared: PathBuf,
    own: PathBuf,
    /// The own files of the other upper masters.
    others: Vec<PathBuf>,
}

impl Pins {
    pub fn new(settings: &Settings, master: &UpperMaster) -> Self {
        let file = |master: &UpperMaster| {
            settings.link.pki_dir.join(format!("syndic_master.{}.pub", file_name_for(&master.name)))
        };
        Self {
            link: settings.link.clone(),
            shared: settings.link.pki_dir.join("syndic_master.pub"),
            own: file(master),
            others: settings.uppers.iter().filter(|other| other.name != master.name).map(file).collect(),
        }
    }

    /// The key that binds this master, and the file that holds it.
    pub fn pinned(&self) -> Result<Option<(PublicKey, &Path)>, KeyError> {
        let stands = |key: &PublicKey| self.link.fingers.is_empty() || self.is_listed(key);
        if let Some(key) = read_if_present(&self.own)? {
            return Ok(stands(&key).then_some((key, &self.own)));
        }
        let is_anothers = |key: &PublicKey| {
            self.others.iter().any(|file| read_public(file).is_ok_and(|other| other == *key))
        };
        Ok(read_if_present(&self.shared)?
            .filter(|key| stands(key) && !is_anothers(key))
            .map(|key| (key, &*self.shared)))
    }

    /// Decides whether to trust the key that signed a session. True means that the key is yet to be pinned.
    pub fn judge(&self, key: &PublicKey, endorsement: Option<&Signed>) -> Result<bool, LinkError> {
        let link = &self.link;
        let pinned = self.pinned()?;
        let is_pinned = pinned.as_ref().is_some_and(|(pinned, _)| pinned == key);
        let is_listed = self.is_listed(key);
        let offered = || fingerprint(key, link.hash_type);
        if link.verify_master_pubkey_sign {
            let endorsement = endorsement.ok_or(LinkError::NotEndorsed)?;
            let signer = link.pki_dir.join(format!("{}.pub", link.master_sign_key_name));
            if (!is_pinned || link.always_verify_signature) && !endorsement.is_by(&read_public(&signer)?) {
                return Err(LinkError::BadEndorsement(signer));
            }
        } else if !is_pinned && let Some((pinned, file)) = pinned {
            // An inherited pin may be another master's, which syndic_finger can settle.
            if !(is_listed && file != self.target()) {
                let pinned = fingerprint(&pinned, link.hash_type);
                let own_file = self.target().into();
                return Err(LinkError::KeyChanged {
                    file: file.into(),
                    own_file,
                    pinned,
                    offered: offered(),
                });
            }
        }
        if !is_listed && !link.fingers.is_empty() {
            return Err(LinkError::WrongFinger { expected: link.fingers.join(" or "), offered: offered() });
        }
        Ok(!is_pinned)
    }

    /// Checks that a denial comes from the pinned master, if there is one.
    pub fn check_denial(&self, denial: &Signed) -> Result<(), LinkError> {
        match self.pinned()? {
            Some((key, file)) if !denial.is_by(&key) => Err(LinkError::ForeignDenial {
                file: file.into(),
                own_file: self.target().into(),
                pinned: fingerprint(&key, self.link.hash_type),
            }),
            _ => Ok(()),
        }
    }

    /// Pins a key that [`judge`](Self::judge) has passed, and gives the file that holds it.
    pub fn pin(&self, key: &PublicKey) -> Result<&Path, KeyError> {
        let shared = read_if_present(&self.shared)?;
        let follows = shared.is_none() || shared == read_if_present(&self.own)?;
        write_public(self.target(), key)?;
        if follows && self.target() != self.shared {
            write_public(&self.shared, key)?;
        }
        Ok(self.target())
    }

    /// Whether `syndic_finger` names the key, with or without colons.
    fn is_listed(&self, key: &PublicKey) -> bool {
        let digits = |finger: &String| finger.replace(':', "");
        let forms = key.fingerprints(self.link.hash_type.digest()).map(|form| digits(&form));
        self.link.fingers.iter().any(|finger| forms.contains(&digits(finger)))
    }

    /// Where this master's key belongs.
    fn target(&self) -> &Path {
        if self.others.is_empty() && !self.own.exists() { &self.shared } else { &self.own }
    }
}

/// A key's fingerprint in both of the forms that `salt-key` prints.
pub fn fingerprint(key: &PublicKey, hash: HashType) -> String {
    let [classic, whole_file, _] = key.fingerprints(hash.digest());
    format!("{classic} (on 3008 before 3008.7: {whole_file})")
}

fn read_if_present(path: &Path) -> Result<Option<PublicKey>, KeyError> {
    match read_public(path) {
        Err(error) if error.is_missing() => Ok(None),
        read => read.map(Some),
    }
}

#[cfg(test)]
mod tests;
