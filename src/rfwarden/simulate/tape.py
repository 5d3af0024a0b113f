"""Reading a stream of chunks by sample number."""

from collections.abc import Iterable

import numpy as np

from rfwarden.core.arrays import Samples


class Tape:
    """Forgets what lies before the latest `start`, so memory is bounded. Silent before the stream and after it."""

    def __init__(self, chunks: Iterable[Samples]) -> None:
        self._chunks = iter(chunks)
        self._held: Samples = np.zeros(0, np.complex64)
        self._first = 0

    def read(self, start: int, stop: int) -> Samples:
        """A new complex64 array of the samples from `start` to `stop`. `start` must never decrease."""
        parts = [self._held] if len(self._held) else []
        end = self._first + len(self._held)
        while end < stop and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            end += len(chunk)
        if parts:
            self._held = parts[0] if len(parts) == 1 else np.concatenate(parts)
        passed = min(max(start - self._first, 0), len(self._held))
        self._held = self._held[passed:]
        self._first += passed
        lead = max(self._first - start, 0)
        wanted = self._held[: max(stop - self._first, 0)]
        samples = np.zeros(stop - start, np.complex64)
        samples[lead : lead + len(wanted)] = wanted
        return samples
