"""Where a recording's bytes lie: in a plain file, a compressed one or an archive."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rfwarden.recordings.access import reading
from rfwarden.recordings.compression import DECODERS, Expanding


@contextmanager
def expanded(path: Path, zip_member: str | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed if its extension says so."""

    def member(file: IO[bytes]) -> Any:
        import zipfile

        return zipfile.ZipFile(file).open(zip_member or "")

    decoder = member if zip_member else DECODERS.get(path.suffix.lower())
    with reading(path) as file:
        yield io.BufferedReader(Expanding(path, file, decoder)) if decoder else file


@dataclass(frozen=True)
class Stored:
    """A run of bytes in what `expanded` gives."""

    path: Path
    name: Path
    """What the file would be called once unpacked."""
    size: int
    start_byte: int = 0
    zip_member: str | None = None

    @classmethod
    def whole(cls, path: Path, name: Path) -> "Stored":
        """A compressed file is read through, which also checks it."""
        with expanded(path) as file:
            return cls(path, name, file.seek(0, io.SEEK_END))

    @property
    def is_packed(self) -> bool:
        return self.path != self.name
