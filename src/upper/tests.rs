//! A link against a master that each test plays by hand, for the orders of events that real ones rarely give.

use std::time::Duration;

use bytes::BytesMut;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

use super::*;
use crate::config::{Settings, Transport};
use crate::salt::crypto::PrivateKey;
use crate::salt::msgpack::{Bin, Pack, Value};
use crate::salt::publication::Refusal;
use crate::salt::request::{Outcome, Request};
use crate::salt::testing::*;
use crate::status::LinkState;
use crate::transport::tcp;

/// A request that has reached the master. Dropping it closes its connection.
struct Call(Vec<u8>, oneshot::Sender<Vec<u8>>);

struct Stage {
    link: Link,
    events: UnboundedReceiver<LinkEvent>,
    calls: UnboundedReceiver<Call>,
    publish_port: TcpListener,
    _root: TempDir,
}

impl Call {
    fn reply(self, reply: Vec<u8>) {
        self.1.send(reply).unwrap();
    }

    /// The load, which must be under the key `key`.
    fn load(&self, key: u8) -> Vec<u8> {
        crypticle(key).open(Value::parse(&self.0).unwrap().get("load").unwrap().as_bytes().unwrap()).unwrap()
    }

    fn acknowledge(self, request_key: u8, reply_key: u8) {
        let load = self.load(request_key);
        let nonce = Value::parse(&load).unwrap().get("nonce").unwrap().as_bytes().unwrap();
        self.reply(Bin(&seal(&crypticle(reply_key), &[nonce, b"\xc0"].concat())).packed());
    }

    fn deny(self, is_pending: bool, signer: &PrivateKey) {
        let load = answer_to(&self.0).put("ret", is_pending).finish();
        self.reply(envelope("clear", &load, Some(signer)));
    }
}

async fn serve(mut socket: TcpStream, calls: UnboundedSender<Call>) -> Option<()> {
    let mut input = BytesMut::new();
    while socket.read_buf(&mut input).await.ok()? > 0 {
        if let Some(request) = tcp::decode(&mut input).unwrap() {
            let (sender, reply) = oneshot::channel();
            calls.send(Call(request.into(), sender)).ok()?;
            socket.write_all(&[tcp::HEADER, &reply.await.ok()?].concat()).await.ok()?;
        }
    }
    None
}

impl Stage {
    async fn new(subscribes: bool) -> Self {
        let root = tempfile::tempdir().unwrap();
        let request_port = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut settings = Settings::for_tests(&root);
        settings.uppers[0].port = request_port.local_addr().unwrap().port();
        settings.link.transport = Transport::Tcp;
        settings.link.auth_timeout = Duration::from_secs(600);
        (settings.link.recon_default, settings.link.acceptance_wait_time) = (Duration::ZERO, Duration::ZERO);

        let (call_sender, calls) = unbounded_channel();
        spawn_local(async move {
            while let Ok((socket, _)) = request_port.accept().await {
                spawn_local(serve(socket, call_sender.clone()));
            }
        });
        let identity =
            Identity { credentials: credentials(), public_key: RELAY_KEY.public().unwrap() }.into();
        let (event_sender, events) = unbounded_channel();
        let on_event = move |event| _ = event_sender.send(event);
        let link = match subscribes {
            true => Link::start(&settings, &settings.uppers[0], identity, None, on_event),
            false => Link::start_send_only(&settings, &settings.uppers[0], identity, on_event),
        };
        Self {
            link,
            events,
            calls,
            publish_port: TcpListener::bind("127.0.0.1:0").await.unwrap(),
            _root: root,
        }
    }

    async fn call(&mut self) -> Call {
        self.calls.recv().await.unwrap()
    }

    async fn event(&mut self) -> LinkEvent {
        self.events.recv().await.unwrap()
    }

    /// Answers the next request, which must be a sign-in, with `key` as both keys.
    async fn grant(&mut self, key: u8) {
        let call = self.call().await;
        let load = acceptance(&call.0, key, None, self.publish_port.local_addr().unwrap().port());
        call.reply(envelope("clear", &load.finish(), Some(&MASTER_KEY)));
    }

    async fn state(&mut self, expected: LinkState) -> String {
        match self.event().await {
            LinkEvent::State(state, detail) if state == expected => detail,
            other => panic!("{other:?} instead of {expected:?}"),
        }
    }

    async fn outcome(&mut self) -> (u64, Outcome) {
        match self.event().await {
            LinkEvent::Outcome(ticket, outcome) => (ticket, outcome),
            other => panic!("{other:?} instead of an outcome"),
        }
    }

    async fn connect(&mut self) {
        self.grant(1).await;
        self.state(LinkState::Connected).await;
    }

