//! Brings back what a lost bus, a full queue or the end of the process would lose.
//!
//! Like the relay, [`Recovery`] has no socket and no clock, and after its start it touches no file. It follows the
//! relay's [`RecoveryUpdate`]s, and asks for each piece of disk work as a [`Task`].
//!
//! | Part | Keeps |
//! |---|---|
//! | `catch_up` | Which returns are owed; rebuilds them from the lower job cache |
//! | `bookmark` | That knowledge, on disk |
//! | `history` | Which jobs have run, on disk |
//! | `spool` | A copy of the queues, with `spool_dir` |
//! | `quarantine` | The returns that `on_violation` holds back |

mod bookmark;
pub mod catch_up;
pub mod folder;
mod history;
pub mod quarantine;
mod schedule;
pub mod spool;
pub mod state;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bookmark::BookmarkWriter;
use catch_up::{AbsenceSurvey, CatchUp, Clock, PassRunner, ReturnCache, Span, millis};
use folder::DiskFolder;
use history::HistoryWriter;
pub use history::restore_history;
use quarantine::{Quarantine, QuarantineWriter};
use schedule::WriteSchedule;
use spool::{OldMarks, OpenError, RecordId, SpoolWriter};
use state::{BOOKMARK_FILE, JOBS_FILE, Journal};
pub use task::{Task, TaskDone};

use crate::config::Settings;
use crate::log_limit::OncePerMinute;
use crate::lower::job_cache::CacheUnusable;
use crate::relay::{Action, PerUpper, RecoveryUpdate, Relay, UpperId};
use crate::salt::publication::Seen;
use crate::salt::time::Now;
use crate::status::{RecoveryStatus, SpoolStatus};

/// The parts above, wired to each other and to the relay.
pub struct Recovery {
    catch_up: CatchUp,
    cache: Result<Arc<dyn ReturnCache>, CacheUnusable>,
    survey: AbsenceSurvey,
    passes: PerUpper<PassRunner>,
    is_catching_up: bool,
    /// Without a job cache: the time that is lost and that the log has yet to name.
    unreported_loss: Option<Span>,
    loss_log: OncePerMinute,
    bookmark: BookmarkWriter,
    history: HistoryWriter,
    /// How far each upper master's publications had come in the last run, until its first in this one.
    seen_earlier: BTreeMap<String, Seen>,
    /// And how far they have come in this one.
    seen_lately: BTreeMap<String, Seen>,
    /// Both need `spool_dir`.
    spool: Option<SpoolWriter>,
    quarantine: Option<QuarantineWriter>,
    /// The spool's old marks, which go once the bookmark has been written.
    taken_over: Vec<RecordId>,
}

/// The places that recovery reads and writes.
pub struct Stores {
    /// For the bookmark and the history. None if no folder can hold them.
    pub state: Option<Arc<dyn DiskFolder>>,
    pub spool: Option<Arc<dyn DiskFolder>>,
    pub cache: Result<Arc<dyn ReturnCache>, CacheUnusable>,
    /// Whether a relay or syndic has run here before, which makes a missing bookmark worth a warning.
    pub has_run_before: bool,
}

/// Something for the daemon, or a simulation, to do for the relay or for its recovery.
pub enum Work {
    Action(Action),
    Task(Task),
}

/// The memory that recovery spends on each queued item.
pub fn bytes_per_item(settings: &Settings) -> usize {
    catch_up::BYTES_PER_RETURN + if settings.relay.spool_dir.is_some() { spool::BYTES_PER_ITEM } else { 0 }
}

impl Recovery {
    /// Reads what the last run stored, and gives a new relay its history and its spooled items. It blocks.
    pub fn start(
        settings: &Settings,
        stores: Stores,
        relay: &mut Relay,
        now: Now,
    ) -> Result<Self, OpenError> {
        let journal = |name| stores.state.clone().map(|folder| Journal::new(folder, name));
        let (jobs, bookmark) = (journal(JOBS_FILE), journal(BOOKMARK_FILE));
        let seen_earlier = jobs.as_ref().map(|jobs| restore_history(jobs, relay)).unwrap_or_default();
        let quarantine =
            stores.spool.as_ref().map(|spool| Quarantine::new(spool.path(), settings.relay.spool_max_bytes));
        let (spool, old_marks) =
            stores.spool.map(|spool| SpoolWriter::open(spool, settings, relay, now)).transpose()?.unzip();
        let old_marks: OldMarks = old_marks.unwrap_or_default();

        let names = || settings.uppers.iter().map(|upper| upper.name.clone());
        let mut catch_up = CatchUp::new(names(), settings.forward_all_events, now.into());
        bookmark::restore(&mut catch_up, bookmark.as_ref(), &old_marks, stores.has_run_before, now.into());
        if let Err(why) = &stores.cache {
            tracing::warn!("Returns that the relay misses cannot be caught up: {why}");
        }
        Ok(Self {
            catch_up,
            cache: stores.cache,
            survey: AbsenceSurvey::default(),
            passes: names()
                .enumerate()
                .map(|(index, name)| PassRunner::new(UpperId::new(index), name))
                .collect(),
            is_catching_up: true,
            unreported_loss: None,
            loss_log: OncePerMinute::default(),
            bookmark: BookmarkWriter::new(bookmark, now.mono),
            history: HistoryWriter::new(jobs),
            seen_earlier,
            seen_lately: BTreeMap::new(),
            spool,
            quarantine: quarantine.map(QuarantineWriter::new),
            taken_over: old_marks.records,
        })
    }

