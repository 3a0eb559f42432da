//! The lower master and its minions: all the traffic that begins there.

use std::time::Duration;

use super::evidence::{FiredFacts, JobFacts, number};
use super::process::Stage;
use super::world::World;
use crate::lower::job_cache::StoredJob;
use crate::relay::Source;
use crate::relay::tests::master::POISON;
use crate::salt::event::Event;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, MapBuilder, Value, map_header};
use crate::salt::publish::{Publish, Published};
use crate::salt::time::format_stamp;

const MINIONS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Default)]
pub struct LowerMaster {
    pub cache_slow_until: Duration,
    pub bus_down_until: Duration,
    /// Until when its request port does not answer.
    pub away_until: Duration,
    /// The number of the relay's connection to the bus, while it has one.
    connection: Option<u32>,
    connections: u32,
    /// When the last event that is on its way will be read. None overtakes it.
    last_read_at: Duration,
}

impl World {
    pub fn plan_traffic(&mut self) {
        for _ in 0..self.random.usize(2..12) {
            let time = self.time_in_storm();
            self.after(time, Self::begin_job);
        }
        for _ in 0..self.random.usize(..10) {
            let time = self.time_in_storm();
            self.after(time, Self::fire_plain_event);
        }
        // Many schedules fire at once. That fills queues and the waiting room, and pushes jobs out of the table.
        if self.one_in(3) {
            let time = self.time_in_storm();
            for _ in 0..self.random.usize(3..15) {
                self.after(time, |world| {
                    let job = world.add_job(None, false);
                    world.answer(job, "a", false);
                });
            }
        }
    }

    fn begin_job(&mut self) {
        let upper = self.random.usize(..self.uppers.len());
        match self.random.u8(..4) {
            0 | 1 => {
                let job = self.add_job(Some(upper), true);
                self.publish_above(upper, job);
            }
            2 => {
                let job = self.add_job(None, true);
                let mut load = job_load(&self.evidence.jobs[job].jid);
                self.run_job(job, load.put("cmd", "publish").finish());
            }
            _ => {
                let job = self.add_job(None, false);
                self.plan_answers(job, 2);
            }
        }
    }

    fn add_job(&mut self, origin: Option<usize>, is_announced: bool) -> usize {
        let jobs = &mut self.evidence.jobs;
        let jid = Jid::new(&format!("2027{:016}", jobs.len())).unwrap();
        jobs.push(JobFacts {
            jid,
            origin,
            is_announced,
            runs: 0,
            allowed_runs: 1,
            published: None,
            is_forgotten: false,
            announced_to: None,
        });
        jobs.len() - 1
    }

    /// The relay asks for a job to be published.
    pub fn publish_below(&mut self, Publish { fields, body, .. }: Publish) {
        let mut load = Vec::new();
        map_header(fields as usize + 1, &mut load);
        load.extend([&body[..], b"\xa3cmd\xa7publish"].concat());
        let jid = Value::parse(&load).unwrap().get("jid").unwrap().as_str().unwrap();
        // Any other is one of the relay's polls, which no minion answers.
        let job = jid[4..].parse::<usize>().ok();
        let (there, back) = (self.millis(1..20), self.millis(1..20));
        let answer = if self.elapsed < self.lower.away_until {
            Published::Unreachable("away".into())
        } else {
            if let Some(job) = job {
                self.evidence.jobs[job].published = Some((self.elapsed, self.run));
                self.after(there, move |world| world.run_job(job, load));
            }
            if self.one_in(20) {
                Published::Unknown("lost".into())
            } else {
                Published::Accepted { minions: Vec::new() }
            }
        };
        self.in_this_run(there + back, |world| {
            world.tell_relay(|relay, now| relay.on_published(answer, now))
        });
    }

    pub fn ping_lower_master(&mut self) {
        let is_answered = self.elapsed >= self.lower.away_until;
        self.in_this_run(Duration::from_millis(1), move |world| {
            world.tell_relay(|relay, now| relay.on_ping(is_answered, now))
        });
    }

    /// Announces a job, stores it a moment later, and has its minions answer after that.
    fn run_job(&mut self, job: usize, load: Vec<u8>) {
        let facts = &mut self.evidence.jobs[job];
        facts.runs += 1;
        let (jid, runs) = (facts.jid.clone(), facts.runs);
        self.narrate(format_args!("job {jid} runs below"));
        if runs > 1 {
            return;
        }
        let minions = self.random.usize(1..=MINIONS.len());
        self.fire(jid.to_string(), MapBuilder::new().put("minions", &MINIONS[..minions]).finish());
        self.fire(format!("salt/job/{jid}/new"), job_load(&jid).put("minions", &MINIONS[..minions]).finish());
        let delay = self.millis(0..30);
        self.after(delay, move |world| {
            let record =
                StoredJob { load, minions: MINIONS[..minions].iter().map(|id| id.to_string()).collect() };
            world.cache.state().store_load(&jid, record, world.now.wall);
            world.plan_answers(job, minions);
        });
    }

    fn plan_answers(&mut self, job: usize, minions: usize) {
        let longest = [20, 1000, 15_000][self.random.usize(..3)];
        for minion in &MINIONS[..minions] {
            let (delay, has_twin) = (self.millis(0..longest), self.one_in(12));
            self.after(delay, move |world| {
                (0..=u8::from(has_twin)).for_each(|_| world.answer(job, minion, has_twin))
            });
        }
    }