    fn send(&self, ticket: u64) {
        self.link.send(ticket, Request { command: "_syndic_return", fields: 0, body: Default::default() });
    }

    async fn say_bad_load(&mut self) {
        self.call().await.reply("bad load".packed());
    }
}

fn play(subscribes: bool, script: impl AsyncFnOnce(&mut Stage)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let play = async {
        let mut stage = Stage::new(subscribes).await;
        tokio::time::timeout(Duration::from_secs(300), script(&mut stage)).await.unwrap();
    };
    LocalSet::new().block_on(&runtime, play);
}

async fn publish(subscriber: &mut TcpStream, key: u8, serial: u32) {
    let job = publication(key, Some(serial), Some(&MASTER_KEY));
    subscriber.write_all(&[tcp::HEADER, &job].concat()).await.unwrap();
}

#[test]
fn a_pending_key_names_its_command_and_a_rejected_one_is_fatal() {
    play(false, async |stage| {
        stage.call().await.deny(true, &MASTER_KEY);
        assert!(stage.state(LinkState::Pending).await.contains("`salt-key -a relay`"));
        stage.call().await.deny(false, &MASTER_KEY);
        stage.state(LinkState::Rejected).await;
        assert!(matches!(stage.event().await, LinkEvent::Fatal(error) if error.exit_code() == 77));
    });
}

#[test]
fn a_rejection_that_the_pinned_master_did_not_sign_does_not_stop_the_link() {
    play(false, async |stage| {
        stage.connect().await;
        stage.send(1);
        stage.say_bad_load().await;
        stage.call().await.deny(false, &OTHER_KEY);
        assert!(stage.state(LinkState::Rejected).await.contains("not signed by the key"));
        assert!(matches!(stage.outcome().await, (1, Outcome::NotProcessed(_))));
        stage.connect().await;
    });
}

#[test]
fn requests_are_in_flight_together_and_a_lost_one_costs_no_other() {
    play(false, async |stage| {
        stage.connect().await;
        stage.send(1);
        let first = stage.call().await;
        stage.send(2);
        drop(stage.call().await);
        assert!(matches!(stage.outcome().await, (2, Outcome::Unknown(_))));
        first.acknowledge(1, 1);
        assert_eq!(stage.outcome().await, (1, Outcome::Done));
    });
}

#[test]
fn a_request_under_a_stale_key_goes_again_after_a_sign_in() {
    play(false, async |stage| {
        stage.connect().await;
        stage.send(1);
        stage.say_bad_load().await;
        stage.grant(2).await;
        stage.call().await.acknowledge(2, 2);
        assert_eq!(stage.outcome().await, (1, Outcome::Done));
    });
}

#[test]
fn a_reply_under_a_key_that_rotated_meanwhile_is_read_and_nothing_is_resent() {
    play(false, async |stage| {
        stage.connect().await;
        stage.send(1);
        stage.call().await.acknowledge(1, 2);
        stage.grant(2).await;
        assert_eq!(stage.outcome().await, (1, Outcome::Done));
    });
}

#[test]
fn a_load_is_blamed_for_a_refusal_only_if_the_master_takes_others() {
    for takes_others in [true, false] {
        play(false, async |stage| {
            stage.connect().await;
            stage.send(1);
            stage.say_bad_load().await;
            stage.grant(1).await;
            stage.say_bad_load().await;
            for _ in 0..if takes_others { requests::PROBES } else { 0 } {
                stage.call().await.acknowledge(1, 1);
            }
            stage.say_bad_load().await;
            match stage.outcome().await.1 {
                Outcome::NotProcessed(_) => assert!(!takes_others),
                outcome => assert_eq!((outcome, takes_others), (Outcome::Undecodable, true)),
            }
        });
    }
}

#[test]
fn jobs_keep_their_order_through_a_rotation_and_a_replay_fails_after_a_reconnect() {
    play(true, async |stage| {
        stage.connect().await;
        let (mut subscriber, _) = stage.publish_port.accept().await.unwrap();
        for (key, serial) in [(1, 7), (2, 1), (2, 2)] {
            publish(&mut subscriber, key, serial).await;
        }
        stage.grant(2).await;
        for serial in [7, 1, 2] {
            let LinkEvent::Publication { load, .. } = stage.event().await else { panic!("not a job") };
            assert_eq!(Value::parse(&load).unwrap().get("serial").unwrap().as_i64(), Some(serial));
        }

        drop(subscriber);
        stage.state(LinkState::Connecting).await;
        stage.grant(2).await;
        stage.state(LinkState::Connected).await;
        let (mut subscriber, _) = stage.publish_port.accept().await.unwrap();
        publish(&mut subscriber, 2, 2).await;
        assert!(matches!(stage.event().await, LinkEvent::Refused(Refusal::Replayed)));
    });
}
