"""The order in which a sensor that is behind takes a stride's bursts, for the decoders and for the network."""

import math
from collections import Counter
from collections.abc import Mapping

from rfwarden.dsp.bursts import Burst

_SERVICE_MEMORY_S = 2.0


class FairQueue:
    """Orders bursts for a sensor that may not get to them all, by fair queuing over classes of size and level.

    The class that was served least of late goes first, and within a class the strongest burst. So a new emitter comes
    before a flood and before emitters that are well known, and those still get a share, which keeps their tracks alive.
    """

    def __init__(self) -> None:
        self._served: dict[tuple[int, int, int], float] = {}

    def order(self, boxes: Mapping[int, Burst], stride_s: float) -> list[int]:
        """Return the keys of one stride's boxes, in their turns."""
        fading = math.exp(-stride_s / _SERVICE_MEMORY_S)
        self._served = {cell: count * fading for cell, count in self._served.items() if count > 0.1}
        ahead, turns = Counter[tuple[int, int, int]](), {}
        for place in sorted(boxes, key=lambda place: -boxes[place].snr_db):
            cell = self._cell(boxes[place])
            turns[place] = self._served.get(cell, 0.0) + ahead[cell]
            ahead[cell] += 1
        return sorted(turns, key=turns.__getitem__)

    def served(self, box: Burst) -> None:
        cell = self._cell(box)
        self._served[cell] = self._served.get(cell, 0.0) + 1

    @staticmethod
    def _cell(box: Burst) -> tuple[int, int, int]:
        return round(math.log2(box.bandwidth_hz)), round(math.log2(box.duration_s)), round(box.snr_db / 10)
