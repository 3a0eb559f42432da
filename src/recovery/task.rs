//! The blocking work that recovery asks for, and what comes back from it.

use std::io;

use super::bookmark::BookmarkWrite;
use super::catch_up::{CacheRead, PassReply, SurveyReply};
use super::history::HistoryWrite;
use super::quarantine::{Quarantine, QuarantineId, QuarantinedReturn};
use super::spool::{SpoolFiles, SpoolWrite, SpoolWritten};
use crate::relay::UpperId;

/// One piece of blocking work. It owns all that it touches, so it can be run on any thread. Each must be run, or
/// failed, and its [`TaskDone`] given to `Recovery::on_done`.
pub enum Task {
    WriteHistory(HistoryWrite),
    WriteBookmark(BookmarkWrite),
    WriteSpool(SpoolWrite, SpoolFiles),
    WriteQuarantine(Quarantine, Vec<QuarantinedReturn>),
    ReadForSurvey(CacheRead<SurveyReply>),
    ReadForPass(UpperId, CacheRead<PassReply>),
}

/// The result of a [`Task`], with what the task was lent.
pub enum TaskDone {
    History(HistoryWrite, io::Result<()>),
    Bookmark(BookmarkWrite, io::Result<()>),
    Spool(SpoolWritten, SpoolFiles),
    Quarantine(Vec<QuarantinedReturn>, Vec<io::Result<QuarantineId>>),
    Survey(io::Result<SurveyReply>),
    Pass(UpperId, io::Result<PassReply>),
}

/// Who asked for a read of the lower job cache. Unlike a write, a read can be given up at a deadline.
#[derive(Clone, Copy)]
pub enum CacheReader {
    Survey,
    Pass(UpperId),
}

impl Task {
    /// It blocks.
    pub fn run(self) -> TaskDone {
        match self {
            Self::WriteHistory(mut write) => {
                let result = write.run();
                TaskDone::History(write, result)
            }
            Self::WriteBookmark(mut write) => {
                let result = write.run();
                TaskDone::Bookmark(write, result)
            }
            Self::WriteSpool(write, mut files) => TaskDone::Spool(write.write(&mut files), files),
            Self::WriteQuarantine(quarantine, returns) => {
                let results = quarantine.hold(&returns);
                TaskDone::Quarantine(returns, results)
            }
            Self::ReadForSurvey(read) => TaskDone::Survey(read()),
            Self::ReadForPass(upper, read) => TaskDone::Pass(upper, read()),
        }
    }

    /// None for a write.
    pub fn cache_reader(&self) -> Option<CacheReader> {
        match self {
            Self::ReadForSurvey(_) => Some(CacheReader::Survey),
            Self::ReadForPass(upper, _) => Some(CacheReader::Pass(*upper)),
            _ => None,
        }
    }
}

impl CacheReader {
    /// Stands for the result of a read that was given up.
    pub fn failed(self, error: io::Error) -> TaskDone {
        match self {
            Self::Survey => TaskDone::Survey(Err(error)),
            Self::Pass(upper) => TaskDone::Pass(upper, Err(error)),
        }
    }
}
