"""The latest samples of a stream, kept in the blocks that they came in."""

from bisect import bisect_right

import numpy as np

from rfwarden.core.arrays import Samples


class SampleBuffer:
    """Sliced like one array. Joining the blocks would cost as much as their FFT."""

    def __init__(self, *blocks: Samples) -> None:
        self._blocks: list[Samples] = []
        self._ends: list[int] = []
        self._first = 0
        for block in blocks:
            self.append(block)

    def __len__(self) -> int:
        return self._ends[-1] - self._first if self._ends else 0

    def __getitem__(self, where: slice) -> Samples:
        """A view if it lies in one block, so it must not be changed."""
        start, stop = (self._first + edge for edge in where.indices(len(self))[:2])
        index, pieces = bisect_right(self._ends, start), []
        while start < stop:
            block, end = self._blocks[index], self._ends[index]
            pieces.append(block[len(block) - end + start :][: stop - start])
            start, index = end, index + 1
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.empty(0, np.complex64)])

    def append(self, block: Samples) -> None:
        self._ends.append(self._first + len(self) + len(block))
        self._blocks.append(block)

    def drop(self, count: int) -> None:
        """Forget the first `count` samples. Slices then count from the next."""
        self._first += count
        gone = bisect_right(self._ends, self._first)
        del self._blocks[:gone], self._ends[:gone]
