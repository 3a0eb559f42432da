"""Makes the conformance vectors in proto/ from real masters and minions: run scripts/vectors.

The verdicts are written here, and owe nothing to the check that they test.
"""

import getpass
import re
import socket
from collections.abc import Iterator
from typing import Any

from .bus import Event, pack
from .lab import Lab
from .light import LightMinions
from .master import Master
from .minion import Minion, ProxyMinion
from .relay import Relay
from .releases import RELEASES, REPOSITORY, cache_dir
from .topology import UPPER
from .waiting import wait_until

Vector = dict[str, Any]

STATES = {
    "passing.sls": "fine: test.succeed_with_changes",
    "failing.sls": "fine: test.succeed_without_changes\nbroken: test.fail_without_changes",
    "rescued.sls": "broken: test.fail_without_changes\n"
    "rescue: {test.succeed_with_changes: [{onfail: [{test: broken}]}, {onfail_stop: false}]}",
}
ODD_MODULE = """
import datetime

def values():
    return {1: b"\\xff\\x00", "when": datetime.datetime(2026, 1, 2, 3, 4, 5), "text": "na\\u00efve"}

def nothing():
    return None
"""
SEVERAL: tuple[Any, ...] = (["test.ping", "cmd.run", "no.such"], [], ["exit 3"], [])
#: Name to function and arguments.
JOBS: dict[str, tuple[Any, ...]] = {
    "ping": ("test.ping",),
    "failing command": ("cmd.run", "exit 3"),
    "background command": ("cmd.run_bg", "true"),
    "unknown function": ("no.such",),
    "exception": ("test.exception",),
    "bytes, a datetime and an integer key": ("odd.values",),
    "null result": ("odd.nothing",),
    "several functions, as maps": SEVERAL,
    "find_job, finding nothing": ("saltutil.find_job", "20260101000000000000"),
    "mine update": ("mine.update",),
    "passing states": ("state.apply", "passing"),
    "failing states": ("state.apply", "failing"),
    "states that do not compile": ("state.apply", "absent"),
}
SCHEDULES: dict[str, dict[str, Any]] = {
    "scheduled": {"function": "test.echo", "job_args": ["hello"]},
    "scheduled, raising": {"function": "test.exception"},
    "scheduled, not stored": {"function": "test.true", "return_job": "nocache"},
}


def vector(name: str, schema: str, data: Any, valid: bool = True, **more: Any) -> Vector:
    return {"name": name, "schema": schema, "valid": valid, **more, "data": data}


def a_return(name: str, event: Event, *findings: str, data: Any = None) -> Vector:
    """Each finding is `field cause`. `data` replaces the event's."""
    found = [dict(zip(("field", "cause"), finding.split(), strict=True)) for finding in findings]
    valid = all(finding["cause"] == "failed_states" for finding in found)
    return vector(name, "return", data or event.data, valid, tag=event.tag, findings=found)


def changed(data: Any, *dropped: str, **fields: Any) -> Any:
    return {key: value for key, value in (data | fields).items() if key not in dropped}


