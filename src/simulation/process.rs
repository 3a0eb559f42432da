//! The relay's process: what the daemon does, with delays in place of sockets and threads.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use super::world::World;
use crate::lower::host_minion::HostMinion;
use crate::lower::targeted::Targeted;
use crate::recovery::{Recovery, Stores, Task, Work};
use crate::relay::{Action, Lookup, LookupAnswer, Relay, SiteAnswer, SiteQuery, TICK};
use crate::salt::time::Now;
use crate::status::{Flow, Status};

/// As in the daemon.
const LAST_ANSWERS: Duration = Duration::from_secs(15);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);

/// While nothing happens for this long and the storm is over, ticks are this far apart too. That saves the time of
/// thousands in each quarter of an hour.
const IDLE_TICK: Duration = Duration::from_secs(3);

/// A return that was acknowledged this long before a crash does not repeat, and a plain event that was read this
/// long before is in the spool.
const LAST_MOMENTS: Duration = Duration::from_secs(1);
/// The same for a loss of power and what is not synced: the spool's removals, and the history.
pub const WRITE_BACK: Duration = Duration::from_secs(30);

pub struct Process {
    pub relay: Relay,
    pub recovery: Recovery,
    /// When it next has something to do by itself.
    pub wake_at: Duration,
    pub stage: Stage,
    next_tick: Duration,
}

/// The stages of a process, from its start to the end of a SIGTERM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Running,
    Draining { until: Duration },
    AwaitingAnswers { until: Duration },
    Writing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exit,
    Kill,
    PowerLoss,
}

impl Process {
    pub fn summary(&self, now: Now) -> Status {
        self.relay.summary(&self.recovery.status(), now)
    }

    pub fn is_at_rest(&self, now: Now) -> bool {
        self.stage == Stage::Running
            && self.relay.is_drained()
            && self.recovery.status().catching_up == 0
            && self.summary(now).lower.jobs_held == 0
    }
}

impl World {
    pub fn start_process(&mut self) {
        self.narrate(format_args!("the relay starts"));
        self.run += 1;
        let stores = Stores {
            state: Some(self.state_dir.clone()),
            spool: self.scenario.has_spool.then(|| self.spool_dir.clone() as _),
            cache: Ok(Arc::new(self.cache.clone())),
            has_run_before: self.run > 1,
        };
        let mut relay = Relay::new(&self.settings, self.limits, self.random.u64(..), self.now);
        let recovery =
            Recovery::start(&self.settings, stores, &mut relay, self.now).expect("the spool opens");
        if relay.queued_bytes() > 0 {
            self.meet("a spooled item");
        }
        self.process = Some(Process {
            relay,
            recovery,
            wake_at: self.elapsed,
            stage: Stage::Running,
            next_tick: self.elapsed,
        });
        let delay = self.millis(0..50);
        self.in_this_run(delay, Self::connect_bus);
        for upper in 0..self.uppers.len() {
            let delay = self.millis(0..300);
            self.in_this_run(delay, move |world| world.connect(upper));
        }
    }

    /// SIGTERM.
    pub fn stop_process(&mut self) {
        let Some(process) = self.process.as_mut().filter(|process| process.stage == Stage::Running) else {
            return;
        };
        process.stage = Stage::Draining { until: self.elapsed + self.settings.relay.drain_timeout };
        process.recovery.stop_catching_up();
        self.lose_bus();
    }

    /// Ends the process, notes what that may cost, and has it started again.
    pub fn end_process(&mut self, ending: Ending) {
        if self.process.is_none() {
            return;
        }
        self.narrate(format_args!("the relay ends: {ending:?}"));
        self.note_counts();
        self.process = None;
        self.lose_bus();
        (0..self.uppers.len()).for_each(|upper| self.abandon_requests(upper));
        for folder in [&self.state_dir, &self.spool_dir] {
            let mut state = folder.state();
            (state.steps_to_live, state.has_died) = (None, false);
            if ending == Ending::PowerLoss {
                state.lose_power(&mut self.random);
            }
        }
        if ending == Ending::PowerLoss {
            self.now.uptime = Duration::ZERO;
        }
        self.excuse(ending);
        let pause = [50, 5000, 20_000][self.random.usize(..3)];
        let pause = self.millis(0..pause);
        self.after(pause, Self::start_process);
    }

