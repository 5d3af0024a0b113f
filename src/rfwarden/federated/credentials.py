"""A fleet's credentials: Ed25519-signed statements, private keys on disk, and X.509 certificates for TLS."""

import ipaddress
from datetime import datetime, timedelta
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import BaseModel, ConfigDict, ValidationError

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, Refusal

_SIGNATURE_BYTES = 64
Key = TypeVar("Key")
_AUTHORITY_LIFE = timedelta(days=20 * 365)
_SERVER_LIFE = timedelta(days=30)
_BACKDATED = timedelta(days=1)  # so that a wrong clock is reported as such, and not as a bad certificate


class Document(BaseModel):
    """An immutable JSON document that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Statement(Document):
    """A document that can be signed. The signature also covers its kind, so that none can pass for another."""

    kind: ClassVar[str]
    """A name and a format version."""

    def seal(self, key: Ed25519PrivateKey) -> bytes:
        """Return the signature, followed by the JSON."""
        body = self.model_dump_json().encode()
        return key.sign(self._prefix() + body) + body

    @classmethod
    def unseal(cls, sealed: bytes, key: bytes) -> Self:
        """Return the statement, or raise `Refusal` unless the holder of this public key sealed one of this kind."""
        signature, body = sealed[:_SIGNATURE_BYTES], sealed[_SIGNATURE_BYTES:]
        try:
            Ed25519PublicKey.from_public_bytes(key).verify(signature, cls._prefix() + body)
        except (InvalidSignature, ValueError):
            raise Refusal(Reason.BAD_SIGNATURE) from None
        return cls.unverified(sealed)

    @classmethod
    def unverified(cls, sealed: bytes) -> Self:
        """Read a statement without checking it: one that is already trusted, or to learn whose key to check it with."""
        try:
            return cls.model_validate_json(sealed[_SIGNATURE_BYTES:])
        except ValidationError:
            raise Refusal(Reason.MALFORMED) from None

    @classmethod
    def _prefix(cls) -> bytes:
        return f"rfwarden {cls.kind}\n".encode()


def save_key(key: PrivateKeyTypes, path: Path, certificate: bytes = b"") -> None:
    """Write the key as PKCS #8 in PEM, followed by `certificate`. Only the file's owner can read it."""
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with replacing(path, secret=True) as file:
        file.write(text + certificate)


def load_key(path: Path, kind: type[Key]) -> Key:
    """Return the private key in a PEM file, or raise `InputError` unless it is of this kind."""
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, kind):
            raise ValueError
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Run this as the user that owns it") from error
    except (ValueError, TypeError) as error:
        raise InputError(path, "is damaged, or is another kind of key", "Restore it from a backup") from error
    return key


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())  # the curve that Flower asks of a node


def authority_certificate(key: ec.EllipticCurvePrivateKey, now: datetime) -> x509.Certificate:
    """Return the self-signed certificate of a fleet's own certificate authority."""
    usage = x509.KeyUsage(False, False, False, False, False, True, False, False, False)  # signing certificates only
    return (
        _builder("rfwarden fleet", key, now, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA384())
    )


def server_certificate(
    key: ec.EllipticCurvePrivateKey, host: str, authority: ec.EllipticCurvePrivateKey, now: datetime
) -> x509.Certificate:
    """Return the gateway's TLS certificate for a host name or IP address."""
    name: x509.GeneralName
    try:
        name = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    return (
        _builder("rfwarden gateway", key, now, _SERVER_LIFE)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False)
        .sign(authority, hashes.SHA384())
    )


def _builder(subject: str, key: ec.EllipticCurvePrivateKey, now: datetime, life: timedelta) -> x509.CertificateBuilder:
    own, above = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, each)]) for each in (subject, "rfwarden fleet"))
    builder = x509.CertificateBuilder(
        above, own, key.public_key(), x509.random_serial_number(), now - _BACKDATED, now + life
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
