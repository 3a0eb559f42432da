//! A disk in memory that can fail, stop in the middle of a write, and lose what was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;

use crate::recovery::folder::DiskFolder;

pub struct PretendFolder(Mutex<FolderState>);

#[derive(Default)]
pub struct FolderState {
    /// Whether each change fails, as on a full disk.
    pub is_failing: bool,
    pub has_failed_a_write: bool,
    /// After this many more steps the process dies, and no further step has any effect.
    pub steps_to_live: Option<u32>,
    pub has_died: bool,
    /// Each name's place in `files`, as it is now and as it would be after a loss of power.
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// The bytes of each file, and how many of them are synced.
    files: Vec<(Vec<u8>, usize)>,
}

impl PretendFolder {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn state(&self) -> MutexGuard<'_, FolderState> {
        self.0.lock().unwrap()
    }
}

impl FolderState {
    /// As the kernel does by itself from time to time.
    pub fn write_back(&mut self) {
        self.synced_names = self.names.clone();
        self.files.iter_mut().for_each(|(bytes, synced)| *synced = bytes.len());
    }

    pub fn lose_power(&mut self, random: &mut Rng) {
        if random.bool() {
            self.names = self.synced_names.clone();
        }
        self.files.iter_mut().for_each(|(bytes, synced)| bytes.truncate(random.usize(*synced..=bytes.len())));
        self.write_back();
    }

    pub fn forget(&mut self, name: &str) {
        self.names.remove(name);
    }

    /// Begins a step that changes the disk.
    fn step(&mut self) -> io::Result<()> {
        self.has_died |= self.steps_to_live == Some(0);
        self.steps_to_live = self.steps_to_live.map(|steps| steps.saturating_sub(1));
        self.has_failed_a_write |= self.is_failing;
        if self.has_died || self.is_failing { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl DiskFolder for PretendFolder {
    fn path(&self) -> &Path {
        Path::new("/pretend")
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let state = self.state();
        Ok(state.files[*state.names.get(name).ok_or(ErrorKind::NotFound)?].0.clone())
    }

    /// Takes three steps: half of the bytes, the rest, and the sync.
    fn append(&self, name: &str, length: u64, bytes: &[u8], sync: bool) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        if length == 0 {
            state.names.insert(name.into(), state.files.len());
            state.files.push(Default::default());
        }
        let file = *state.names.get(name).ok_or(ErrorKind::NotFound)?;
        let (first, second) = bytes.split_at(bytes.len() / 2);
        assert_eq!(state.files[file].0.len() as u64, length, "the writer has lost track of {name}");
        state.files[file].0.extend_from_slice(first);
        state.step()?;
        state.files[file].0.extend_from_slice(second);
        if sync {
            state.step()?;
            state.files[file].1 = state.files[file].0.len();
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        let file = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        Ok(())
    }

    /// It works on a full disk too.
    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        if !state.is_failing || state.has_died {
            state.step()?;
        }
        state.names.remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.step()?;
        state.synced_names = state.names.clone();
        Ok(())
    }
}
