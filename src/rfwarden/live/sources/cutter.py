"""Cutting a stream of bytes into blocks of whole samples."""

from collections.abc import Iterator

import numpy as np

from rfwarden.live.sources.source import Chunk, Source

# Each read may cost a wait for the interpreter's lock, so one read can fetch many blocks.
_SLAB_BYTES = 1 << 20


class Cutter:
    """Read into `space`, then call `filled`. Chunks are views of what was read, and are never written again."""

    def __init__(self, source: Source) -> None:
        self._center_hz = source.center_frequency_hz
        self._sample_bytes = source.sample_type.sample_bytes
        self._block_bytes = source.block_samples * self._sample_bytes
        self._start = self._end = 0
        self._renew()

    def space(self) -> memoryview:
        return self._slab[self._end :].data

    def filled(self, count: int) -> Iterator[Chunk]:
        self._end += count
        while self._end - self._start >= self._block_bytes:
            self._start += self._block_bytes
            yield Chunk(self._slab[self._start - self._block_bytes : self._start], self._center_hz)
        if self._start == len(self._slab):
            self._renew()

    def copy(self, data: memoryview) -> Iterator[Chunk]:
        while data:
            space = self.space()
            count = min(len(space), len(data))
            space[:count] = data[:count]
            data = data[count:]
            yield from self.filled(count)

    def flush(self) -> Iterator[Chunk]:
        """The whole samples that are held. A part of one stays, for the next read to complete."""
        held = self._slab[self._start : self._end]
        whole = len(held) - len(held) % self._sample_bytes
        if whole:
            self._renew()
            self._end = len(held) - whole
            self._slab[: self._end] = held[whole:]
            # A copy, so that a few samples do not keep a slab alive.
            yield Chunk(held[:whole].copy(), self._center_hz, leftover=True)

    def _renew(self) -> None:
        self._slab = np.empty(max(_SLAB_BYTES // self._block_bytes, 1) * self._block_bytes, np.uint8)
        self._start = self._end = 0
