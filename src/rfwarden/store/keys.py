"""Private keys on disk: PKCS #8 in PEM, readable by their owner only."""

from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError

Key = TypeVar("Key")


def save_key(key: PrivateKeyTypes, path: Path, certificate: bytes = b"") -> None:
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with replacing(path, secret=True) as file:
        file.write(text + certificate)


def load_key(path: Path, kind: type[Key]) -> Key:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, kind):
            raise ValueError
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Run this as the user that owns it") from error
    except (ValueError, TypeError) as error:
        raise InputError(path, "is damaged, or is another kind of key", "Restore it from a backup") from error
    return key
