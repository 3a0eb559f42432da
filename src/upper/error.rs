//! Why a link is not up.

use std::io;
use std::path::PathBuf;

use super::identity::KeyError;
use crate::process::exit;
use crate::salt::inquiry::Disagreement;
use crate::salt::signin::BadAnswer;
use crate::status::LinkState;

/// Why a link is not up. Its text is what the log, `status` and `doctor` show, so it names the cure.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Answer(#[from] BadAnswer),
    #[error("{0}")]
    Algorithms(Disagreement),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the relay's key is pending; run `salt-key -a {id}` on the upper master (fingerprint {finger})")]
    Pending { id: String, finger: String },
    #[error(
        "the master rejected the relay's key, or holds another under its id; run `salt-key -d {id}` there, then \
         accept the key when the relay offers it again"
    )]
    Rejected { id: String },
    #[error("the master is full; raise its max_minions")]
    Full,
    #[error("the master's key has the fingerprint {offered}, which is not the syndic_finger {expected}")]
    WrongFinger { expected: String, offered: String },
    #[error(
        "the master's key has changed: {} pins {pinned}, but the master offers {offered}; if that is the right \
         key, copy the master's master.pub to {}", .file.display(), .own_file.display()
    )]
    KeyChanged { file: PathBuf, own_file: PathBuf, pinned: String, offered: String },
    #[error(
        "the master does not accept the relay's key, and its answer is not signed by the key that {} pins, \
         {pinned}; if the master has a new key, copy its master.pub to {}", .file.display(), .own_file.display()
    )]
    ForeignDenial { file: PathBuf, own_file: PathBuf, pinned: String },
    #[error(
        "verify_master_pubkey_sign is set, but the master does not sign its key; set master_sign_pubkey there"
    )]
    NotEndorsed,
    #[error("the signature on the master's key is not by {}; copy that file from the master", .0.display())]
    BadEndorsement(PathBuf),
}

impl LinkError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::WrongFinger { .. } => exit::WRONG_FINGERPRINT,
            Self::Rejected { .. } => exit::KEY_REJECTED,
            _ => exit::FAILURE,
        }
    }

    /// The state of a link that has met this error. In any but `Connecting`, someone has to act.
    pub fn state(&self) -> LinkState {
        match self {
            Self::Answer(BadAnswer::Algorithm | BadAnswer::Cipher { .. }) => LinkState::Rejected,
            Self::Io(_) | Self::Answer(_) => LinkState::Connecting,
            Self::Pending { .. } => LinkState::Pending,
            _ => LinkState::Rejected,
        }
    }

    pub(super) fn is_timeout(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::TimedOut)
    }
}
