//! A file of frames, each written whole or not at all.
//!
//! ```text
//! length u32 | CRC-32 of the length and the frame u32 | frame
//! ```
//!
//! Integers are little-endian. Reading stops at the first frame that is torn or corrupt.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::recovery::folder::DiskFolder;

/// One such file. It grows by a frame at a time, and now and then is replaced by a single frame that sums it up.
pub struct Journal {
    folder: Arc<dyn DiskFolder>,
    name: &'static str,
    /// Known from [`Self::replace`] until a write fails, after which the end of the file is not to be trusted.
    length: Option<u64>,
    appended_bytes: usize,
}

/// What a journal holds.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct JournalContents {
    pub frames: Vec<Vec<u8>>,
    /// Whether something follows them that is no frame.
    pub is_damaged: bool,
}

impl Journal {
    pub fn new(folder: Arc<dyn DiskFolder>, name: &'static str) -> Self {
        Self { folder, name, length: None, appended_bytes: 0 }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(self.name)
    }

    /// A missing file has no frames.
    pub fn read(&self) -> io::Result<JournalContents> {
        let bytes = match self.folder.read(self.name) {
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
        self.length.is_none() || self.appended_bytes > most_bytes
    }

    /// Durably makes this the only frame.
    pub fn replace(&mut self, frame: &[u8]) -> io::Result<()> {
        self.length = None;
        let (bytes, draft) = (framed(frame), PathBuf::from(self.name).with_extension("tmp"));
        self.folder.replace(self.name, &draft.to_string_lossy(), &bytes)?;
        self.folder.sync_names()?;
        (self.length, self.appended_bytes) = (Some(bytes.len() as u64), 0);
        Ok(())
    }

    /// The frame outlives the process at once. With `sync` it outlives a loss of power too.
    pub fn append(&mut self, frame: &[u8], sync: bool) -> io::Result<()> {
        let length = self.length.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        let bytes = framed(frame);
        self.folder.append(self.name, length, &bytes, sync)?;
        self.length = Some(length + bytes.len() as u64);
        self.appended_bytes += bytes.len();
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
    use std::fs;

    use super::*;
    use crate::recovery::folder::RealFolder;

    #[test]
    fn a_file_cut_anywhere_or_padded_with_zeros_keeps_its_whole_frames() {
        let root = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(Arc::new(RealFolder::open(root.path()).unwrap()), "test.v1");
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
