"""Whom the engine asks for an inventory, and when."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

from .placeholders import RelayPath

FUNCTION = "syndic_relay.inventory"

#: Sites that may be answering at a time. That bounds the pages on the bus and in memory.
_WINDOW = 16
#: A site that has not answered by then gives up its place in the window.
_SLOT_SECONDS = 3.0
#: Every relay and direct minion receives each job, so asks are gathered.
_PAUSE = 0.25
#: Events that prove nothing can have a site asked no more often than this.
_UNPROVED_PAUSE = 2.0
#: After these the site is left alone until it shows a sign of life.
_RETRY_PAUSES = (3.0, 5.0, 10.0, 20.0, 60.0)
#: An answer counts for this long after its nonce was made.
_FRESH_SECONDS = 120.0


@dataclass
class _Open:
    """A site that is to be asked, or has been and has not answered."""

    due: float
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))
    nonce_made: float = 0.0
    tries: int = 0


class Asks:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._open: dict[RelayPath, _Open] = {}
        self._asked_at: dict[RelayPath, float] = {}
        self._next_job = 0.0

    def is_awaited(self, nonce: object) -> bool:
        return any(ask.nonce == nonce for ask in self._open.values())

    def ask_anew(self, path: RelayPath, now: float) -> None:
        """What is to be asked has changed, so an answer to an earlier ask no longer counts."""
        self._open[path] = _Open(now)

    def on_sign_of_life(self, path: RelayPath, now: float) -> None:
        due = max(now, self._asked_at.get(path, -_UNPROVED_PAUSE) + _UNPROVED_PAUSE)
        ask = self._open.setdefault(path, _Open(due))
        ask.due, ask.tries = min(ask.due, due), min(ask.tries, 1)

    def take_answer(self, path: RelayPath, nonce: str, now: float) -> bool:
        """Whether it answers the open ask. Each nonce counts once."""
        ask = self._open.get(path)
        if not ask or ask.nonce != nonce or now > ask.nonce_made + _FRESH_SECONDS:
            return False
        del self._open[path]
        return True

    def drop(self, path: RelayPath) -> None:
        self._open.pop(path, None)
        self._asked_at.pop(path, None)

    def take_unanswered(self, now: float) -> list[RelayPath]:
        """The sites that are given up."""
        spent = len(_RETRY_PAUSES)
        paths = [path for path, ask in self._open.items() if ask.tries >= spent and ask.due <= now]
        for path in paths:
            self.drop(path)
        return paths

    def take_due(self, now: float) -> dict[RelayPath, str]:
        """The sites for the next job, with their nonces. Those that have not answered go last."""
        answering = sum(
            ask.tries > 0 and now < self._asked_at[path] + _SLOT_SECONDS
            for path, ask in self._open.items()
        )
        if now < self._next_job or answering > _WINDOW // 2:
            return {}
        due = [(path, ask) for path, ask in self._open.items() if ask.due <= now]
        due = sorted(due, key=lambda one: (one[1].tries, one[1].due))[: _WINDOW - answering]
        for path, ask in due:
            # A slow answer to an earlier try still counts, unless that was long ago.
            if ask.tries == 0 or now > ask.nonce_made + _FRESH_SECONDS / 2:
                ask.nonce, ask.nonce_made = secrets.token_hex(16), now
            ask.due = now + _RETRY_PAUSES[min(ask.tries, len(_RETRY_PAUSES) - 1)]
            ask.tries += 1
            self._asked_at[path], self._next_job = now, now + _PAUSE
        return {path: ask.nonce for path, ask in due}
