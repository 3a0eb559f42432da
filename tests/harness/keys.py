"""Salt's settings for cryptography, and keys in its file formats, made once for each name."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa, rsa

from .daemon import Config

CBC: Config = {"symmetric_algorithm": "aes-192-cbc-hmac-sha256"}
GCM: Config = {"symmetric_algorithm": "aes-256-gcm-sha384"}
CNSA: Config = GCM | {
    "key_type": "mldsa87",
    "signing_algorithm": "MLDSA87-NONE",
    "publish_signing_algorithm": "MLDSA87-NONE",
    "encryption_algorithm": "MLKEM1024-HKDF-SHA384",
}

_SHARED = ("encryption_algorithm", "signing_algorithm", "key_type", "symmetric_algorithm")
_OTHER_TYPES: dict[str, Any] = {
    "ed25519": ed25519.Ed25519PrivateKey,
    "mldsa44": mldsa.MLDSA44PrivateKey,
    "mldsa65": mldsa.MLDSA65PrivateKey,
    "mldsa87": mldsa.MLDSA87PrivateKey,
}


@dataclass(frozen=True)
class KeyPair:
    private: bytes
    public: bytes

    def write(self, folder: Path, stem: str) -> None:
        """Writes `<stem>.pem` and `<stem>.pub`, replacing any that are there."""
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, text, mode in (("pem", self.private, 0o400), ("pub", self.public, 0o644)):
            path = folder / f"{stem}.{suffix}"
            path.unlink(missing_ok=True)
            path.write_bytes(text)
            path.chmod(mode)


def algorithms_of(master: Config) -> Config:
    """The settings that a minion or a relay must share with its master."""
    return {name: master[name] for name in _SHARED if name in master}


def key_pair(name: str, bits: int = 2048, settings: Config | None = None) -> KeyPair:
    """It has the `key_type` of `settings`."""
    return _made_once(name, bits, (settings or {}).get("key_type") or "rsa")


@functools.cache
def _made_once(name: str, bits: int, key_type: str) -> KeyPair:
    if key_type == "rsa":
        key, form = rsa.generate_private_key(65537, bits), pem.PrivateFormat.TraditionalOpenSSL
    else:
        key, form = _OTHER_TYPES[key_type].generate(), pem.PrivateFormat.PKCS8
    return KeyPair(
        key.private_bytes(pem.Encoding.PEM, form, pem.NoEncryption()),
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo),
    )
