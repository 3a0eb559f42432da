//! The files of the quarantine. Every call blocks.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const MAX_RETURNS: usize = 10_000;
const EXTENSION: &str = "v1";
/// More than any event that is read from the bus.
const MAX_FILE_BYTES: u64 = 65 << 20;

/// The folder of returns that are held back, and its limit.
#[derive(Debug, Clone)]
pub struct Quarantine {
    dir: PathBuf,
    max_bytes: u64,
}

/// The content of one file in the quarantine.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuarantinedReturn {
    pub time: u64,
    pub violations: Vec<String>,
    #[serde(with = "serde_bytes")]
    pub event: Vec<u8>,
}

/// Names one held return. It is random, so the id of one that was dropped never comes to mean another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuarantineId(u64);

impl Quarantine {
    /// It may take a quarter of `spool_max_bytes`, on top of the spool.
    pub fn new(spool_dir: &Path, spool_max_bytes: u64) -> Self {
        Self { dir: spool_dir.join("quarantine"), max_bytes: spool_max_bytes / 4 }
    }

    /// Stores each return, and says what became of it. A full quarantine keeps what it has.
    pub fn hold(&self, returns: &[QuarantinedReturn]) -> Vec<io::Result<QuarantineId>> {
        // Counted anew each time, since an operator may have made room.
        let usage = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir).and_then(|()| {
            let sizes = self.ids()?.into_iter().filter_map(|id| self.path(id).metadata().ok());
            Ok(sizes.fold((0, 0), |(count, bytes), file| (count + 1, bytes + file.len())))
        });
        let (mut count, mut bytes) = match usage {
            Ok(usage) => usage,
            Err(error) => {
                return returns
                    .iter()
                    .map(|_| Err(io::Error::new(error.kind(), error.to_string())))
                    .collect();
            }
        };
        let hold = |held: &QuarantinedReturn| {
            let packed = rmp_serde::to_vec_named(held).map_err(io::Error::other)?;
            let size = 4 + packed.len() as u64;
            if count >= MAX_RETURNS || bytes + size > self.max_bytes {
                let message = format!("the quarantine is full, with {count} returns in {bytes} bytes");
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
            }
            let id = self.write(&packed)?;
            (count, bytes) = (count + 1, bytes + size);
            Ok(id)
        };
        returns.iter().map(hold).collect()
    }

    /// Oldest first.
    pub fn ids(&self) -> io::Result<Vec<QuarantineId>> {
        let files = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files?,
        };
        let mut found = Vec::new();
        for file in files {
            let file = file?;
            let id = file
                .file_name()
                .to_str()
                .and_then(|name| name.strip_suffix(".v1")?.parse::<QuarantineId>().ok());
            found.extend(id.map(|id| (file.metadata().and_then(|file| file.modified()).ok(), id)));
        }
        found.sort();
        Ok(found.into_iter().map(|(_, id)| id).collect())
    }

    pub fn read(&self, id: QuarantineId) -> io::Result<QuarantinedReturn> {
        let mut bytes = Vec::new();
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW).open(self.path(id));
        file.map_err(absent)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        let intact = bytes
            .split_first_chunk()
            .filter(|(sum, rest)| u32::from_le_bytes(**sum) == crc32fast::hash(rest));
        let held = intact.and_then(|(_, packed)| rmp_serde::from_slice(packed).ok());
        held.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its file is damaged"))
    }

    pub fn remove(&self, id: QuarantineId) -> io::Result<()> {
        fs::remove_file(self.path(id)).map_err(absent)
    }

    fn write(&self, packed: &[u8]) -> io::Result<QuarantineId> {
        let id = QuarantineId(fastrand::u64(..1 << 48));
        // There is one writer, so one name does, and a crash leaves at most one such file.
        let unfinished = self.dir.join("new.tmp");
        let _ = fs::remove_file(&unfinished);
        let written = File::options().write(true).create_new(true).mode(0o600).open(&unfinished).and_then(
            |mut file| {
                file.write_all(&crc32fast::hash(packed).to_le_bytes())?;
                file.write_all(packed)?;
                file.sync_data()?;
                fs::rename(&unfinished, self.path(id))
            },
        );
        written.map(|()| id).inspect_err(|_| drop(fs::remove_file(&unfinished)))
    }

    pub(super) fn path(&self, id: QuarantineId) -> PathBuf {
        self.dir.join(format!("{id}.{EXTENSION}"))
    }
}

fn absent(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "no such return is in quarantine"),
        _ => error,
    }
}

impl std::fmt::Display for QuarantineId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl FromStr for QuarantineId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text);
        id.ok_or("an id is 12 hex digits, as `quarantine list` prints it")
    }
}
