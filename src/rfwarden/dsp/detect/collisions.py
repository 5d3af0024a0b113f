"""Bursts that share cells: a narrow one that rides on a wide one, and one that another cuts in pieces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.detect.boxes import Box, fit_box
from rfwarden.dsp.detect.cells import independent_bins, noise_level, pool, runs
from rfwarden.dsp.detect.shadows import Shadow

_RIDER_FRAMES = 8
_RIDER_CONTRAST = 1.8
_SLACK = 3  # frames or bins: a shadow reaches a little past its box


@dataclass(frozen=True)
class Sighting:
    box: Box
    excess: float
    """Signal over noise in the box, as a ratio."""
    shadows: tuple[Shadow, ...]


@dataclass(frozen=True)
class Clearing:
    """The best stretch of a burst for measuring it, and what is still in the way there."""

    start: int
    stop: int
    interference: float
    """Across the burst's band, over the noise."""
    crowd: int
    """How many other boxes touch it. The scraps of one untidy signal lie close together."""
    intruders: tuple[tuple[Box, float], ...]
    """Narrower bursts inside its band, each with its mean power over the burst's own."""


def riders(cells: Floats, host: Box, frame_s: float) -> Iterator[Sighting]:
    """Narrow, steady bursts inside a wide one that is otherwise the same throughout."""
    if host.bins < 32 or host.frames < 3 * _RIDER_FRAMES // 2:
        return
    inside = host.cells(cells)[:, : host.bins // 8 * 8]
    groups = np.sort(pool(np.ascontiguousarray(inside), 1, 8))
    envelope = groups[:, groups.shape[1] // 2]
    if np.median(envelope) < 0.3 * np.median(groups.mean(axis=1)):
        return  # it lights only a part of its band at a time, as FSK, chirps and video do
    ratio = inside / np.maximum(envelope, np.median(envelope))[:, None]
    quarters = pool(ratio, host.frames // 4, 1)
    # What lasts as long as the host is its own spectrum, however rough multipath has made it.
    lasting = ndimage.maximum_filter1d(ndimage.uniform_filter1d(quarters, 3).min(axis=0), 3)
    spectrum = np.maximum(ndimage.median_filter(quarters.mean(axis=0), host.bins // 4 | 1, mode="nearest"), lasting)
    ratio /= spectrum
    if np.mean(pool(ratio, host.frames // 4, 8) < 0.4) > 0.04:
        return  # its spectrum moves
    for _ in range(3):
        tiles = pool(ratio, _RIDER_FRAMES, 4)
        row, column = map(int, np.unravel_index(tiles.argmax(), tiles.shape))
        if tiles[row, column] < noise_level(_RIDER_FRAMES * independent_bins(4), 1e-6):
            return
        box = fit_box(ratio, Box(row * _RIDER_FRAMES, (row + 1) * _RIDER_FRAMES, 4 * column, 4 * column + 4), frame_s)
        profile = box.cells(ratio).mean(axis=1)
        level = float(np.median(profile))
        sure = level > max(_RIDER_CONTRAST, noise_level(box.frames * independent_bins(box.bins), 1e-12))
        if (
            sure
            and box.frames >= _RIDER_FRAMES
            and box.bins <= host.bins // 4
            and box.low >= 0
            and box.high <= len(spectrum)
        ):
            under = float(np.median(envelope) * spectrum[box.low : box.high].mean())
            placed = Box(host.start + box.start, host.start + box.stop, host.low + box.low, host.low + box.high)
            yield Sighting(placed, (level - 1) * under, ())
        ratio[box.start : box.stop, box.columns(len(spectrum))] = 1
        ratio[row * _RIDER_FRAMES : (row + 1) * _RIDER_FRAMES, 4 * column : 4 * column + 4] = 1


def joined(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Put together the pieces of a burst on either side of the one that hid its middle."""
    found = list(sightings)
    # A cover's skirts hide more of the band beside it, in proportion to its width. Its ends in time are sharp.
    for turn, skirt in ((lambda box: box, 0.0), (_transposed, 0.5)):
        found.sort(key=lambda sighting: turn(sighting.box).start)
        boxes = _table([turn(sighting.box) for sighting in found])
        excess = np.array([sighting.excess for sighting in found])
        alive = np.ones(len(found), bool)
        for index in range(len(found)):
            while alive[index] and (other := _continuation(index, boxes, excess, alive, skirt)) is not None:
                a, b = found[index], found[other]
                # The larger piece knows the other two edges better.
                main = max(
                    a,
                    b,
                    key=lambda piece: turn(piece.box).frames * min(piece.excess, 10) * (1 + 3 * bool(piece.shadows)),
                )
                box = replace(turn(main.box), start=turn(a.box).start, stop=turn(b.box).stop)
                found[index] = Sighting(turn(box), main.excess, a.shadows + b.shadows)
                boxes[index], alive[other] = _table([box])[0], False
        found = [sighting for sighting, kept in zip(found, alive, strict=True) if kept]
    return found


def without_fringes(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Fold into each burst the scraps that its shadow missed: faint ones at its edges, and its own lines."""
    starts, stops, lows, highs = _table([sighting.box for sighting in sightings]).T
    excess = np.array([sighting.excess for sighting in sightings])
    kept = dict(enumerate(sightings))
    for index in np.argsort(highs - lows, kind="stable").tolist():
        box = sightings[index].box
        apart = np.maximum(lows - box.high, box.low - highs)
        share = box.frames / (stops - starts)
        faint = excess[index] < excess / 12
        # The flicker of a long signal's skirts, such as video's highlights.
        slight = (
            (share < 0.1)
            & (excess[index] * box.bins * share < 0.002 * excess * (highs - lows))
            & (stops - starts > 500)
        )
        hosts = (starts - 1 <= box.start) & (box.stop <= stops + 1) & (highs - lows > 1.3 * box.bins)
        hosts &= (
            (faint & (apart <= 2) & (apart > -box.bins / 2))
            | (slight & (apart < (highs - lows) / 6) & (apart > -box.bins))
            | (faint & (apart < (highs - lows) / 2) & (share > 0.6))
            | ((apart <= -box.bins / 2) & (share > 0.9) & (highs - lows > 2 * box.bins))
        )
        if hosts.any():
            host = int(hosts.argmax())  # wider, so not yet folded itself
            kept[host] = replace(kept[host], shadows=kept[host].shadows + kept.pop(index).shadows)
    return list(kept.values())


def _continuation(index: int, boxes: Integers, excess: Floats, alive: Flags, skirt: float) -> int | None:
    """The box that goes on where box `index` runs into a wider one."""
    start, stop, low, high = boxes[index]
    starts, stops, lows, highs = boxes.T
    shared = np.minimum(highs, high) - np.maximum(lows, low)
    covers = (shared > 0.7 * (high - low)) & (highs - lows > 1.5 * (high - low)) & (excess > excess[index] / 30)
    reaches = _SLACK + skirt * (stops - starts)
    covers &= stops > stop - _SLACK
    if not (covers & (starts - reaches <= stop)).any():
        return None
    reach = stop
    for cover in np.flatnonzero(covers):  # in order of their starts
        if starts[cover] - reaches[cover] <= reach:
            reach = max(reach, stops[cover] + reaches[cover])
    alike = (
        alive & (shared > 0.55 * np.maximum(highs - lows, high - low)) & (np.abs(np.log(excess / excess[index])) < 1.6)
    )
    alike &= (starts >= stop - _SLACK) & (starts <= reach) & (stops > stop)
    alike &= starts - stop < 3 * (stop - start + stops - starts)
    return int(alike.argmax()) if alike.any() else None


def clearings(sightings: Sequence[Sighting]) -> Iterator[Clearing]:
    starts, stops, lows, highs = _table([sighting.box for sighting in sightings]).T
    excess = np.array([sighting.excess for sighting in sightings])
    for index, sighting in enumerate(sightings):
        box = sighting.box
        share = (np.minimum(highs, box.high) - np.maximum(lows, box.low)) / box.bins
        harm = excess * share / sighting.excess
        harm[index] = 0
        others = np.flatnonzero((harm > 0.05) & (np.minimum(stops, box.stop) - np.maximum(starts, box.start) > 0))
        beside = (starts < box.stop + 16) & (stops > box.start - 16) & (share > -0.25)
        crowd = int(beside.sum()) - 1
        busy = np.zeros((len(others), box.frames), bool)
        for row, other in zip(busy, others, strict=True):
            row[max(starts[other] - box.start - 1, 0) : stops[other] - box.start + 1] = True
        first, last = runs(busy.sum(axis=0) == 0)
        if len(first) and (last - first).max() >= box.frames / 5:
            best = int((last - first).argmax())
            yield Clearing(box.start + int(first[best]), box.start + int(last[best]), 0.0, crowd, ())
            continue
        mean = excess[others] * busy.mean(axis=1)
        narrow = share[others] < 0.5
        intruders = tuple(
            (sightings[i].box, float(m / sighting.excess)) for i, m in zip(others[narrow], mean[narrow], strict=True)
        )
        yield Clearing(box.start, box.stop, float(mean[~narrow].sum()), crowd, intruders)


def _table(boxes: Sequence[Box]) -> Integers:
    return np.array([(box.start, box.stop, box.low, box.high) for box in boxes], int).reshape(-1, 4)


def _transposed(box: Box) -> Box:
    return Box(box.low, box.high, box.start, box.stop)
