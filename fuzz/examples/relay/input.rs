//! What the fuzzer may do to a relay. Words come from short lists, so that events meet and reach deep.

use arbitrary::Arbitrary;
use syndic_relay::salt::msgpack::{Bin, MapBuilder, Nil, Pack, Raw, Value};

#[derive(Arbitrary, Debug)]
pub struct Input<'a> {
    pub annotate: bool,
    pub on_violation: u8,
    pub is_queue_small: bool,
    pub steps: Vec<Step<'a>>,
}

#[derive(Arbitrary, Debug)]
pub enum Step<'a> {
    Bytes(&'a [u8]),
    Event(Tag<'a>, Map<'a>),
    /// A healthy return with these fields laid over it.
    Return {
        job: u8,
        minion: u8,
        fields: Map<'a>,
        is_rebuilt: bool,
    },
    Publication {
        upper: bool,
        job: u8,
        fields: Map<'a>,
    },
    /// The lower master answers a publish, with these minions or with a fault.
    Published(Result<Vec<u8>, u8>),
    /// The job cache answers all that it was asked, with this or with nothing.
    Lookups(Option<Map<'a>>),
    Act,
    Outcome(u8),
    Link {
        upper: bool,
        is_up: bool,
    },
    Wait {
        tenths: u8,
    },
}

const JIDS: [&str; 4] = ["20260101010203000001", "20260101010203000002", "20260101010203000003_7", "req"];
const MINIONS: [&str; 4] = ["web1", "web2", "below", "relay"];
const KEYS: &str = "id jid fun fun_args arg return retcode success result onfail minions error sig resource_id \
    master_id _stamp _relay hops v stamp tgt tgt_type to user kwargs _relay_origin auth_list ret cmd key name out";
const WORDS: &str = "VALUE_TRIMMED state.apply saltutil.find_job test.ping list * top-a top-b web1 web2 relay \
    AuthenticationError 2026-01-01T01:02:03.000004 20260101010203000001 20260101010203000002";
const TAGS: &str = "salt/job/JID/ret/ID salt/job/JID/new salt/job/JID/error salt/job/JID/publish JID \
    salt/job/JID/sub/ID/error/cmd.run syndic/ID/salt/job/JID/new syndic/ID/JID syndic/ID/heartbeat \
    syndic/ID/expected syndic/ID/refused salt/syndic/ID/start salt/key cmd.run";

pub fn jid(n: u8) -> &'static str {
    JIDS[usize::from(n) % JIDS.len()]
}

pub fn minion(n: u8) -> &'static str {
    MINIONS[usize::from(n) % MINIONS.len()]
}

fn word(list: &'static str, n: u8) -> &'static str {
    list.split_ascii_whitespace().cycle().nth(usize::from(n % 32)).unwrap()
}

#[derive(Arbitrary, Debug)]
pub enum Tag<'a> {
    Known { pattern: u8, job: u8, id: u8 },
    Any(&'a str),
}

impl Tag<'_> {
    pub fn text(&self) -> String {
        match *self {
            Self::Known { pattern, job, id } => {
                word(TAGS, pattern).replace("JID", jid(job)).replace("ID", minion(id))
            }
            Self::Any(text) => text.into(),
        }
    }
}

#[derive(Arbitrary, Debug)]
pub struct Map<'a>(Vec<(u8, Data<'a>)>);

impl Map<'_> {
    /// `base`, then these fields. A key may come twice, as it may on a bus.
    pub fn after(&self, base: &mut MapBuilder) -> Vec<u8> {
        self.0.iter().fold(base, |map, (key, data)| map.put(word(KEYS, *key), data)).finish()
    }

    pub fn packed(&self) -> Vec<u8> {
        self.after(&mut MapBuilder::new())
    }
}

#[derive(Arbitrary, Debug)]
enum Data<'a> {
    Word(u8),
    Bool(bool),
    Int(i64),
    Float(f64),
    Bin(&'a [u8]),
    Long(u8),
    Packed(&'a [u8]),
    List(Vec<Data<'a>>),
    Map(Map<'a>),
}

impl Pack for Data<'_> {
    fn pack(&self, out: &mut Vec<u8>) {
        match self {
            Self::Word(n) => word(WORDS, *n).pack(out),
            Self::Bool(value) => value.pack(out),
            Self::Int(value) => value.pack(out),
            Self::Float(value) => value.pack(out),
            Self::Bin(bytes) => Bin(bytes).pack(out),
            Self::Long(n) => "é".repeat(usize::from(*n) * 32).pack(out),
            Self::Packed(bytes) if Value::parse(bytes).is_ok() => Raw(bytes).pack(out),
            Self::Packed(_) => Nil.pack(out),
            Self::List(items) => items.pack(out),
            Self::Map(map) => Raw(&map.packed()).pack(out),
        }
    }
}
