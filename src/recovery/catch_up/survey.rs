//! Looks into the time before this run, so that catch-up sends nothing that another daemon has carried.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{CacheRead, Listing, Page, ReturnCache};
use super::other_daemon::{OtherDaemon, Traces};
use super::owed::CatchUp;
use super::scan::StoredReturn;
use super::span::{Span, millis, system_time};
use crate::log_limit::OncePerMinute;
use crate::salt::time::Now;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Ends each of catch-up's absences in two steps. First it looks for the traces of another daemon. If there was
/// one, or if there was no bookmark, it then takes the recent returns of that time for finished.
#[derive(Default)]
pub struct AbsenceSurvey {
    /// Whether another daemon has run since this one last did.
    pub was_replaced: bool,
    /// The read that follows from the last reply.
    next: Option<CacheRead<SurveyReply>>,
    is_reading: bool,
    retry_at: Option<Instant>,
    log: OncePerMinute,
}

/// What one read of the survey gave.
pub enum SurveyReply {
    Jobs { absence: Span, traces: Traces, page: Page<Option<u64>> },
    Returns { carried: Span, page: Page<io::Result<StoredReturn>> },
}

impl AbsenceSurvey {
    pub fn next_read(
        &mut self,
        cache: &Arc<dyn ReturnCache>,
        catch_up: &CatchUp,
        now: Instant,
    ) -> Option<CacheRead<SurveyReply>> {
        if self.is_reading || Some(now) < self.retry_at {
            return None;
        }
        let (absence, cache) = (catch_up.absence()?, cache.clone());
        self.is_reading = true;
        self.next.take().or_else(|| match absence.from {
            None => Some(list_returns(cache, Span { from: 0, until: absence.until })),
            Some(from) => Some(Box::new(move || {
                let absence = Span { from, until: absence.until };
                Ok(jobs_page(absence, cache.traces(absence), cache.jobs_of_others(absence)?))
            })),
        })
    }

    pub fn on_reply(
        &mut self,
        reply: io::Result<SurveyReply>,
        cache: &Arc<dyn ReturnCache>,
        catch_up: &mut CatchUp,
        now: Now,
    ) {
        self.is_reading = false;
        match reply {
            Ok(SurveyReply::Jobs { absence, mut traces, page }) => {
                page.entries.into_iter().flatten().for_each(|at| traces.note_job(at));
                if let Some(rest) = page.rest {
                    self.next = Some(Box::new(move || Ok(jobs_page(absence, traces, rest))));
                } else if let Some(other) = traces.carried(absence) {
                    self.was_replaced = true;
                    report(&other);
                    self.next = Some(list_returns(cache.clone(), other.span));
                } else {
                    catch_up.end_absence(None);
                }
            }
            Ok(SurveyReply::Returns { carried, page }) => {
                let recent = CatchUp::recent_part(carried);
                for stored in
                    page.entries.iter().flatten().filter(|stored| recent.contains(millis(stored.at)))
                {
                    catch_up.pass_over(stored, now.into());
                }
                match page.rest {
                    Some(rest) => {
                        self.next = Some(Box::new(move || {
                            Ok(SurveyReply::Returns { carried, page: Page::read(rest) })
                        }))
                    }
                    None => catch_up.end_absence(Some(carried)),
                }
            }
            Err(error) => {
                self.retry_at = Some(now.mono + RETRY_PAUSE);
                if let Some(owed) = catch_up.owed()
                    && self.log.take(now.mono)
                {
                    tracing::error!(
                        "Returns {owed} may be missing above until the lower job cache can be read: {error}"
                    );
                }
            }
        }
    }
}

fn jobs_page(absence: Span, traces: Traces, jobs: Listing<Option<u64>>) -> SurveyReply {
    SurveyReply::Jobs { absence, traces, page: Page::read(jobs) }
}

fn list_returns(cache: Arc<dyn ReturnCache>, carried: Span) -> CacheRead<SurveyReply> {
    let since = system_time(CatchUp::recent_part(carried).from);
    Box::new(move || Ok(SurveyReply::Returns { carried, page: Page::read(cache.returns_since(since)?) }))
}

fn report(OtherDaemon { span, unproved }: &OtherDaemon) {
    tracing::warn!(
        "salt-syndic or another relay has run here since this one: returns {span} are not sent again"
    );
    for span in unproved {
        tracing::warn!(
            "If it did not run all the time {span}, returns of that time may be missing above; \
             `syndic-relay replay` can send them"
        );
    }
}
