//! Many relays with a backlog each, under one master that takes their requests in turn.

use std::collections::VecDeque;

use super::*;

const STEP: Duration = Duration::from_millis(10);

/// What the master spends on a request.
const PER_REQUEST: Duration = Duration::from_millis(1);

/// What it spends on a return of a small job, and of a job for 100,000 minions.
const LIGHT: Duration = Duration::from_millis(2);
const HEAVY: Duration = Duration::from_millis(30);

/// A direct minion's ping has 5 s, and is queued twice: as a job and as a return.
const LONGEST_WAIT: Duration = Duration::from_millis(2500);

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

/// Gives the longest that a request would have waited, and the share of the time for which the master worked.
fn drain(relays: usize, returns: usize, per_return: Duration) -> (Duration, f64) {
    let mut rigs: Vec<_> = (0..relays).map(|number| relay_with_backlog(number, returns)).collect();
    let (mut time, mut free_at, mut worked, mut longest) =
        <(Duration, Duration, Duration, Duration)>::default();
    let mut answers = VecDeque::new();
    while rigs.iter().any(|rig| !rig.relay.is_drained()) {
        while let Some((_, number, ticket)) = answers.pop_front_if(|(at, _, _)| *at <= time) {
            Rig::end_request(&mut rigs[number], 0, ticket, Outcome::Done);
        }
        // Signing in spreads them over two seconds.
        for (number, rig) in rigs.iter_mut().enumerate().take(1 + time.div_duration_f64(STEP * 2) as usize) {
            while let Some((ticket, request)) = rig.next_request(0) {
                let before = rig.uppers[0].stored.len();
                rig.uppers[0].handle(&request);
                let work = PER_REQUEST + per_return * (rig.uppers[0].stored.len() - before) as u32;
                (free_at, worked) = (free_at.max(time) + work, worked + work);
                answers.push_back((free_at, number, ticket));
            }
        }
        longest = longest.max(free_at.saturating_sub(time));
        time += STEP;
        rigs.iter_mut().for_each(|rig| rig.now = rig.now + STEP);
    }
    assert!(rigs.iter().all(|rig| rig.uppers[0].stored.len() == returns));
    (longest, worked.div_duration_f64(time))
}

#[test]
fn a_hundred_backlogs_keep_the_masters_queue_short_and_the_master_busy() {
    let (longest_wait, busy) = drain(100, 600, LIGHT);
    assert!(longest_wait < LONGEST_WAIT && busy > 0.85, "{longest_wait:?}, {busy}");
}

#[test]
fn so_do_a_hundred_backlogs_of_returns_that_cost_the_master_much() {
    let (longest_wait, busy) = drain(100, 60, HEAVY);
    assert!(longest_wait < LONGEST_WAIT && busy > 0.75, "{longest_wait:?}, {busy}");
}

#[test]
fn one_backlog_alone_is_not_slowed() {
    assert!(drain(1, 10_000, LIGHT).1 > 0.97);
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
