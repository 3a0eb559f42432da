use bytes::BufMut;
use tokio::time::{Instant, sleep};

use super::*;
use crate::transport::stream::Stream;
use crate::transport::zmtp::Frame;

/// A ZeroMQ subscription and the publisher's end of it, joined in memory.
fn joined() -> (Subscription, Stream) {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let connection =
        Connection::ZeroMq { stream: Stream::new(Box::new(ours)), answers_pings: true, skipping: false };
    (
        Subscription { connection, early: Some(Incoming::Pong), has_ponged: false },
        Stream::new(Box::new(theirs)),
    )
}

async fn publish(publisher: &mut Stream, parts: &[&str]) {
    for (index, part) in parts.iter().enumerate() {
        zmtp::part_header(part.len(), index + 1 < parts.len(), &mut publisher.output);
        publisher.output.put_slice(part.as_bytes());
    }
    publisher.write(&[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_is_given_up_within_a_minute() {
    let ((mut subscription, _publisher), start) = (joined(), Instant::now());
    assert_eq!(subscription.next().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(start.elapsed().as_secs(), 52);
}

#[tokio::test(start_paused = true)]
async fn a_master_that_freezes_for_40_seconds_at_a_time_keeps_its_subscriber() {
    let (mut subscription, mut publisher) = joined();
    let master = async {
        for _ in 0..3 {
            assert!(matches!(publisher.read(zmtp::decode).await.unwrap(), Frame::Ping(_)));
            sleep(Duration::from_secs(40)).await;
            zmtp::pong(b"", &mut publisher.output);
        }
        publish(&mut publisher, &["job"]).await;
    };
    assert_eq!(tokio::join!(subscription.next(), master).0.unwrap(), "job");
}

#[tokio::test(start_paused = true)]
async fn a_master_that_pings_is_answered_and_not_pinged() {
    let (mut subscription, mut publisher) = joined();
    let master = async {
        for _ in 0..10 {
            sleep(Duration::from_secs(10)).await;
            zmtp::ping(&mut publisher.output);
            assert_eq!(publisher.read(zmtp::decode).await.unwrap(), Frame::Pong);
        }
    };
    tokio::select! {
        () = master => {}
        ended = subscription.next() => panic!("a ping is no publication: {ended:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_copies_of_a_job_for_single_minions_are_left_out() {
    let (mut subscription, mut publisher) = joined();
    for message in [["5ba93c9d", "copy"], ["syndic", "first"], ["broadcast", "second"]] {
        publish(&mut publisher, &message).await;
    }
    assert_eq!([subscription.next().await.unwrap(), subscription.next().await.unwrap()], ["first", "second"]);
}
