"""A job cache that a test can make slow or failing. A master loads it as a returner.

It is Salt's own `local_cache`, steered by the files `slow` and `fail` in the master's `root_dir`.
"""

import time
from pathlib import Path
from typing import Any

from salt.returners import local_cache

__opts__: dict[str, Any]


def __virtual__() -> bool:
    local_cache.__opts__ = __opts__
    return True


def _switch(name: str) -> Path:
    return Path(local_cache.__opts__["root_dir"]) / name


def prep_jid(nocache: bool = False, passed_jid: str | None = None) -> Any:
    # A master lets only this error through, and fails the request before it fires the return.
    if passed_jid and _switch("fail").exists():
        raise KeyError(passed_jid)
    return local_cache.prep_jid(nocache, passed_jid)


def returner(load: dict[str, Any]) -> Any:
    if _switch("slow").exists():
        time.sleep(float(_switch("slow").read_text()))
    return local_cache.returner(load)


def save_load(jid: str, load: dict[str, Any], minions: list[str] | None = None) -> Any:
    return local_cache.save_load(jid, load, minions)


def save_minions(jid: str, minions: list[str], syndic_id: str | None = None) -> Any:
    return local_cache.save_minions(jid, minions, syndic_id)


def get_load(jid: str) -> Any:
    return local_cache.get_load(jid)
