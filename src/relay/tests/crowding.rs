//! Many relays with a backlog each, under one master whose five workers share a core.

use std::collections::VecDeque;

use super::*;

const STEP: Duration = Duration::from_millis(10);

/// What the master spends on a request.
const PER_REQUEST: Duration = Duration::from_millis(1);

/// What it spends on a return of a small job, and of a job for 100,000 minions.
const LIGHT: Duration = Duration::from_millis(2);
const HEAVY: Duration = Duration::from_millis(50);

/// A direct minion's ping has 5 s, of which the command and the minion take one.
const SLOWEST_PING: Duration = Duration::from_secs(4);

/// Deals requests to its workers in turn, busy or not, as a master does.
#[derive(Default)]
struct Workers {
    queues: [VecDeque<(Duration, Asker)>; 5],
    dealt: usize,
    worked: Duration,
}

enum Asker {
    Relay {
        number: usize,
        ticket: u64,
    },
    /// A ping is queued twice: as a job and as a return.
    Job {
        began: Duration,
    },
    Return {
        began: Duration,
    },
}

impl Workers {
    fn take(&mut self, work: Duration, asker: Asker) {
        self.queues[self.dealt % self.queues.len()].push_back((work, asker));
        self.dealt += 1;
    }

    /// Works for one step, and gives those who are answered.
    fn step(&mut self) -> Vec<Asker> {
        let (mut left, mut answered) = (STEP, Vec::new());
        loop {
            let mut busy: Vec<_> = self.queues.iter_mut().filter_map(|queue| queue.front_mut()).collect();
            let Some(least) = busy.iter().map(|(work, _)| *work).min() else { return answered };
            let (count, share) = (busy.len() as u32, least.min(left / busy.len() as u32));
            if share.is_zero() {
                return answered;
            }
            busy.iter_mut().for_each(|(work, _)| *work -= share);
            (left, self.worked) = (left - share * count, self.worked + share * count);
            let done =
                self.queues.iter_mut().filter_map(|queue| queue.pop_front_if(|(work, _)| work.is_zero()));
            answered.extend(done.map(|(_, asker)| asker));
        }
    }
}

/// A relay whose link has been down while this many returns came.
fn relay_with_backlog(number: usize, returns: usize) -> Rig {
    let mut rig = Rig::with(1, |settings| settings.id = format!("relay{number}"));
    rig.publish(0, JID, json!({}));
    rig.published();
    rig.link(0, LinkState::Connecting);
    (0..returns).for_each(|minion| rig.answer(JID, &format!("m{minion}"), json!({})));
    rig.now = rig.now + seconds(1);
    rig.relay.on_link(UpperId::new(0), LinkState::Connected, String::new(), rig.now);
    rig
}

/// Gives the slowest ping of a direct minion, and the share of the time for which the master worked.
fn drain(relays: usize, returns: usize, per_return: Duration) -> (Duration, f64) {
    let mut rigs: Vec<_> = (0..relays).map(|number| relay_with_backlog(number, returns)).collect();
    let (mut workers, mut time, mut slowest) = (Workers::default(), Duration::ZERO, Duration::ZERO);
    while rigs.iter().any(|rig| !rig.relay.is_drained()) {
        if time.as_millis().is_multiple_of(500) {
            workers.take(PER_REQUEST, Asker::Job { began: time });
        }
        // Signing in spreads them over two seconds.
        for (number, rig) in rigs.iter_mut().enumerate().take(1 + time.div_duration_f64(STEP * 2) as usize) {
            while let Some((ticket, request)) = rig.next_request(0) {
                let before = rig.uppers[0].stored.len();
                rig.uppers[0].handle(&request);
                let work = PER_REQUEST + per_return * (rig.uppers[0].stored.len() - before) as u32;
                workers.take(work, Asker::Relay { number, ticket });
            }
        }
        time += STEP;
        rigs.iter_mut().for_each(|rig| rig.now = rig.now + STEP);
        for asker in workers.step() {
            match asker {
                Asker::Relay { number, ticket } => rigs[number].end_request(0, ticket, Outcome::Done),
                Asker::Job { began } => workers.take(PER_REQUEST, Asker::Return { began }),
                Asker::Return { began } => slowest = slowest.max(time - began),
            }
        }
    }
    assert!(rigs.iter().all(|rig| rig.uppers[0].stored.len() == returns));
    (slowest, workers.worked.div_duration_f64(time))
}

#[test]
fn a_hundred_backlogs_keep_the_masters_queue_short_and_the_master_busy() {
    let (slowest, busy) = drain(100, 400, LIGHT);
    assert!(slowest < SLOWEST_PING && busy > 0.75, "{slowest:?}, {busy}");
}

#[test]
fn so_do_a_hundred_backlogs_of_returns_that_cost_the_master_much() {
    let (slowest, busy) = drain(100, 20, HEAVY);
    assert!(slowest < SLOWEST_PING && busy > 0.75, "{slowest:?}, {busy}");
}

#[test]
fn one_backlog_alone_is_hardly_slowed() {
    assert!(drain(1, 10_000, LIGHT).1 > 0.9);
}

/// How long a backlog takes alone, if the first answer comes at once and each later one after the next `delay`.
fn time_to_drain(returns: usize, mut delay: impl FnMut() -> Duration) -> Duration {
    let mut rig = relay_with_backlog(0, returns);
    let (began, (ticket, _)) = (rig.now.mono, rig.next_request(0).unwrap());
    rig.end_request(0, ticket, Outcome::Done);
    while !rig.relay.is_drained() && rig.now.mono < began + seconds(3600) {
        let flying = super::delivery::requests(&mut rig);
        rig.now = rig.now + if flying.is_empty() { TICK } else { delay() };
        for (ticket, request) in flying {
            let outcome = rig.uppers[0].handle(&request);
            rig.end_request(0, ticket, outcome);
        }
    }
    rig.now.mono - began
}

#[test]
fn a_backlog_goes_on_under_a_master_that_stays_crowded() {
    let mut random = fastrand::Rng::with_seed(1);
    let took = time_to_drain(5, || Duration::from_millis(random.u64(2000..4000)));
    assert!((seconds(60)..seconds(300)).contains(&took), "{took:?}");
}

#[test]
fn a_link_that_has_become_slower_is_not_taken_for_a_crowd() {
    for millis in [120, 200, 400, 800] {
        let mut random = fastrand::Rng::with_seed(millis);
        let took = time_to_drain(2000, || Duration::from_millis(millis + random.u64(..30)));
        assert!(took < seconds(90), "{millis} ms: {took:?}");
    }
}

#[test]
fn a_live_return_does_not_wait_for_the_pause() {
    let mut rig = relay_with_backlog(0, 100);
    let (ticket, _) = rig.next_request(0).unwrap();
    rig.now = rig.now + seconds(3);
    rig.end_request(0, ticket, Outcome::Done);
    rig.publish(0, "2", json!({}));
    rig.published();
    rig.answer("2", "live", json!({}));
    assert_eq!(column(&rig.returns(0), "id"), json!(["live"]));
    rig.wait(seconds(60));
    assert_eq!(rig.returns(0).len(), 101);
}
