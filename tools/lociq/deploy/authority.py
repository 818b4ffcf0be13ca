"""A fleet's own certificate authority.

Certificates hold from 1970 and never expire. A Pi has no clock until it reaches the network, and
an expiry would cut off, on one day, devices that nobody can visit. Revocation stands in for it.
Keys are P-256, which makes for a shorter handshake than RSA.
"""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's "no expiry"
# No account can have a name with a space, so none can be mistaken for these.
_AUTHORITY, _BROKER = "lociq authority", "lociq broker"
_PEM = serialization.Encoding.PEM
_CRITICAL = (x509.BasicConstraints, x509.KeyUsage)
_SIGNS_ONLY = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class IssuedCertificate(NamedTuple):
    certificate: bytes
    key: bytes
    serial: int


@dataclass(frozen=True)
class CertificateAuthority:
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls) -> IssuedCertificate:
        key = ec.generate_private_key(ec.SECP256R1())
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        limits = x509.BasicConstraints(ca=True, path_length=0), _SIGNS_ONLY
        return cls(key)._certify(_AUTHORITY, key, identifier, *limits)

    @classmethod
    def load(cls, pem: bytes) -> Self:
        key = serialization.load_pem_private_key(pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        return cls(key)

    def for_broker(self, hosts: Iterable[str]) -> IssuedCertificate:
        names = x509.SubjectAlternativeName(map(_general_name, hosts))
        return self._issue(_BROKER, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), names)

    def for_client(self, name: str) -> IssuedCertificate:
        """Good for a client only: a stolen device must not be able to pose as the broker."""
        return self._issue(name, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def revocation_list(self, serials: Iterable[int]) -> bytes:
        entries = [
            x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(_ALWAYS).build()
            for serial in serials
        ]
        builder = x509.CertificateRevocationListBuilder(
            _name(_AUTHORITY), _ALWAYS, _NEVER, revoked_certificates=entries
        )
        return builder.sign(self.key, hashes.SHA256()).public_bytes(_PEM)

    def _issue(self, name: str, *extensions: x509.ExtensionType) -> IssuedCertificate:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return self._certify(name, ec.generate_private_key(ec.SECP256R1()), issuer, *extensions)

    def _certify(
        self, name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> IssuedCertificate:
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            _name(_AUTHORITY), _name(name), key.public_key(), serial, _ALWAYS, _NEVER
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, _CRITICAL))
        certificate = builder.sign(self.key, hashes.SHA256()).public_bytes(_PEM)
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return IssuedCertificate(certificate, key.private_bytes(_PEM, *plain), serial)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
