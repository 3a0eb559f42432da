//! A file of frames, each written whole or not at all.
//!
//! ```text
//! length u32 | CRC-32 of the length and the frame u32 | frame
//! ```
//!
//! Integers are little-endian. Reading stops at the first frame that is torn or corrupt.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Journal {
    path: PathBuf,
    /// Open from [`Self::replace`] until a write fails, after which the end of the file is not to be trusted.
    file: Option<File>,
    appended_bytes: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct JournalContents {
    pub frames: Vec<Vec<u8>>,
    /// Whether something follows them that is no frame.
    pub is_damaged: bool,
}

impl Journal {
    pub(super) fn at(path: PathBuf) -> Self {
        Self { path, file: None, appended_bytes: 0 }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A missing file has no frames.
    pub fn read(&self) -> io::Result<JournalContents> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let (mut frames, mut rest) = (Vec::new(), &bytes[..]);
        while let Some((frame, after)) = split_frame(rest) {
            frames.push(frame.to_vec());
            rest = after;
        }
        Ok(JournalContents { frames, is_damaged: !rest.is_empty() })
    }

    /// Whether the next write must be [`Self::replace`]: at first, after a failure, and once `most_bytes` have been
    /// appended.
    pub fn needs_replacing(&self, most_bytes: usize) -> bool {
        self.file.is_none() || self.appended_bytes > most_bytes
    }

    /// Durably makes this the only frame.
    pub fn replace(&mut self, frame: &[u8]) -> io::Result<()> {
        self.file = None;
        let draft = self.path.with_extension("tmp");
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let mut file = options.open(&draft)?;
        file.write_all(&framed(frame))?;
        file.sync_data()?;
        fs::rename(&draft, &self.path)?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
        (self.file, self.appended_bytes) = (Some(file), 0);
        Ok(())
    }

    /// The frame outlives the process at once. With `sync` it outlives a loss of power too.
    pub fn append(&mut self, frame: &[u8], sync: bool) -> io::Result<()> {
        let mut file = self.file.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        file.write_all(&framed(frame))?;
        if sync {
            file.sync_data()?;
        }
        self.file = Some(file);
        self.appended_bytes += frame.len() + 8;
        Ok(())
    }
}

fn framed(frame: &[u8]) -> Vec<u8> {
    let length = (frame.len() as u32).to_le_bytes();
    [&length, &checksum(&length, frame), frame].concat()
}

fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (stated, rest) = rest.split_first_chunk()?;
    let (frame, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    (checksum(length, frame) == *stated).then_some((frame, rest))
}

/// It covers the length, so that a run of zeros is no frame.
fn checksum(length: &[u8; 4], frame: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(length);
    hasher.update(frame);
    hasher.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_anywhere_or_padded_with_zeros_keeps_its_whole_frames() {
        let root = tempfile::tempdir().unwrap();
        let mut journal = Journal::at(root.path().join("test.v1"));
        journal.replace(b"replaced").unwrap();
        journal.replace(b"one").unwrap();
        journal.append(b"two", false).unwrap();
        let whole = fs::read(journal.path()).unwrap();
        assert_eq!(hex::encode(&whole), "03000000009aa9296f6e650300000097960f4274776f");
        for end in 0..=whole.len() {
            fs::write(journal.path(), [&whole[..end], &[0; 20]].concat()).unwrap();
            let frames = [b"one".to_vec(), b"two".to_vec()][..end / 11].to_vec();
            assert_eq!(journal.read().unwrap(), JournalContents { frames, is_damaged: true });
        }
    }
}