    /// Takes the place of [`Relay::next_action`]. It keeps the updates for itself, holds each job back until its
    /// history is on disk, feeds rebuilt returns to the relay, and adds its own tasks.
    pub fn next_work(&mut self, relay: &mut Relay, now: Now) -> Option<Work> {
        let clock = now.into();
        loop {
            match relay.next_action(now) {
                Some(Action::UpdateRecovery(update)) => self.on_update(update, clock, now),
                Some(Action::Publish(publish)) => self.history.hold_publish(publish, now.mono),
                Some(action) => return Some(Work::Action(action)),
                None if self.is_catching_up
                    && self.passes.values_mut().any(|pass| pass.feed(relay, &mut self.catch_up, now)) => {}
                None => break,
            }
        }
        self.catch_up.watch_clock(clock);
        if let Some(publish) = self.history.release_publish(now.mono) {
            return Some(Work::Action(Action::Publish(publish)));
        }
        // Reads come first, since the end of a pass is news for the bookmark.
        self.next_read(relay, now).or_else(|| self.next_write(now)).map(Work::Task)
    }

    /// When [`Self::next_work`] will have more, if that may be before the relay's next tick.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let passes = self.passes.values().filter_map(|pass| pass.wake_at(now));
        self.schedules().filter_map(WriteSchedule::due).chain(passes).min()
    }

    pub fn on_done(&mut self, done: TaskDone, now: Now) {
        match (done, &mut self.spool, &mut self.quarantine, &self.cache) {
            (TaskDone::History(write, result), ..) => self.history.on_written(write, result, now.mono),
            (TaskDone::Bookmark(write, result), spool, ..) => {
                self.bookmark.on_written(write, &result, now.mono);
                if let (Ok(()), Some(writer)) = (result, spool) {
                    self.taken_over.drain(..).for_each(|record| writer.spool.discard(record));
                }
            }
            (TaskDone::Spool(written, files), Some(spool), ..) => spool.on_written(written, files, now.mono),
            (TaskDone::Quarantine(returns, results), _, Some(quarantine), _) => {
                quarantine.on_written(&returns, results, now.mono)
            }
            (TaskDone::Survey(reply), .., Ok(cache)) => {
                self.survey.on_reply(reply, cache, &mut self.catch_up, now)
            }
            (TaskDone::Pass(upper, reply), ..) => self.passes[upper].on_reply(reply, &mut self.catch_up, now),
            _ => unreachable!("only a part that is there gives out tasks"),
        }
    }

    /// How far this upper master's publications had come when its last link ended, in this run or the one before.
    pub fn seen_earlier(&self, upper: &str) -> Option<Seen> {
        self.seen_lately.get(upper).or(self.seen_earlier.get(upper)).copied()
    }

    /// Notes a publication that came after `missed` others that did not. Gives how many of those nobody ran: none,
    /// if another daemon stood in for the relay since the last that it saw.
    pub fn on_publication(&mut self, upper: &str, seen: Option<Seen>, missed: u64) -> u64 {
        if let Some(seen) = seen {
            self.history.note_seen(upper, seen);
            self.seen_lately.insert(upper.into(), seen);
        }
        let is_first = self.seen_earlier.remove(upper).is_some();
        if is_first && self.survey.was_replaced { 0 } else { missed }
    }

    pub fn status(&self) -> RecoveryStatus {
        let quarantine_refused = self.quarantine.as_ref().map_or(0, |quarantine| quarantine.refused);
        RecoveryStatus {
            catching_up: self.catch_up.open_spans() as u64,
            spool: self
                .spool
                .as_ref()
                .map(|spool| SpoolStatus { quarantine_refused, ..spool.status.clone() }),
        }
    }

    /// For when the drain begins. The next start goes on from the bookmark.
    pub fn stop_catching_up(&mut self) {
        self.is_catching_up = false;
    }

    /// Has all that is left written at once. It is closed when there is no more work and [`Self::is_writing`] is
    /// false.
    pub fn close(&mut self) {
        self.stop_catching_up();
        self.bookmark.schedule.close();
        self.history.schedule.close();
        self.spool.iter_mut().for_each(|spool| spool.schedule.close());
    }

    pub fn is_writing(&self, now: Instant) -> bool {
        self.schedules().any(|schedule| schedule.writing_for(now).is_some())
    }

    /// Logs what the next run will not know of.
    pub fn log_what_is_lost(&mut self) {
        self.report_loss();
        let unwritten = self.spool.as_ref().map_or(0, |writer| writer.spool.unwritten_items());
        if unwritten > 0 {
            tracing::error!(
                "{unwritten} items could not be spooled: events are lost, and returns are left to catch-up"
            );
        }
    }

    fn on_update(&mut self, update: RecoveryUpdate, clock: Clock, now: Now) {
        match (update, &mut self.spool, &mut self.quarantine) {
            (RecoveryUpdate::Return(id, step), ..) => self.catch_up.on_step(id, step, clock),
            (RecoveryUpdate::BusLost, ..) => self.catch_up.on_bus_lost(),
            (RecoveryUpdate::BusConnected, ..) => self.catch_up.on_bus_connected(clock),
            (RecoveryUpdate::PartnerListened { upper, from, until }, ..) => {
                self.catch_up.on_partner_listened(upper, Span { from: millis(from), until: millis(until) })
            }
            (RecoveryUpdate::History(change), ..) => self.history.note_change(change),
            (RecoveryUpdate::UpperAdded(upper, name), spool, _) => {
                self.passes.grow_to(upper.index() + 1, |upper| PassRunner::new(upper, name.clone()));
                spool.iter_mut().for_each(|writer| writer.spool.add_upper(upper, &name));
                self.catch_up.add_upper(upper, &name);
            }
            (RecoveryUpdate::UpperGone(upper), ..) => self.catch_up.remove_upper(upper, clock),
            (RecoveryUpdate::Queued { upper, id, payload }, Some(writer), _) => {
                writer.spool.put(upper, id, payload)
            }
            (RecoveryUpdate::Left { upper, id, has_moved: true }, Some(writer), _) => {
                writer.spool.remove_moved(upper, id)
            }
            (RecoveryUpdate::Left { upper, id, .. }, Some(writer), _) => writer.spool.remove(upper, id),
            (RecoveryUpdate::Quarantine { body, violations }, _, Some(quarantine)) => {
                quarantine.hold(body, &violations, now)
            }
            _ => unreachable!("the relay gives the last three only with spool_dir"),
        }
    }

    fn next_read(&mut self, relay: &Relay, now: Now) -> Option<Task> {
        let Ok(cache) = &self.cache else {
            self.unreported_loss =
                [self.unreported_loss, self.catch_up.abandon()].into_iter().flatten().reduce(Span::hull);
            if self.unreported_loss.is_some() && self.loss_log.take(now.mono) {
                self.report_loss();
            }
            return None;
        };
        if !self.is_catching_up {
            return None;
        }
        self.survey.next_read(cache, &self.catch_up, now.mono).map(Task::ReadForSurvey).or_else(|| {
            self.passes.all().iter().find_map(|upper| {
                Some(Task::ReadForPass(
                    upper,
                    self.passes[upper].next_read(cache, relay, &mut self.catch_up, now)?,
                ))
            })
        })
    }

    fn next_write(&mut self, now: Now) -> Option<Task> {
        (self.history.next_write(now.mono).map(Task::WriteHistory))
            .or_else(|| self.bookmark.next_write(&mut self.catch_up, now).map(Task::WriteBookmark))
            .or_else(|| {
                self.spool.as_mut()?.next_write(now.mono).map(|(write, files)| Task::WriteSpool(write, files))
            })
            .or_else(|| {
                self.quarantine
                    .as_mut()?
                    .next_write(now.mono)
                    .map(|(folder, returns)| Task::WriteQuarantine(folder, returns))
            })
    }

    fn schedules(&self) -> impl Iterator<Item = &WriteSchedule> {
        let optional = self
            .spool
            .iter()
            .map(|spool| &spool.schedule)
            .chain(self.quarantine.iter().map(|writer| &writer.schedule));
        [&self.history.schedule, &self.bookmark.schedule].into_iter().chain(optional)
    }

    fn report_loss(&mut self) {
        if let (Some(lost), Err(why)) = (self.unreported_loss.take(), &self.cache) {
            tracing::error!("Returns {lost} may be missing above, and cannot be caught up: {why}");
        }
    }
}
