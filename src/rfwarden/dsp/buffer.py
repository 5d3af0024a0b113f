"""The sample buffer: the latest samples of a stream, kept in the blocks that they came in."""

from bisect import bisect_right

import numpy as np

from rfwarden.core.arrays import Samples


class SampleBuffer:
    """A queue of samples that is sliced like one array. Joining the blocks would cost as much as their FFT.

    Slices count from the first sample that is held. `first` and `end` count from the start of the stream.

    >>> buffer = SampleBuffer(np.arange(3), np.arange(3, 6))
    >>> buffer.drop(2)
    >>> buffer.first, buffer.end, buffer[:3].tolist()
    (2, 6, [2, 3, 4])
    """

    def __init__(self, *blocks: Samples, first: int = 0) -> None:
        self.first = self.end = first
        self._blocks: list[Samples] = []
        self._ends: list[int] = []
        for block in blocks:
            self.append(block)

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, where: slice) -> Samples:
        """Return the samples. They are a view if they lie in one block, so they must not be changed."""
        start, stop = (self.first + edge for edge in where.indices(len(self))[:2])
        index, pieces = bisect_right(self._ends, start), []
        while start < stop:
            block, end = self._blocks[index], self._ends[index]
            pieces.append(block[len(block) - end + start :][: stop - start])
            start, index = end, index + 1
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.empty(0, np.complex64)])

    def append(self, block: Samples) -> None:
        self.end += len(block)
        self._ends.append(self.end)
        self._blocks.append(block)

    def drop(self, count: int) -> None:
        """Forget the first `count` samples, or as many of them as are held."""
        self.first += min(max(count, 0), len(self))
        gone = bisect_right(self._ends, self.first)
        del self._blocks[:gone], self._ends[:gone]
