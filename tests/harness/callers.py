"""Each way in which people run a job on a master, with Salt's default timeouts."""

import functools
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .master import Api, Master

K = TypeVar("K")
T = TypeVar("T")

_FLAGS = {"glob": [], "list": ["-L"], "grain": ["-G"], "pcre": ["-E"], "compound": ["-C"]}
_MODES = {
    "plain": [],
    "batch": ["--batch", "1"],
    "failhard": ["--batch", "1", "--failhard"],
    "static": ["--static"],
}
CALLERS = (*_MODES, "LocalClient", "salt.state", "salt.function", "rest_cherrypy")
#: rest_tornado hears only of the minions that its master knows.
CALLERS_WITH_EXTENSION = (*CALLERS, "rest_tornado")

_LOCAL_CLIENT = """
import json, sys, salt.client
client = salt.client.get_local_client(sys.argv[1])
print(json.dumps(client.cmd(**json.loads(sys.argv[2]))))
"""

#: `work.run PLAN` takes the seconds and ends with the code that the plan has for its minion.
WORK_MODULE = """
import time

def run(plan):
    seconds, code = plan.get(__opts__["id"], (0, 0))
    time.sleep(seconds)
    __context__["retcode"] = code
    return "broke" if code else "worked"
"""
#: The same as a state, with the plan in the pillar.
WORK_STATE = """
{% set seconds, code = pillar.plan.get(opts.id, [0, 0]) %}
work: {cmd.run: [{name: "sleep {{ seconds }}; exit {{ code }}"}]}
"""

#: For some minions, how many seconds to work and with which code to end.
Plan = Mapping[str, tuple[float, int]]


@dataclass(frozen=True)
class Verdict:
    """What a caller was told."""

    #: The exit code, for the callers that have one.
    code: int | None
    #: For each id that it showed: `worked`, `broke`, `silent`, or else the text that it showed.
    results: dict[str, str]
    stderr: str
    seconds: float


def call(
    caller: str, at: Master | Api, tgt: Any, tgt_type: str = "glob", plan: Plan | None = None
) -> Verdict:
    """Runs the plan. The minions need `WORK_MODULE` as `work`, their masters `WORK_STATE`."""
    master, plan, began = at.master if isinstance(at, Api) else at, plan or {}, time.monotonic()
    job = {"tgt": tgt, "tgt_type": tgt_type, "fun": "work.run", "arg": [plan]}
    code, stderr = None, ""
    if caller in _MODES:
        target = ",".join(tgt) if tgt_type == "list" else tgt
        flags = ["--out=json", *_MODES[caller], *_FLAGS[tgt_type]]
        ran = master.cli("salt", *flags, target, "work.run", json.dumps(plan))
        code, stderr, shown = ran.returncode, ran.stderr, _printed(ran.stdout)
    elif caller == "LocalClient":
        ran = master.python("-c", _LOCAL_CLIENT, master.config_dir / "master", json.dumps(job))
        stderr, shown = ran.stderr, ran.json()
    elif caller.startswith("rest_"):
        assert isinstance(at, Api), "this caller needs salt-api"
        shown = at.post(job | {"client": "local"}, caller)
    else:
        code, stderr, shown = _orchestrate(master, caller, job)
    results = {minion: _outcome(result) for minion, result in shown.items()}
    return Verdict(code, results, stderr, time.monotonic() - began)


def calls(callers: Iterable[str], at: Master | Api, *job: Any) -> dict[str, Callable[[], Verdict]]:
    """The same job from each caller, for `side_by_side`."""
    return {caller: functools.partial(call, caller, at, *job) for caller in callers}


def told(verdicts: Mapping[K, Verdict]) -> dict[K, tuple[int, dict[str, str]]]:
    return {name: (verdict.code or 0, verdict.results) for name, verdict in verdicts.items()}


def side_by_side(calls: Mapping[K, Callable[[], T]], width: int = 16) -> dict[K, T]:
    """Starts each once a core is free. On a swamped machine even direct minions miss timeouts."""
    turn = threading.Lock()

    def in_turn(one: Callable[[], T]) -> T:
        with turn:
            _wait_for_a_free_core()
        return one()

    with ThreadPoolExecutor(width) as pool:
        running = {name: pool.submit(in_turn, one) for name, one in calls.items()}
    return {name: future.result() for name, future in running.items()}


def _wait_for_a_free_core() -> None:
    """It gives up after 15 s, since the machine may be busy with other things."""
    for _ in range(30):
        time.sleep(0.5)
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        if runnable <= len(os.sched_getaffinity(0)):
            return


def objects_in(stdout: str) -> list[Any]:
    """The JSON objects that `salt` has printed among lines of text."""
    return [json.loads(text) for text in re.findall(r"(?ms)^\{$.*?^\}$", stdout)]


def _printed(stdout: str) -> dict[str, Any]:
    """What `salt` has printed of each minion. A batch prints lines of text in between."""
    shown: dict[str, Any] = dict.fromkeys(
        re.findall(r"Minion '?([^\s']+).* respond", stdout), False
    )
    for printed in objects_in(stdout):
        for minion, result in printed.items():
            is_repeat = minion in shown and _outcome(result) != "silent"
            shown[minion] = [shown[minion], result] if is_repeat else result
    return {key: result for key, result in shown.items() if key not in ("retcode", "jid")}


def _orchestrate(master: Master, step: str, job: dict[str, Any]) -> tuple[int, str, Any]:
    options = {"tgt": job["tgt"], "tgt_type": job["tgt_type"]}
    if step == "salt.state":
        options |= {"sls": "work", "concurrent": True, "pillar": {"plan": job["arg"][0]}}
    else:
        options |= {"name": job["fun"], "arg": job["arg"]}
    name = f"step_{uuid.uuid4().hex}"
    steps = {name: {step: [{key: value} for key, value in options.items()]}}
    master.write_file(f"{name}.sls", f"#!json\n{json.dumps(steps)}")
    ran = master.runner("state.orchestrate", name)
    (states,) = ran.json()["data"].values()
    assert isinstance(states, dict), ran
    (state,) = states.values()
    return ran.returncode, ran.stderr, state["changes"].get("ret", {})


def _outcome(result: Any) -> str:
    if isinstance(result, dict) and result:
        return "worked" if all(state["result"] for state in result.values()) else "broke"
    if result is False or str(result).startswith("Minion did not return"):
        return "silent"
    return str(result)
