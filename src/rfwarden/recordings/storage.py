"""Where a recording's bytes lie: in a plain file, a compressed one or an archive."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rfwarden.core.errors import InputError
from rfwarden.recordings.access import reading
from rfwarden.recordings.compression import DECODERS, Expanding


@contextmanager
def expanded(path: Path, zip_member: str | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed if its extension says so."""

    def member(file: IO[bytes]) -> Any:
        from rfwarden.recordings.zips import open_member

        return open_member(file, zip_member or "")

    decoder = member if zip_member else DECODERS.get(path.suffix.lower())
    with reading(path) as file:
        yield io.BufferedReader(Expanding(path, file, decoder)) if decoder else file


def measure(file: io.BufferedReader) -> tuple[int, bool]:
    """Return the length of what `expanded` gave, and whether it is a compressed stream that ends early.

    A compressed file is read through, which also checks it.
    """
    return file.seek(0, io.SEEK_END), isinstance(file.raw, Expanding) and file.raw.is_cut_off


@dataclass(frozen=True)
class Stored:
    """A run of bytes in what `expanded` gives."""

    path: Path
    name: Path
    """What the file would be called once unpacked."""
    size: int
    start_byte: int = 0
    zip_member: str | None = None
    is_cut_off: bool = False
    """Whether the compressed file or archive that holds it ends early."""

    @classmethod
    def whole(cls, path: Path, name: Path) -> "Stored":
        with expanded(path) as file:
            size, is_cut_off = measure(file)
        if not size:
            raise InputError(path, "is cut off or empty: it unpacks to nothing", "Record or copy it again")
        return cls(path, name, size, is_cut_off=is_cut_off)

    @property
    def is_packed(self) -> bool:
        return self.path != self.name