    fn excuse(&mut self, ending: Ending) {
        let is_disk_behind = self.elapsed < self.disk_troubled_until + Duration::from_secs(3);
        let unsaved = |window: Duration| match ending {
            _ if is_disk_behind => Some(Duration::ZERO),
            Ending::Exit => None,
            Ending::Kill | Ending::PowerLoss => Some(self.elapsed.saturating_sub(window)),
        };
        let unsynced =
            unsaved(if ending == Ending::PowerLoss { WRITE_BACK + LAST_MOMENTS } else { LAST_MOMENTS });
        let (unwritten, has_spool) = (unsaved(LAST_MOMENTS), self.scenario.has_spool);
        let is_since = |time: Option<Duration>, since: Option<Duration>| since.is_some() && time >= since;
        for fired in &mut self.evidence.fired {
            for copy in &mut fired.copies {
                let unnoted =
                    |time: &&Duration| is_since(Some(**time), if has_spool { unsynced } else { unwritten });
                copy.allowed_repeats += copy.acknowledged_at.iter().filter(unnoted).count() as u32;
                copy.may_be_lost |=
                    fired.read_at.is_some() && (!has_spool || is_since(fired.read_at, unwritten));
            }
            // A return that has just failed over is in the spool for both masters.
            fired.allowed_repeats +=
                u32::from(has_spool && self.evidence.has_failed_over && unsynced.is_some());
        }
        if is_disk_behind || ending == Ending::PowerLoss {
            let forgotten = self
                .evidence
                .jobs
                .iter_mut()
                .filter(|job| is_since(job.published.map(|(time, _)| time), unsynced));
            forgotten.for_each(|job| (job.is_forgotten, job.allowed_runs) = (true, job.allowed_runs + 1));
        }
    }

    /// One turn of the daemon's loop.
    pub fn drive_process(&mut self) {
        let is_idle =
            self.elapsed > self.scenario.storm && self.quiet_for().is_none_or(|quiet| quiet > IDLE_TICK);
        let Some(process) = &mut self.process else { return };
        if self.elapsed >= process.next_tick {
            process.next_tick = self.elapsed + if is_idle { IDLE_TICK } else { TICK };
            process.relay.tick(&process.recovery.status(), self.now);
        }
        match process.stage {
            Stage::Draining { until } if process.relay.is_drained() || self.elapsed >= until => {
                process.relay.stop_sending();
                process.stage = Stage::AwaitingAnswers { until: self.elapsed + LAST_ANSWERS };
            }
            Stage::AwaitingAnswers { until } if !process.relay.awaits_answers() || self.elapsed >= until => {
                process.recovery.close();
                process.stage = Stage::Writing;
                (0..self.uppers.len()).for_each(|upper| self.abandon_requests(upper));
            }
            _ => {}
        }
        while let Some(process) = &mut self.process
            && let Some(work) = process.recovery.next_work(&mut process.relay, self.now)
        {
            match work {
                Work::Task(task) => self.begin_task(task),
                Work::Action(_) if process.stage == Stage::Writing => {}
                Work::Action(action) => self.begin(action),
            }
        }
        let Some(process) = &mut self.process else { return };
        let for_recovery =
            process.recovery.wake_at(self.now.mono).map(|time| self.elapsed + (time - self.now.mono));
        process.wake_at = for_recovery.map_or(process.next_tick, |time| time.min(process.next_tick));
        let (queued, has_ended) = (
            process.relay.queued_bytes(),
            process.stage == Stage::Writing && !process.recovery.is_writing(self.now.mono),
        );
        self.ensure(queued <= self.settings.relay.queue_max_bytes * self.uppers.len(), || {
            format!("the queues hold {queued} bytes")
        });
        if has_ended {
            self.end_process(Ending::Exit);
        }
    }

    fn begin(&mut self, action: Action) {
        match action {
            Action::Send { upper, ticket, request } => self.send(upper.index(), ticket, request),
            Action::Publish(job) => self.publish_below(job),
            Action::PingLowerMaster => self.ping_lower_master(),
            Action::LookUp { lookup, after } => self.look_up(lookup, after),
            Action::ListRelays { after } => {
                self.in_this_run(after, |world| {
                    world.tell_relay(|relay, now| relay.on_relays_listed(&["neighbour".into()], now))
                });
            }
            Action::Survey(query) => self.survey(query),
            Action::Connect(..) | Action::Disconnect(_) => unreachable!("nothing is reloaded here"),
            Action::FireBelow(_) => unreachable!("no master here is in a cluster"),
            Action::Inventory(_) => unreachable!("no master here has the extension"),
            Action::UpdateRecovery(_) => unreachable!("recovery takes its own updates"),
        }
    }

