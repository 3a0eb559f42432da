//! Jobs that go down through the relay, and their returns, fired as fast as it acknowledges them.
//!
//! The returns of a burst are numbered, and each comes from a minion that has its number in its id.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use syndic_relay::salt::event::Event;
use syndic_relay::salt::msgpack::MapBuilder;
use syndic_relay::salt::time::format_stamp;

use crate::Result;
use crate::lower::{Lower, frame};
use crate::progress::Progress;
use crate::upper::Upper;

/// How a return names its minion, up to the number.
const ID_FIELD: &[u8] = b"\xa2id\xaeminion-";
const DIGITS: usize = 7;

/// The bytes of one write to the bus.
const CHUNK: usize = 256 << 10;

/// The bytes that may be between the bus and the upper master: enough to keep each request full, and far
/// too few to fill the relay's queue.
const WINDOW: usize = 8 << 20;

static JOBS_SO_FAR: AtomicUsize = AtomicUsize::new(0);

#[derive(Deserialize)]
pub struct Burst {
    /// A file with the body of a return. Its jid, its id and its `_stamp` are replaced in each copy.
    sample: PathBuf,
    jobs: usize,
    minions: usize,
    /// Whether the upper master answers nothing until all is fired, so that the relay queues it.
    hold: bool,
}

#[derive(Serialize)]
pub struct Outcome {
    /// From the first job's publication to the arrival of the last return.
    seconds: f64,
    arrived: usize,
    repeats: usize,
    requests: usize,
}

impl Burst {
    pub fn run(&self, lower: &mut Lower, upper: &Upper) -> Result<Outcome> {
        let mut chunk = Chunk::new(&std::fs::read(&self.sample)?)?;
        let total = self.jobs * self.minions;
        let window = if self.hold { total } else { (WINDOW / chunk.frame_bytes).max(2 * chunk.copies) };
        let first_jid = JOBS_SO_FAR.fetch_add(self.jobs, Ordering::Relaxed);
        let jids: Vec<_> = (first_jid..).take(self.jobs).map(|job| format!("2026{job:016}")).collect();
        let announcements: Vec<_> =
            jids.iter().enumerate().map(|(job, jid)| self.announce(job, jid)).collect();
        Progress::update(|progress| {
            *progress =
                Progress { has_arrived: vec![false; total], is_held: self.hold, ..Progress::default() };
        });

        let start = Instant::now();
        let (mut unpublished, ahead) = (jids.iter().enumerate().peekable(), window.div_ceil(self.minions));
        for (job, jid) in jids.iter().enumerate() {
            while let Some((_, jid)) = unpublished.next_if(|(next, _)| *next <= job + ahead) {
                upper.publish(&load(jid))?;
            }
            drop(Progress::wait("a job to come down", |progress| progress.published > job)?);
            lower.fire(&announcements[job])?;
            let end = (job + 1) * self.minions;
            for first in (job * self.minions..end).step_by(chunk.copies) {
                let count = chunk.copies.min(end - first);
                drop(Progress::wait("room to fire", |progress| first + count - progress.arrived <= window)?);
                lower.fire(chunk.fill(jid, first, count))?;
            }
        }
        Progress::update(|progress| progress.is_held = false);
        let Progress { arrived, repeats, requests, .. } =
            *Progress::wait("the last return", |progress| progress.arrived == total)?;
        Ok(Outcome { seconds: start.elapsed().as_secs_f64(), arrived, repeats, requests })
    }

    /// The event with which a master names the minions of a job.
    fn announce(&self, job: usize, jid: &str) -> Vec<u8> {
        let numbers = job * self.minions..(job + 1) * self.minions;
        let minions: Vec<_> = numbers.map(|number| format!("minion-{number:0DIGITS$}")).collect();
        frame(&Event::body(&format!("salt/job/{jid}/new"), &load(jid).put("minions", minions).finish()))
    }
}

fn load(jid: &str) -> MapBuilder {
    let mut load = MapBuilder::new();
    load.put("jid", jid).put("fun", "cmd.run").put("arg", [""; 0]).put("user", "root");
    load.put("tgt", "*").put("tgt_type", "glob");
    load
}

/// The numbers of the returns in a request. It is searched, not parsed, to save time.
pub fn numbers_in(request: &[u8]) -> Result<Vec<usize>> {
    let number = |at: usize| Ok(str::from_utf8(&request[at + ID_FIELD.len()..][..DIGITS])?.parse()?);
    memmem::find_iter(request, ID_FIELD).map(number).collect()
}

/// Copies of one framed return, and the places in each that change.
struct Chunk {
    frames: Vec<u8>,
    frame_bytes: usize,
    copies: usize,
    jids: Vec<usize>,
    ids: Vec<usize>,
    stamps: Vec<usize>,
}

impl Chunk {
    fn new(body: &[u8]) -> Result<Self> {
        let (event, frame) = (Event::parse(body)?, frame(body));
        let places = |key| -> Result<_> {
            let text = event.fields.text(key).ok_or(format!("the sample has no {key}"))?;
            Ok(memmem::find_iter(&frame, text).collect())
        };
        let copies = (CHUNK / frame.len()).max(1);
        let (jids, ids, stamps) = (places("jid")?, places("id")?, places("_stamp")?);
        Ok(Self { frames: frame.repeat(copies), frame_bytes: frame.len(), copies, jids, ids, stamps })
    }

    fn fill(&mut self, jid: &str, first: usize, count: usize) -> &[u8] {
        let stamp = format_stamp(SystemTime::now());
        for (frame, number) in self.frames.chunks_mut(self.frame_bytes).zip(first..first + count) {
            let id = format!("minion-{number:0DIGITS$}");
            for (places, text) in [(&self.jids, jid), (&self.ids, &id), (&self.stamps, &stamp)] {
                places.iter().for_each(|&at| frame[at..at + text.len()].copy_from_slice(text.as_bytes()));
            }
        }
        &self.frames[..count * self.frame_bytes]
    }
}
