"""A certificate authority for one test."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from .daemon import Config
from .lab import Lab


class Authority:
    def __init__(self, lab: Lab, name: str = "authority") -> None:
        self._folder = lab.folder(name)
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = self._folder / "ca.crt"
        self.file.write_bytes(self._sign(name, self._key, x509.BasicConstraints(True, None)))

    def ssl(self, name: str, *hosts: str) -> Config:
        """Salt's `ssl` map with a new certificate for `hosts`. It demands one of its peer."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([_host(host) for host in (name, *hosts)])
        certfile, keyfile = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        certfile.write_bytes(self._sign(name, key, names))
        keyfile.write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
        files = {"certfile": certfile, "keyfile": keyfile, "ca_certs": self.file}
        return {key: str(path) for key, path in files.items()} | {"cert_reqs": "CERT_REQUIRED"}

    def _sign(
        self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> bytes:
        now, day = datetime.now(UTC), timedelta(days=1)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return certificate.public_bytes(pem.Encoding.PEM)


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
