"""Real Salt masters and minions on loopback, for the tests, the demo and the benchmark."""

from .bus import Bus, Event, event_body, pack, unpack
from .daemon import Config, Daemon, SaltNotUp
from .extension import engine
from .jobs import Gate, Job, made_up_return, new_jid
from .keys import key_pair
from .lab import Lab
from .master import EAUTH, PASSWORD, Api, Master, PublishError, login
from .minion import HostMinion, Minion, ProxyMinion
from .process import Result
from .relay import Link, Relay, Syndic
from .releases import (
    OLD_RELEASES,
    PAIRS,
    RELEASES,
    REPOSITORY,
    V3006,
    V3007,
    V3008,
    V3008_4,
    relay_binary,
    salt_program,
)
from .topology import UPPER, Site, build_site
from .waiting import PATIENCE, wait_until

__all__ = [
    "EAUTH", "OLD_RELEASES", "PAIRS", "PASSWORD", "PATIENCE", "RELEASES", "REPOSITORY", "UPPER",
    "V3006", "V3007", "V3008", "V3008_4", "Api", "Bus", "Config", "Daemon", "Event", "Gate",
    "HostMinion", "Job", "Lab", "Link", "Master", "Minion", "ProxyMinion", "PublishError", "Relay",
    "Result", "SaltNotUp", "Site", "Syndic", "build_site", "engine", "event_body", "key_pair",
    "login", "made_up_return", "new_jid", "pack", "relay_binary", "salt_program", "unpack",
    "wait_until",
]  # fmt: skip
