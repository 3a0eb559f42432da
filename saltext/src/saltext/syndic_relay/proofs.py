"""Opens what a relay has signed. Any minion can fire any event, so nothing else is believed."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import salt.utils.msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .placeholders import RelayPath, is_valid_id

T = TypeVar("T")

VERSION = 1
MOST_TIERS = 16
_CONTEXT = b"syndic-relay inventory\n"
_MOST_NOTES = 8


class BadMessage(ValueError):
    """It is not the relay's, or cannot be read."""


class Listed(NamedTuple):
    """A minion on a page."""

    #: Packed.
    grains: bytes | None
    heard: int
    #: A hash of its public key, or 0.
    key: int


@dataclass(frozen=True)
class Page:
    """The answer to one ask: the changes that follow its cursor."""

    nonce: str
    #: Whether it starts from nothing, so that a minion which no page names is gone.
    is_first: bool
    cursor: dict[str, int]
    #: Only the last has one.
    digest: int | None
    minions: dict[str, Listed]
    removed: list[str]
    relays: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Failure:
    """The answer of a relay that cannot list its minions."""

    nonce: str
    reason: str


@dataclass(frozen=True)
class News:
    """Sent unasked. It has no nonce, so it is used for nothing that an old copy could undo."""

    cursor: dict[str, int]
    heard: dict[str, int]


@dataclass(frozen=True)
class Message:
    path: RelayPath
    #: The site's name, then those of the regions above it.
    names: list[str]
    content: Page | Failure | News


def open_proof(relay: str, public_key: str, data: dict[str, Any]) -> Message:
    """Checks the signature of a relay under this master, which vouches for those below it."""
    try:
        body, signature = (base64.b64decode(data[part]) for part in ("body", "signature"))
        _verify(public_key, signature, _CONTEXT + body)
        message = _unwrap(body)
    except InvalidSignature:
        raise BadMessage("it is not signed with that relay's key") from None
    except BadMessage:
        raise
    except Exception as error:
        # The error's own text could hold a part of the message.
        raise BadMessage(f"it cannot be read ({type(error).__name__})") from None
    if message.path[0] != relay:
        raise BadMessage("it was signed for another relay")
    return message


def printable(text: object, longest: int = 300) -> str:
    """Another's text, made safe for a log and a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)[:longest])


def _verify(public_key: str, signature: bytes, signed: bytes) -> None:
    key: Any = serialization.load_pem_public_key(public_key.encode())
    if isinstance(key, rsa.RSAPublicKey):
        key.verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
    else:
        # Ed25519 and ML-DSA each sign in one way only. Any other type of key raises here.
        key.verify(signature, signed)


def _unwrap(body: bytes) -> Message:
    path: list[str] = []
    names: list[str] = []
    while len(path) < MOST_TIERS:
        layer = salt.utils.msgpack.unpackb(body, raw=False)
        if layer["v"] != VERSION:
            raise BadMessage(f"it is not of version {VERSION}; upgrade the extension")
        if not is_valid_id(layer["relay"]):
            raise BadMessage("it has a relay id that is not valid")
        path.append(layer["relay"])
        names.insert(0, printable(_typed(layer["site"], str), 255))
        if "below" not in layer:
            content = _page(layer["page"]) if "page" in layer else _news(layer["news"])
            return Message(tuple(path), names, content)
        body = layer["below"]
    raise BadMessage(f"it has passed more than {MOST_TIERS} relays")


def _page(page: Any) -> Page | Failure:
    nonce = _typed(page["nonce"], str)
    if "failure" in page:
        return Failure(nonce, printable(page["failure"]))
    minions = {}
    for name, minion in page["minions"].items():
        grains = None if minion["grains"] is None else _typed(minion["grains"], bytes)
        heard, key = _typed(minion["heard"] or 0, int), _unsigned(minion.get("key", 0), 64)
        minions[_typed(name, str)] = Listed(grains, heard, key)
    return Page(
        nonce=nonce,
        is_first=bool(page["is_first"]),
        cursor=_cursor(page["cursor"]),
        digest=None if page["digest"] is None else _unsigned(page["digest"], 64),
        minions=minions,
        removed=[_typed(name, str) for name in page["removed"]],
        relays=list(filter(is_valid_id, page["relays"])),
        notes=list(map(printable, page["notes"][:_MOST_NOTES])),
    )


def _news(news: Any) -> News:
    heard = {name: _typed(time, int) for name, time in news["heard"].items()}
    return News(_cursor(news["cursor"]), heard)


def _cursor(cursor: Any) -> dict[str, int]:
    return {part: _unsigned(cursor[part], 32) for part in ("epoch", "version")}


def _unsigned(value: object, bits: int) -> int:
    """For what goes back in a job. Other relays read that too, and one bad ask would spoil it."""
    number = _typed(value, int)
    if not 0 <= number < 1 << bits:
        raise BadMessage("it has a number that is out of range")
    return number


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(kind.__name__)
    return value