    /// A job that was not published fails in the relay's name, and no job is taken up after a restart.
    fn survey(&mut self, query: SiteQuery) {
        let answer = match query {
            SiteQuery::HostMinion(jid) => SiteAnswer::HostMinion(jid, HostMinion::Unseen),
            SiteQuery::Targeted(job) => {
                SiteAnswer::Targeted(job, Targeted { minions: Vec::new(), may_be_more: true })
            }
            SiteQuery::Progress(jid) => SiteAnswer::Progress(jid, Vec::new()),
        };
        self.in_this_run(TICK, |world| world.tell_relay(|relay, now| relay.on_surveyed(answer, now)));
    }

    fn look_up(&mut self, lookup: Lookup, after: Duration) {
        let takes = self.time_of_cache_read();
        self.in_this_run(after + takes.min(LOOKUP_DEADLINE), move |world| {
            let answer = match takes > LOOKUP_DEADLINE {
                true => LookupAnswer::Failed(ErrorKind::TimedOut.into()),
                false => world.cache.look_up(&lookup),
            };
            if matches!(answer, LookupAnswer::Failed(_)) {
                world.meet("a failed lookup");
            }
            world.tell_relay(|relay, now| relay.on_lookup(lookup, answer, now));
        });
    }

    /// A task takes effect at one time and is heard of at a later one. The process can end before, between or, by
    /// the disk's count of steps, in the middle.
    fn begin_task(&mut self, task: Task) {
        let takes = match task.cache_reader() {
            Some(_) => self.time_of_cache_read(),
            None if self.elapsed < self.disk_slow_until => self.millis(0..2500),
            None => self.millis(0..40),
        };
        self.in_this_run(takes / 2, move |world| {
            let done = task.run();
            if world.state_dir.state().has_died || world.spool_dir.state().has_died {
                world.meet("a crash inside a write");
                return world.end_process(world.planned_ending);
            }
            world.in_this_run(takes / 2, move |world| {
                let process = world.process.as_mut().expect("it is the same run");
                process.recovery.on_done(done, world.now);
            });
        });
    }

    fn time_of_cache_read(&mut self) -> Duration {
        if self.elapsed < self.lower.cache_slow_until { self.millis(100..6000) } else { self.millis(0..6) }
    }

    /// Checks the counts of a run that is ending, and notes the hardships that they show.
    pub fn note_counts(&mut self) {
        let Some(process) = &self.process else { return };
        let status = process.summary(self.now);
        let flows = || status.uppers.iter().flat_map(|upper| [&upper.returns, &upper.events]);
        for flow @ Flow { received, delivered, queued, dropped, .. } in flows() {
            self.ensure(*received == delivered + queued + dropped.values().sum::<u64>(), || {
                format!("{flow:?} does not add up")
            });
        }
        let table = status.job_table.clone();
        self.ensure(table.bytes <= self.settings.relay.job_table_max_bytes as u64, || {
            format!("the job table is too large: {table:?}")
        });

        let dropped = |reason| flows().any(|flow| flow.dropped[reason] > 0);
        let jobs = |fate| status.uppers.iter().map(|upper| upper.jobs[fate]).sum::<u64>();
        let met = [
            ("a failover", dropped("failed_over")),
            ("a full queue", dropped("queue_full")),
            ("a rejected item", dropped("rejected")),
            ("a full waiting room", status.lower.skipped["waiting_room_full"] > 0),
            ("a rebuilt return", flows().any(|flow| flow.rebuilt > 0)),
            ("a restored trimmed return", status.restored > 0),
            ("a job that came again", jobs("duplicate") > 0),
            ("an evicted job", jobs("published") > table.jobs),
            ("a failed disk write", self.state_dir.state().has_failed_a_write),
        ];
        let evidence = &mut self.evidence;
        evidence
            .hardships
            .extend(met.into_iter().filter(|(_, is_met)| *is_met).map(|(hardship, _)| hardship));
        evidence.has_failed_over |= dropped("failed_over");
        evidence.has_dropped_events |=
            status.uppers.iter().any(|upper| upper.events.dropped["queue_full"] > 0);
        evidence.has_missed |= dropped("queue_full") || status.lower.skipped["waiting_room_full"] > 0;
    }
}
