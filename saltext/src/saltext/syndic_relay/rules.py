"""The engine's settings: which relays may enrol minions, and how many."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass, replace
from typing import Any

import salt.utils.stringutils


class SettingError(ValueError):
    """The engine's settings cannot be used."""


@dataclass(frozen=True)
class Rule:
    """The limits of one relay under this master. They hold for all that is below it, together."""

    #: A glob for the relay's id.
    relays: str = "*"
    minions: tuple[str, ...] = ("*",)
    max_minions: int = 50_000
    #: Of grains.
    max_bytes: int = 512 << 20

    def allows(self, minion: str) -> bool:
        return any(fnmatch.fnmatchcase(minion, glob) for glob in self.minions)


class Rules:
    """`sites` has globs, or maps from a glob to limits. `limits` hold where it gives none."""

    def __init__(self, sites: Any = None, **limits: Any) -> None:
        if not sites:
            raise SettingError("`sites` must list the relay ids that may enrol minions, or '*'")
        default = _limited(Rule(), limits)
        self._rules: list[Rule] = []
        for entry in _as_list(sites):
            for glob, own in entry.items() if isinstance(entry, dict) else [(entry, None)]:
                self._rules.append(_limited(replace(default, relays=_text(glob)), own or {}))

    def for_relay(self, relay: str) -> Rule | None:
        """The first that matches."""
        return next((rule for rule in self._rules if fnmatch.fnmatchcase(relay, rule.relays)), None)


def _limited(rule: Rule, limits: Any) -> Rule:
    if not isinstance(limits, dict):
        raise SettingError(f"the limits of {rule.relays} must be a map, not {limits!r}")
    for key, value in limits.items():
        if key == "minions":
            rule = replace(rule, minions=tuple(map(_text, _as_list(value))))
        elif key == "max_minions":
            rule = replace(rule, max_minions=_number(key, value))
        elif key == "max_bytes":
            size = salt.utils.stringutils.human_to_bytes(value) if isinstance(value, str) else value
            rule = replace(rule, max_bytes=_number(key, size or value))
        else:
            raise SettingError(f"`{key}` is not one of sites, minions, max_minions and max_bytes")
    return rule


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(glob: Any) -> str:
    """YAML makes a number of an id that has only digits."""
    if isinstance(glob, bool) or not isinstance(glob, str | int):
        raise SettingError(f"{glob!r} is not a glob; put it in quotes")
    return str(glob)


def _number(key: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise SettingError(f"`{key}` must be a whole number, not {value!r}")
    return value
