"""Many minions in one process, speaking the real protocol to a real master over ZeroMQ.

It runs under a Salt release's Python for pyzmq, but imports nothing of Salt. See light.py.
"""

import base64
import fnmatch
import hashlib
import hmac
import json
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgpack
import zmq  # type: ignore[import-not-found]
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

Load = dict[str, Any]

_OAEP = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
_PREFIX = b"pickle::"


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False, unicode_errors="surrogateescape")


def as_bytes(value: str | bytes) -> bytes:
    """Masters send bytes in msgpack's text type."""
    return value if isinstance(value, bytes) else value.encode(errors="surrogateescape")


class Crypticle:
    def __init__(self, key_string: bytes) -> None:
        keys = base64.b64decode(key_string)
        self._aes, self._mac = algorithms.AES(keys[:24]), keys[24:]

    def seal(self, load: Load) -> bytes:
        plain, iv = _PREFIX + msgpack.packb(load), os.urandom(16)
        fill = 16 - len(plain) % 16
        sealed = iv + Cipher(self._aes, modes.CBC(iv)).encryptor().update(
            plain + bytes([fill]) * fill
        )
        return sealed + hmac.digest(self._mac, sealed, hashlib.sha256)

    def open(self, sealed: bytes) -> Any:
        assert hmac.digest(self._mac, sealed[:-32], hashlib.sha256) == sealed[-32:], "key rotated"
        plain = Cipher(self._aes, modes.CBC(sealed[:16])).decryptor().update(sealed[16:-32])
        return unpack(plain[len(_PREFIX) : -plain[-1]])


def token(key: rsa.RSAPrivateKey) -> bytes:
    """The X9.31 signature of `salt`."""
    size, numbers = key.key_size // 8, key.private_numbers()
    block = b"\x6b" + b"\xbb" * (size - 7) + b"\xbasalt\xcc"
    return pow(int.from_bytes(block), numbers.d, numbers.public_numbers.n).to_bytes(size)


class Fleet:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = json.loads((folder / "fleet.json").read_text())
        key = serialization.load_pem_private_key((folder / "minion.pem").read_bytes(), None)
        assert isinstance(key, rsa.RSAPrivateKey)
        self._key, self._token = key, token(key)
        self._senders = ThreadPoolExecutor(4)
        self._local = threading.local()
        self._sessions: dict[str, Crypticle] = {}
        #: (minion, jid) of each job taken, and whether it still runs.
        self._jobs: dict[tuple[str, str], bool] = {}

    def run(self) -> None:
        jobs = zmq.Context.instance().socket(zmq.SUB)
        jobs.subscribe(b"")
        jobs.connect(self._config["publisher"])
        shared = [self._sign_in(minion) for minion in self._config["ids"]][-1]
        with (self._folder / "publications").open("ab", buffering=0) as publications:
            while True:
                job = shared.open(as_bytes(unpack(jobs.recv())["load"]))
                publications.write(msgpack.packb(job, unicode_errors="surrogateescape"))
                for minion in self._targets(job):
                    self._start(minion, job)

    def _ask(self, envelope: Load) -> Any:
        if not hasattr(self._local, "socket"):
            self._local.socket = zmq.Context.instance().socket(zmq.REQ)
            self._local.socket.connect(self._config["requests"])
        self._local.socket.send(msgpack.packb({"version": 3, **envelope}))
        return unpack(self._local.socket.recv())

    def _sign_in(self, minion: str) -> Crypticle:
        """Keeps the minion's session key, and returns the key of publications."""
        public = (self._folder / "minion.pub").read_text()
        load = {"cmd": "_auth", "id": minion, "pub": public, "nonce": os.urandom(16).hex()}
        reply = unpack(as_bytes(self._ask({"enc": "clear", "load": load})["load"]))
        self._sessions[minion], shared = (
            Crypticle(self._key.decrypt(as_bytes(reply[name]), _OAEP))
            for name in ("session", "aes")
        )
        return shared

    def _targets(self, job: Load) -> list[str]:
        if job["tgt_type"] == "list":
            listed = job["tgt"].split(",") if isinstance(job["tgt"], str) else job["tgt"]
            return [minion for minion in listed if minion in self._sessions]
        return fnmatch.filter(self._sessions, job["tgt"]) if job["tgt_type"] == "glob" else []

    def _start(self, minion: str, job: Load) -> None:
        if (minion, job["jid"]) in self._jobs:
            return
        self._jobs[minion, job["jid"]] = True
        if job["fun"] == "light.work":
            shortest, longest, *failing = job["arg"]
            work = (self._finish, minion, job, f"{minion} worked", 3 * (minion in failing))
            threading.Timer(random.uniform(shortest, longest), self._senders.submit, work).start()
        elif job["fun"] == "light.last":
            is_last = all((other, job["jid"]) in self._jobs for other in self._sessions)
            work = (self._finish, minion, job, f"{minion} worked", 0)
            threading.Timer(job["arg"][0] * is_last, self._senders.submit, work).start()
        elif job["fun"] == "saltutil.find_job":
            jid = str(job["arg"][0])
            running = {"jid": jid, "pid": os.getpid()} if self._jobs.get((minion, jid)) else {}
            self._senders.submit(self._finish, minion, job, running, 0)
        else:
            self._senders.submit(self._finish, minion, job, True, 0)

    def _finish(self, minion: str, job: Load, result: Any, retcode: int) -> None:
        load: Load = {key: job[key] for key in ("jid", "fun", "user", "metadata") if key in job}
        load |= {"fun_args": job["arg"], "return": result, "retcode": retcode}
        load |= {"success": not retcode, "cmd": "_return", "id": minion}
        load |= {"nonce": os.urandom(16).hex(), "ts": int(time.time()), "tok": self._token}
        self._ask({"enc": "aes", "id": minion, "load": self._sessions[minion].seal(load)})
        self._jobs[minion, job["jid"]] = False


if __name__ == "__main__":
    Fleet(Path(sys.argv[1])).run()
