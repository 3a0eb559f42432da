"""The entries among the master's accepted keys that stand for relayed minions.

A master expects an answer from each accepted id that a target matches. A placeholder has the place
of a key but is none, so no private half exists and nobody can sign in under its name. It names the
site that holds it, so a claim lasts as long as the entry and is shared by a master cluster.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.cache

#: The ids of the relays from this master down to a site.
RelayPath = tuple[str, ...]

_BEGIN = "-----BEGIN SYNDIC RELAY PLACEHOLDER-----"
_END = "-----END SYNDIC RELAY PLACEHOLDER-----"
_FORMAT = 1

#: A file name has 255 bytes, and the cache adds `.p`.
_LONGEST_ID = 253


def is_valid_id(name: object) -> bool:
    """Whether it is safe as a file name and in a log. A master ignores ids with a leading dot."""
    return (
        isinstance(name, str)
        and name.isprintable()
        and 0 < len(name.encode()) <= _LONGEST_ID
        and not name.startswith(".")
        and not {"/", "\\"} & set(name)
    )


@dataclass(frozen=True)
class Key:
    """What the master has under an id."""

    #: `accepted`, `pending` or `rejected`.
    state: str
    text: str

    @property
    def holder(self) -> RelayPath | None:
        """The site, if this is a placeholder. Anyone can hand in any text as a pending key."""
        lines = self.text.split("\n")
        if self.state != "accepted" or lines[0] != _BEGIN:
            return None
        try:
            claim = json.loads(lines[1])
            path = tuple(claim["path"])
        except (IndexError, KeyError, TypeError, ValueError):
            return None
        return path if claim.get("v") == _FORMAT and path and all(map(is_valid_id, path)) else None


class Keys:
    """The master's keys. Each id must be valid.

    `salt.key` is not used: it cannot add a key, and it rotates the master's AES key at each delete.
    """

    def __init__(self, opts: dict[str, Any]) -> None:
        self._store = _KeyCache(opts) if "keys.cache_driver" in opts else _KeyFolders(opts)

    def ids(self) -> list[str]:
        return [name for name in self._store.ids() if is_valid_id(name)]

    def get(self, minion: str) -> Key | None:
        return self._store.get(minion)

    def holder(self, minion: str) -> RelayPath | None:
        key = self.get(minion)
        return key.holder if key else None

    def public_key(self, relay: str) -> str | None:
        """An accepted key that is a real one."""
        key = self.get(relay)
        return key.text if key and key.state == "accepted" and not key.holder else None

    def add_placeholder(self, minion: str, site: RelayPath) -> None:
        """The id must have no key."""
        self._store.add(minion, _placeholder(site))

    def pass_placeholder_on(self, minion: str, site: RelayPath) -> None:
        """The id must have a placeholder, and is at no moment without one."""
        self._store.replace(minion, _placeholder(site))

    def remove_placeholder(self, minion: str, site: RelayPath) -> None:
        """It leaves a real key, and another site's placeholder."""
        if self.holder(minion) == site:
            self._store.remove(minion)


def _placeholder(site: RelayPath) -> str:
    claim = json.dumps({"v": _FORMAT, "path": site})
    return f"{_BEGIN}\n{claim}\n{_END}\n"


class _KeyCache:
    """From 3008 on, keys are in a cache driver."""

    def __init__(self, opts: dict[str, Any]) -> None:
        self._cache = salt.cache.Cache(opts, driver=opts["keys.cache_driver"])

    def ids(self) -> list[str]:
        return list(self._cache.list("keys"))

    def get(self, minion: str) -> Key | None:
        key = self._cache.fetch("keys", minion)
        return Key(key["state"], key["pub"]) if key else None

    def add(self, minion: str, text: str) -> None:
        self._cache.store("keys", minion, {"state": "accepted", "pub": text})

    replace = add

    def remove(self, minion: str) -> None:
        self._cache.flush("keys", minion)


class _KeyFolders:
    """Before 3008 they are files."""

    def __init__(self, opts: dict[str, Any]) -> None:
        root = Path(opts["cluster_pki_dir"] if opts.get("cluster_id") else opts["pki_dir"])
        self._accepted = root / "minions"
        self._folders = {
            "rejected": root / "minions_rejected",
            "pending": root / "minions_pre",
            "accepted": self._accepted,
        }

    def ids(self) -> list[str]:
        return os.listdir(self._accepted)

    def get(self, minion: str) -> Key | None:
        for state, folder in self._folders.items():
            try:
                return Key(state, (folder / minion).read_text("utf-8", errors="replace"))
            except FileNotFoundError:
                continue
        return None

    def add(self, minion: str, text: str) -> None:
        # A link never replaces a file.
        with self._draft(text) as draft:
            os.link(draft, self._accepted / minion)

    def replace(self, minion: str, text: str) -> None:
        with self._draft(text) as draft:
            draft.replace(self._accepted / minion)

    @contextlib.contextmanager
    def _draft(self, text: str) -> Iterator[Path]:
        """So that the master sees no half-written file."""
        draft = self._accepted / f".{secrets.token_hex(8)}"
        try:
            draft.write_text(text)
            draft.chmod(0o644)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def remove(self, minion: str) -> None:
        (self._accepted / minion).unlink(missing_ok=True)
