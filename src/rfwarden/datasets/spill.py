"""Regions' candidates, with their signatures in a scratch file."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.datasets.selection import Candidates


class Spill(Sequence[Candidates]):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: list[tuple[str, Floats, int, int]] = []

    def append(self, region: Candidates) -> None:
        start = self._file.seek(0, os.SEEK_END)
        size = self._file.write(region.signatures.astype(np.float32).tobytes())
        self._entries.append((region.label, region.energies, start, size))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        label, energies, start, size = self._entries[index]
        self._file.seek(start)
        return Candidates(label, np.frombuffer(self._file.read(size), np.float32).reshape(len(energies), -1), energies)
