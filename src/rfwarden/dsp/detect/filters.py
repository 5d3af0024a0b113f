"""The filters that drop candidates which are significant, and yet no transmission. Each returns which ones to drop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Flags, Floats
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.cfar import Candidates
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.continuous import ClutterMap, Continuous
from rfwarden.dsp.detect.noise_floor import Floor

_SURE = 4.5  # standard deviations
_FEW_BINS, _WIDE = 1 / 32, 1 / 6  # of the band
_SURVIVING = 0.2  # of a box's cells; with fewer unmasked, it is made of the peaks of leakage
_FEWEST_CELLS, _FEWEST_CELLS_ON_CLUTTER = 5, 40
_IMPULSE_FRAMES = 16
_LINE_BINS = 3
_DC_BINS, _DC_LEVEL = 16, 30.0
_FLANK_FRAMES = 8


@dataclass(frozen=True)
class Window:
    """What the stages have made of one window of the stream."""

    power: Floats
    """(frames, bins)"""
    envelope: Floats
    """(frames, bins / 16) the whole band's power in time."""
    floor: Floor
    continuous: Sequence[Continuous]
    clutter: ClutterMap
    config: DetectorConfig

    @property
    def size(self) -> int:
        return self.power.shape[1]


def faint(found: Candidates, window: Window) -> Flags:
    """A box within the wander of a real floor, or hardly brighter than its own band before and after it."""
    wide = found["high"] - found["low"] > _FEW_BINS * window.size
    least = np.where(wide, ratio(window.config.faintest_wide_db), ratio(window.config.faintest_db))
    beside = np.clip(found["beside"], 1, 1 + least)
    # Every real site has faint crackles across the band, and there is too little of one to name.
    crackle = (found["high"] - found["low"] > _WIDE * window.size) & (found["cells"] < 500) & (found["level"] < 2.5)
    by_frame = np.sort(window.envelope.mean(axis=1))
    spread = np.diff(by_frame[[len(by_frame) // 6, len(by_frame) // 2]])[0] / (by_frame[len(by_frame) // 2] + 1e-36)
    # Coarsely quantised noise is sparse, and its frames differ more than those of Gaussian noise.
    power = (found["level"] - 1) * (found["high"] - found["low"]) / window.size
    crackle |= (found["high"] - found["low"] > window.size / 2) & (
        power < np.minimum(6 * spread / np.sqrt(found["stop"] - found["start"]), 0.35)
    )
    # What is faint must be seen to begin and to end, or it may be a spur that a strong signal has suppressed.
    unbounded = (found["level"] < 4) & ~wide & (found["beside_cells"] < found["cells"] / 3)
    unbounded &= ~window.floor.lowered[(found["low"] + found["high"]) // 2 % window.size]
    return crackle | unbounded | (found["cells"] < _FEWEST_CELLS) | (found["level"] < beside * (1 + least))


def impulse(found: Candidates, window: Window) -> Flags:
    """A short, wide box whose energy lies in a few instants, as from a switch or a spark."""
    dropped = np.zeros(len(found), bool)
    short = (found["stop"] - found["start"] <= _IMPULSE_FRAMES) & (found["high"] - found["low"] >= _WIDE * window.size)
    _find_impulses(found, short, window.envelope, dropped)
    return dropped


@kernel
def _find_impulses(found: Candidates, short: Flags, envelope: Floats, dropped: Flags) -> None:
    for index in np.flatnonzero(short):
        box = found[index]
        around = np.sort(envelope[max(box["start"] - 1, 0) : box["stop"] + 1].ravel())
        excess = around - around[len(around) // 2]
        loudest = min(2 * (box["stop"] - box["start"]), len(around) // 12 + 1)
        # The median is the noise's only if little of the box is signal; otherwise there is next to no excess.
        dropped[index] = excess[-loudest:].sum() > max(0.7 * excess[len(around) // 2 :].sum(), 0.15 * around.sum())


def spur(found: Candidates, window: Window) -> Flags:
    """A line of the floor, or the DC offset, that has grown or wandered: all of the box's power lies on that line."""
    floor, middle = window.floor.spectrum, window.size // 2
    lines = floor > 1.2 * ndimage.median_filter(floor, 4 * _LINE_BINS + 1, mode="wrap")
    dropped = np.zeros(len(found), bool)
    places = np.append(np.flatnonzero(lines), middle)
    on_line = ((found["low"][:, None] <= places) & (places < found["high"][:, None])).any(axis=1)
    for index in np.flatnonzero(on_line & (found["high"] - found["low"] <= _DC_BINS)):
        start, stop, low, high, level = found[index].item()[:5]
        columns = np.arange(low - _LINE_BINS, high + _LINE_BINS) % window.size
        excess = np.maximum(window.power[start:stop, columns] - floor[columns] * window.floor.gain[start], 0)
        spectrum = excess.sum(axis=0) * (excess.mean(axis=0) > floor[columns] * window.floor.gain[start] / 2)
        top = int(spectrum.argmax())
        line = excess[:, max(top - 1, 0) : top + 2].sum(axis=1)
        steady = np.sort(line)[len(line) // 5] > 0.25 * line.mean()
        known = (lines[columns[top]] and (steady or level < _DC_LEVEL)) or (columns[top] == middle and steady)
        dropped[index] = known and spectrum[max(top - 1, 0) : top + 2].sum() >= 0.85 * spectrum.sum()
    return dropped


def clutter(found: Candidates, window: Window) -> Flags:
    """A bright spot of a continuous signal that adds nothing to its power, as when FM dwells on one frequency."""
    low, middle, high = window.clutter.sidebands[
        np.array([found["low"], (found["low"] + found["high"]) // 2, found["high"] - 1]) % window.size
    ]
    dropped = found["level"] < np.minimum(middle, 2 * np.minimum(low, high))
    for signal in window.continuous:
        first, last = signal.box[2:] if signal.ridge == (0, 0) else signal.ridge
        noise = window.floor.spectrum * np.median(window.floor.gain[signal.box.start : signal.box.stop])
        total = window.power[:, first:last] @ np.ones(last - first, np.float32)
        own = total[signal.box.start : signal.box.stop]
        deviation = np.median(np.abs(np.diff(own, append=own[0])))
        # A passband or an echo makes the power depend on the frequency, and so on what is sent.
        drift = np.diff(np.quantile(ndimage.uniform_filter1d(own, 4 * _FLANK_FRAMES), (0.05, 0.35)))[0]
        during = (found["start"] < signal.box.stop + 1) & (found["stop"] > signal.box.start - 1)
        inside = during & (
            np.minimum(found["high"], last) - np.maximum(found["low"], first) > 0.6 * (found["high"] - found["low"])
        )
        dropped |= inside & ((found["level"] < signal.level) | (found["cells"] < _FEWEST_CELLS_ON_CLUTTER))
        _find_clutter(
            found, inside, window.power, total, noise * signal.clutter, signal.level, deviation, drift, dropped
        )
    return dropped


@kernel
def _find_clutter(
    found: Candidates,
    inside: Flags,
    power: Floats,
    total: Floats,
    usual: Floats,
    level: float,
    deviation: float,
    drift: float,
    dropped: Flags,
) -> None:
    for index in np.flatnonzero(inside):
        box = found[index]
        start, stop, low, high = box["start"], box["stop"], max(box["low"], 0), box["high"]
        claimed = power[start:stop, low:high].sum() / (stop - start) - usual[low:high].sum()
        before, after = (
            total[max(start - 1 - _FLANK_FRAMES, 0) : max(start - 1, 0)],
            total[stop + 1 : stop + 1 + _FLANK_FRAMES],
        )
        beside = min(np.median(before) if len(before) else np.inf, np.median(after) if len(after) else np.inf)
        rise, error = (
            np.median(total[start:stop]) - beside,
            deviation * np.sqrt(1 / (stop - start) + 1 / _FLANK_FRAMES) + drift,
        )
        if claimed > _SURE * error:
            dropped[index] |= not claimed / 2 < rise
        else:  # too small to show in the total, so it could be the signal's own
            dropped[index] |= box["level"] < _SURE * level


def fragment(found: Candidates, window: Window) -> Flags:
    """A scrap in the time of a far larger and brighter signal: at its edge, or too faint to trust beside it."""
    config = window.config
    return _find_fragments(found, window.floor.spectrum, ratio(config.fragment_db), ratio(config.ghost_db))


@kernel
def _find_fragments(found: Candidates, noise: Floats, share: float, ghost: float) -> Flags:
    dropped, density = np.zeros(len(found), np.bool_), np.empty(len(found))
    for index in range(len(found)):
        box = found[index]
        density[index] = (box["level"] - 1) * noise[(box["low"] + box["high"]) // 2 % len(noise)]
    for index in range(len(found)):
        box = found[index]
        for other in range(len(found)):
            host = found[other]
            width, frames = host["high"] - host["low"], host["stop"] - host["start"]
            apart = max(host["low"] - box["high"], box["low"] - host["high"])
            outside = max(host["start"] - box["start"], box["stop"] - host["stop"])
            contrast = density[index] / density[other]
            hidden = box["cells"] < _SURVIVING * (box["stop"] - box["start"]) * (box["high"] - box["low"])
            dropped[index] |= hidden and outside <= 2 and other < index
            if outside > 2 + frames // 4 or contrast > 0.25 or contrast * box["cells"] > share * host["cells"]:
                continue
            # A transmitter's carrier rises before its packet, and fades after it.
            ramp = contrast < share and apart <= 2 and not host["continuous"]
            edge = (apart <= 2 + width // 8 and not host["continuous"]) or box["stop"] - box["start"] <= 2
            dropped[index] |= contrast < ghost or ramp or (outside <= 2 and edge)
    return dropped


FILTERS: dict[str, Callable[[Candidates, Window], Flags]] = {
    each.__name__: each for each in (faint, impulse, spur, clutter, fragment)
}
