"""RSA keys in Salt's file formats, made once for each name in a run."""

import functools
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa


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


@functools.cache
def key_pair(name: str, bits: int = 2048) -> KeyPair:
    key = rsa.generate_private_key(public_exponent=65537, key_size=bits)
    return KeyPair(
        key.private_bytes(
            pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
        ),
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo),
    )