    /// Fires a return, and stores it a moment later.
    fn answer(&mut self, job: usize, minion: &'static str, has_twin: bool) {
        let (n, is_poison) = self.add_fired(Some((job, minion)), has_twin);
        let (jid, is_announced) = (self.evidence.jobs[job].jid.clone(), self.evidence.jobs[job].is_announced);
        let mut result = MapBuilder::new();
        result.put("n", n).put_some(POISON, is_poison.then_some(true));
        let mut data = MapBuilder::new();
        data.put("cmd", "_return")
            .put("id", minion)
            .put("jid", &jid)
            .put("fun", "test.ping")
            .put("fun_args", [0; 0]);
        data.put("retcode", 0).put("success", true).put("n", n).put("_stamp", format_stamp(self.now.wall));
        if !is_announced {
            data.put("tgt", minion).put("tgt_type", "glob").put("arg", [0; 0]);
        }
        let whole = data.clone().put("return", &result).finish();
        let is_trimmed = !has_twin && !is_poison && self.one_in(8);
        self.narrate(format_args!("{n} is fired: {minion} for {jid}, trimmed: {is_trimmed}"));
        let event = if is_trimmed { data.put("return", "VALUE_TRIMMED").finish() } else { whole.clone() };
        self.fire(format!("salt/job/{jid}/ret/{minion}"), event);

        let stored = MapBuilder::new().put("return", result).put("retcode", 0).put("success", true).finish();
        let delay = if self.one_in(10) { self.millis(0..2500) } else { self.millis(0..10) };
        self.after(delay, move |world| {
            let mut cache = world.cache.state();
            cache.store_load(&jid, StoredJob { load: whole, minions: Vec::new() }, world.now.wall);
            cache.store_result(&jid, minion, stored, world.now.wall);
        });
    }

    fn fire_plain_event(&mut self) {
        let (n, is_poison) = self.add_fired(None, false);
        self.narrate(format_args!("{n} is fired: a plain event"));
        self.fire(
            "plain".into(),
            MapBuilder::new().put("n", n).put_some(POISON, is_poison.then_some(true)).finish(),
        );
    }

    fn add_fired(&mut self, source: Option<(usize, &'static str)>, has_twin: bool) -> (usize, bool) {
        let is_poison = self.scenario.has_poison && self.one_in(15);
        let copies = vec![Default::default(); self.uppers.len()];
        self.evidence.fired.push(FiredFacts {
            source,
            has_twin,
            is_poison,
            fired_at: self.elapsed,
            copies,
            ..Default::default()
        });
        (self.evidence.fired.len() - 1, is_poison)
    }

    /// Puts an event on the bus. The relay reads it unless its connection is lost first.
    pub fn fire(&mut self, tag: String, data: Vec<u8>) {
        let Some(connection) = self.lower.connection else { return };
        let delay = if self.one_in(30) { self.millis(0..1500) } else { self.millis(0..3) };
        self.lower.last_read_at = self.lower.last_read_at.max(self.elapsed + delay);
        self.after(self.lower.last_read_at - self.elapsed, move |world| {
            if world.lower.connection == Some(connection) {
                world.tell_relay(|relay, now| relay.on_event(&Event::body(&tag, &data), Source::Bus, now));
                world.note_read(&tag, &data);
            }
        });
    }

    fn note_read(&mut self, tag: &str, data: &[u8]) {
        if let Some(n) = number(tag, data) {
            self.narrate(format_args!("{n} is read"));
            if self.evidence.fired[n].read_at.is_some() && self.evidence.fired[n].source.is_some() {
                self.meet("a return that came round");
            }
            self.evidence.fired[n].read_at.get_or_insert(self.elapsed);
        } else if tag == "syndic/relay/probe" && self.evidence.probed_by == Some(self.run) {
            self.evidence.ring_proved_to = Some(self.run);
        } else if tag.starts_with("salt/job/") && tag.ends_with("/new") {
            let job = Fields::scan(data).unwrap().text("jid").unwrap()[4..].parse::<usize>().unwrap();
            self.evidence.jobs[job].announced_to = Some(self.run);
            self.send_job_round_the_ring(job);
        }
    }

    pub fn connect_bus(&mut self) {
        if self.lower.connection.is_some()
            || self.process.as_ref().is_none_or(|process| process.stage != Stage::Running)
        {
            return;
        }
        if self.elapsed < self.lower.bus_down_until {
            return self.tell_relay(|relay, _| relay.on_bus_lost());
        }
        self.narrate(format_args!("the bus is connected"));
        self.lower.connections += 1;
        self.lower.connection = Some(self.lower.connections);
        self.tell_relay(|relay, now| relay.on_bus_connected(&[], now));
    }

    pub fn lose_bus(&mut self) {
        self.evidence.has_missed = true;
        if self.lower.connection.take().is_some() {
            self.tell_relay(|relay, _| relay.on_bus_lost());
        }
    }
}

/// What a publication, a stored load and an announcement have in common.
pub fn job_load(jid: &Jid) -> MapBuilder {
    let mut load = MapBuilder::new();
    load.put("jid", jid)
        .put("fun", "test.ping")
        .put("arg", [0; 0])
        .put("tgt", "*")
        .put("tgt_type", "glob")
        .put("user", "ann");
    load
}
