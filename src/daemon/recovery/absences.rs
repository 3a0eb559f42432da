//! Looks into the time before this run, so that catch-up sends nothing that another daemon has carried.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::passes::for_each_off_thread;
use super::{Recovery, clock};
use crate::config::Settings;
use crate::daemon::alarm::Alarm;
use crate::lower::job_cache::JobCache;
use crate::process::disk;
use crate::recovery::catch_up::{
    Absence, CatchUp, OtherDaemon, Scan, Span, Traces, millis, published_by_others, system_time,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

impl Recovery {
    pub(super) async fn look_into_absences(self: Rc<Self>, cache: JobCache, settings: Settings) {
        let mut alarm = Alarm::default();
        loop {
            let Some(absence) = self.catch_up.borrow().absence() else { return };
            match self.look_into(absence, &cache, &settings).await {
                Ok(carried) => self.catch_up.borrow_mut().end_absence(carried),
                Err(error) => {
                    if let Some(owed) = self.catch_up.borrow().owed().filter(|_| alarm.rings(Instant::now()))
                    {
                        tracing::error!(
                            "Returns {owed} may be missing above until the lower job cache can be read: {error}"
                        );
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Gives the time whose returns were another daemon's to carry, once the ledger has the recent ones.
    async fn look_into(
        &self,
        absence: Absence,
        cache: &JobCache,
        settings: &Settings,
    ) -> io::Result<Option<Span>> {
        let carried = match absence.from {
            None => Span { from: 0, until: absence.until },
            Some(from) => {
                match self.other_daemon(Span { from, until: absence.until }, cache, settings).await? {
                    Some(carried) => carried,
                    None => return Ok(None),
                }
            }
        };
        let (recent, cache) = (CatchUp::recent_part(carried), cache.clone());
        for_each_off_thread(
            move || Scan::since(&cache, system_time(recent.from)),
            |stored| {
                if let Some(stored) = stored.ok().filter(|stored| recent.contains(millis(stored.at))) {
                    self.catch_up.borrow_mut().pass_over(&stored, clock());
                }
            },
        )
        .await?;
        Ok(Some(carried))
    }

    async fn other_daemon(
        &self,
        absence: Span,
        cache: &JobCache,
        settings: &Settings,
    ) -> io::Result<Option<Span>> {
        let (cachedir, log_file) = (settings.syndic_cachedir(), settings.process.log_file.clone());
        let mut traces = disk::JOB_SCANS.run(move || Ok(Traces::read(&cachedir, &log_file, absence))).await?;
        let (cache, uppers) =
            (cache.clone(), settings.uppers.iter().map(|upper| upper.name.clone()).collect());
        for_each_off_thread(
            move || published_by_others(&cache, uppers, absence),
            |job| {
                if let Some((_, at)) = job.filter(|(jid, _)| !self.hub.relay().has_published(jid.as_str())) {
                    traces.note_job(at);
                }
            },
        )
        .await?;
        let Some(OtherDaemon { span, unproved }) = traces.carried(absence) else { return Ok(None) };
        self.hub.was_replaced.set(true);
        tracing::warn!(
            "salt-syndic or another relay has run here since this one: returns {span} are not sent again"
        );
        for span in unproved {
            tracing::warn!(
                "If it did not run all the time {span}, returns of that time may be missing above; \
                 `syndic-relay replay` can send them"
            );
        }
        Ok(Some(span))
    }
}
