"""Signed statements. The signature also covers the kind, so that none can pass for another."""

from typing import ClassVar, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, ValidationError

from rfwarden.core.messages import Reason, Refusal

_SIGNATURE_BYTES = 64


class Document(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Statement(Document):
    kind: ClassVar[str]
    """A name and a format version."""

    def seal(self, key: Ed25519PrivateKey) -> bytes:
        body = self.model_dump_json().encode()
        return key.sign(self._prefix() + body) + body

    @classmethod
    def unseal(cls, sealed: bytes, key: bytes) -> Self:
        """Raises `Refusal` unless the holder of this public key sealed a statement of this kind."""
        signature, body = sealed[:_SIGNATURE_BYTES], sealed[_SIGNATURE_BYTES:]
        try:
            Ed25519PublicKey.from_public_bytes(key).verify(signature, cls._prefix() + body)
        except (InvalidSignature, ValueError):
            raise Refusal(Reason.BAD_SIGNATURE) from None
        return cls.unverified(sealed)

    @classmethod
    def unverified(cls, sealed: bytes) -> Self:
        """For one that is already trusted, or to learn whose key to check it with."""
        try:
            return cls.model_validate_json(sealed[_SIGNATURE_BYTES:])
        except ValidationError:
            raise Refusal(Reason.MALFORMED) from None

    @classmethod
    def _prefix(cls) -> bytes:
        return f"rfwarden {cls.kind}\n".encode()