class Source:
    """The real daemons of one release."""

    def __init__(self, lab: Lab, release: str) -> None:
        self.upper = Master(lab, "upper", release, UPPER)
        # A 3006 master has no default for this, and raises on a signed return.
        self.master = Master(lab, "lower", release, UPPER | {"signing_algorithm": "PKCS1v15-SHA1"})
        for name, text in STATES.items():
            self.master.write_file(name, text)
        self.minion = Minion(self.master, "web1", start=False)
        (self.minion.modules_dir / "odd.py").write_text(ODD_MODULE)
        self.minion.start()
        Minion(self.master, "web2", {"multifunc_ordered": True, "minion_sign_messages": True})
        # A 3008.4 proxy hangs on its first request to the file server.
        ProxyMinion(self.master, "switch1", {"file_client": "local", "use_master_when_local": True})
        Relay(self.master, self.upper, "site1")
        lab.prove()
        self.listener = LightMinions(self.master, 1)

    def run(self, minion: str, *job: Any, **options: Any) -> Event:
        return self.master.publish(minion, *job, **options).wait_count(1)[0]

    def ordinary_returns(self) -> Iterator[Vector]:
        for name, job in JOBS.items():
            yield a_return(name, self.run("web1", *job))
        yield a_return("metadata", self.run("web1", metadata={"ticket": 7}))
        yield a_return("several functions, as lists", self.run("web2", *SEVERAL))
        yield a_return("signed", self.run("web2"))
        yield a_return("proxy", self.run("switch1"))
        yield a_return("proxy, several functions", self.run("switch1", *SEVERAL))
        rescued = self.run("web1", "state.apply", "rescued")
        # 3008 gives this run a retcode of 2.
        warnings = [] if rescued.data["retcode"] else ["retcode failed_states"]
        yield a_return("failed state with onfail", rescued, *warnings)

        sleeper = self.master.publish("web1", "test.sleep", 600).jid
        wait_until(lambda: self.run("web1", "saltutil.running").data["return"], "the job to start")
        yield a_return("find_job, finding one", self.run("web1", "saltutil.find_job", sleeper))

    def standalone_returns(self) -> Iterator[Vector]:
        def returned(key: str, value: Any) -> Event:
            return self.master.bus.wait("salt/job/*/ret/web1", lambda data: data.get(key) == value)

        self.minion.call("cmd.run", "exit 4")
        yield a_return("salt-call", returned("fun_args", ["exit 4"]))
        for name, settings in SCHEDULES.items():
            self.run("web1", "schedule.add", name, kwarg={"seconds": 1, **settings})
            yield a_return(name, returned("schedule", name))
            self.run("web1", "schedule.delete", name)

    def broken_returns(self) -> Iterator[Vector]:
        trimmed = self.run("web1", "cmd.run_all", "printf %2000000s.")
        yield a_return("over max_event_size", trimmed, "return trimmed")
        real, several = self.run("web1", "cmd.run", "exit 3"), self.run("web1", *SEVERAL)
        yield a_return("unknown keys", real, data=changed(real.data, colour="red"))
        for field, wrong in {"retcode": "3", "success": 0, "fun_args": "exit 3"}.items():
            for cause, data in {
                "missing": changed(real.data, field),
                "null": real.data | {field: None},
                "mistyped": real.data | {field: wrong},
            }.items():
                yield a_return(f"{field} {cause}", real, f"{field} {cause}", data=data)
        for field in ("id", "jid"):
            data = real.data | {field: "20260101000000000000"}
            yield a_return(f"another {field}", real, f"{field} differs_from_tag", data=data)
        data = changed(several.data, retcode=1)
        yield a_return("several functions, one retcode", several, "retcode mistyped", data=data)

    def events(self) -> Iterator[Vector]:
        self.run("web1", "event.send", "deploy/done", {"retcode": 1})
        for name, tag in {
            "new job": "salt/job/*/new",
            "minion start": "salt/minion/web1/start",
            "custom event": "deploy/done",
        }.items():
            event = self.master.bus.wait(tag)
            yield vector(name, "event", event.data, tag=event.tag)
        yield vector("no stamp", "event", changed(event.data, "_stamp"), False, tag=event.tag)
        yield vector("not a map", "event", [event.data], False, tag=event.tag)

    def publications(self) -> Iterator[Vector]:
        def published(*job: Any, **options: Any) -> Any:
            jid = self.master.publish(*job, **options).jid
            self.master.publish(self.listener.ids).wait_count(1)
            return next(load for load in self.listener.publications() if load["jid"] == jid)

        plain = published("web1", "cmd.run", "true", kwarg={"cwd": "/"})
        yield vector("one function", "publication", plain)
        yield vector("several functions", "publication", published(["web1", "web2"], *SEVERAL))
        options = {"metadata": {"ticket": 7}, "delimiter": "|", "module_executors": ["direct_call"]}
        yield vector("options", "publication", published("id|web1", tgt_type="grain", **options))
        yield vector("no function", "publication", changed(plain, "fun"), False)
        yield vector("numeric jid", "publication", changed(plain, jid=1), False)

    def annotations(self) -> Iterator[Vector]:
        plain = self.upper.publish(["web1"]).wait("web1")["_relay"]
        yield vector("one hop", "relay", plain)
        yield vector("signed", "relay", self.upper.publish(["web2"]).wait("web2")["_relay"])
        yield vector("no hops", "relay", changed(plain, hops=[]), False)
        yield vector("another version", "relay", changed(plain, v=2), False)


def anonymous(value: Any, lab: Lab) -> Any:
    """The value without the paths, the user and the name of the host that made it."""
    if isinstance(value, dict):
        return {key: anonymous(member, lab) for key, member in value.items()}
    if isinstance(value, list):
        return [anonymous(item, lab) for item in value]
    if not isinstance(value, str):
        return value
    text = value.replace(str(lab.root), "/srv").replace(str(cache_dir()), "/opt")
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "host", text)
    return "root" if text == getpass.getuser() else text


def main() -> None:
    for release in RELEASES:
        with Lab() as lab:
            source = Source(lab, release)
            vectors = [
                *source.ordinary_returns(), *source.standalone_returns(), *source.broken_returns(),
                *source.events(), *source.publications(), *source.annotations(),
            ]  # fmt: skip
            path = REPOSITORY / f"proto/v1/vectors/salt-{release}.msgpack"
            path.write_bytes(pack(anonymous(vectors, lab)))
            print(f"{path}: {len(vectors)} vectors")


if __name__ == "__main__":
    main()
