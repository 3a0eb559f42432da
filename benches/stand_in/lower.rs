//! A lower master that accepts each job, and whose bus carries what it is told to.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use syndic_relay::salt::msgpack::{Bin, MapBuilder, Value};

use crate::progress::Progress;
use crate::{Result, zmtp};

pub struct Lower {
    listener: UnixListener,
    bus: Option<UnixStream>,
}

impl Lower {
    pub fn listen(bus: &Path, requests: SocketAddr) -> Result<Self> {
        zmtp::serve(TcpListener::bind(requests)?, accept_job);
        Ok(Self { listener: UnixListener::bind(bus)?, bus: None })
    }

    pub fn connect(&mut self) -> Result {
        self.bus = Some(self.listener.accept()?.0);
        Ok(())
    }

    pub fn fire(&mut self, frames: &[u8]) -> Result {
        Ok(self.bus.as_ref().ok_or("the relay has not connected")?.write_all(frames)?)
    }
}

/// An event as the bus of 3006.29 frames it.
pub fn frame(body: &[u8]) -> Vec<u8> {
    let frame = MapBuilder::new().put("head", MapBuilder::new()).put("body", Bin(body)).finish();
    [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}

fn accept_job(request: &mut [u8]) -> Result<Vec<u8>> {
    let jid = Value::parse(request)?.get("load").and_then(|load| load.get("jid"));
    Progress::update(|progress| progress.published += 1);
    let mut load = MapBuilder::new();
    load.put("jid", jid).put("minions", [""; 0]);
    Ok(MapBuilder::new().put("enc", "clear").put("load", load).finish())
}
