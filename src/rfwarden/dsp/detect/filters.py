"""The filters that drop candidates which are significant, and yet no transmission. Each returns which ones to drop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.cfar import FAINT_LEVEL, Candidates
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.continuous import ClutterMap, Continuous
from rfwarden.dsp.detect.noise_floor import Floor

_SURE = 4.5  # standard deviations
_FEW_BINS, _WIDE = 1 / 32, 1 / 6  # of the band
_FEWEST_CELLS, _FEWEST_CELLS_ON_CLUTTER = 5, 40
_NOISE_BURST_CELLS, _NOISE_BURST_LEVEL = 500, 2.5
_IMPULSE_FRAMES, _IMPULSE_SHARE = 16, 0.7  # of its energy, in two values of the envelope for each frame
_MAIN_LOBE_BINS, _LINE_SHARE = 3, 0.85  # of a pure tone, and their share of a box's power
_WIDEST_SPUR_BINS = 16  # with the window's lobes
_FLANK_FRAMES = _SWING_BINS = 8
_SURVIVING = 0.2  # of a box's cells; with fewer unmasked, it is made of the peaks of leakage
_EDGE_BINS = _EDGE_FRAMES = 2
_WIDEST_SCRAP_BINS = 64  # tuned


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


def _bins(found: Candidates) -> Integers:
    return found["high"] - found["low"]


def _frames(found: Candidates) -> Integers:
    return found["stop"] - found["start"]


def _middle(found: Candidates, size: int) -> Integers:
    return (found["low"] + found["high"]) // 2 % size


def _mostly_in(found: Candidates, low: int, high: int) -> Flags:
    return 2 * (np.minimum(found["high"], high) - np.maximum(found["low"], low)) > _bins(found)


def faint(found: Candidates, window: Window) -> Flags:
    """A speck, a box within the wander of a real floor, or a faint line that is not seen to begin and to end."""
    wide, config = _bins(found) > _FEW_BINS * window.size, window.config
    least = np.where(wide, ratio(config.faintest_wide_db), ratio(config.faintest_db))
    wander = found["level"] < np.clip(found["beside"], 1, 1 + least) * (1 + least)
    # Such a line may be a spur that a strong signal has suppressed for the rest of the time.
    unbounded = (found["level"] < FAINT_LEVEL) & ~wide & (found["beside_cells"] < found["cells"] / 3)
    return wander | (found["cells"] < _FEWEST_CELLS) | (unbounded & ~window.floor.lowered[_middle(found, window.size)])


def noise_burst(found: Candidates, window: Window) -> Flags:
    """A faint, short, wide box. Every real site has them, and so has coarsely quantised noise, whose frames differ."""
    by_frame = np.sort(window.envelope.sum(axis=1))
    deviation = 1 - by_frame[len(by_frame) // 6] / (by_frame[len(by_frame) // 2] + 1e-36)
    power = (found["level"] - 1) * _bins(found) / window.size
    usual = power < np.minimum(6 * deviation / np.sqrt(_frames(found)), ratio(window.config.faintest_wide_db))
    small = (found["cells"] < _NOISE_BURST_CELLS) & (found["level"] < _NOISE_BURST_LEVEL)
    return (small & (_bins(found) > _WIDE * window.size)) | (usual & (_bins(found) > window.size / 2))


def impulse(found: Candidates, window: Window) -> Flags:
    """A short, wide box whose energy lies in a few instants, as from a switch or a spark."""
    dropped = (_frames(found) <= _IMPULSE_FRAMES) & (_bins(found) >= _WIDE * window.size)
    _confirm_impulses(found, window.envelope, dropped)
    return dropped


@kernel
def _confirm_impulses(found: Candidates, envelope: Floats, dropped: Flags) -> None:
    for index in range(len(found)):
        if dropped[index]:
            start, stop = found[index]["start"], found[index]["stop"]
            around = envelope[max(start - 1, 0) : stop + 1].ravel()
            # The envelope of noise, or of a burst, hardly ever reaches three times its mean.
            mean, excess, peaks, count = around.mean(), 0.0, 0.0, 0
            level = min(envelope[max(start - 1, 0)].mean(), envelope[min(stop, len(envelope) - 1)].mean())
            for value in around:
                excess += value - level
                if value > 3 * level and value > mean:
                    peaks, count = peaks + value - level, count + 1
            dropped[index] = peaks > _IMPULSE_SHARE * excess > 0 and count <= min(
                2 * (stop - start), len(around) // 12 + 1
            )


def spur(found: Candidates, window: Window) -> Flags:
    """A line of the floor, or the DC offset, that has grown or wandered."""
    floor, middle, config = window.floor.spectrum, window.size // 2, window.config
    lines = window.floor.lines(config.spur_db)
    places = np.append(np.flatnonzero(lines), middle)
    near = ((found["low"][:, None] - _EDGE_BINS <= places) & (places < found["high"][:, None] + _EDGE_BINS)).any(axis=1)
    dropped = near & (_bins(found) <= _MAIN_LOBE_BINS) & (found["level"] < ratio(config.plateau_db))
    for index in np.flatnonzero(near & (_bins(found) <= _WIDEST_SPUR_BINS) & ~dropped):
        start, stop, low, high, level = found[index].item()[:5]
        columns = np.arange(low - _MAIN_LOBE_BINS, high + _MAIN_LOBE_BINS) % window.size
        noise = floor[columns] * window.floor.gain[start]
        excess = np.maximum(window.power[start:stop, columns] - noise, 0)
        spectrum = np.where((mean := excess.mean(axis=0)) > noise / 2, mean, 0)
        top = int(spectrum.argmax())
        line = slice(max(top - 1, 0), top + 2)
        in_time = np.sort(excess[:, line].sum(axis=1))
        unkeyed = in_time[len(in_time) // 5] > in_time.mean() / 4
        weak_spur = lines[columns[top]] and level < ratio(config.line_db + config.continuous_db)
        is_known = weak_spur or (unkeyed and (lines[columns[top]] or columns[top] == middle))
        dropped[index] = is_known and spectrum[line].sum() >= _LINE_SHARE * spectrum.sum()
    return dropped


def sideband(found: Candidates, window: Window) -> Flags:
    """A box beside a continuous signal that is no brighter than its sidebands may be."""
    sidebands, size = window.clutter.sidebands, window.size
    at_edges = np.minimum(sidebands[found["low"] % size], sidebands[(found["high"] - 1) % size])
    return found["level"] < np.minimum(sidebands[_middle(found, size)], 2 * at_edges)


def clutter(found: Candidates, window: Window) -> Flags:
    """A bright spot of a continuous signal that adds nothing to its power, as when FM dwells on one frequency."""
    dropped = np.zeros(len(found), bool)
    for signal in window.continuous:
        (first, last), during = signal.band, slice(signal.box.start, signal.box.stop)
        meanwhile = (found["start"] <= during.stop) & (found["stop"] >= during.start) & ~found["continuous"]
        inside = meanwhile & _mostly_in(found, first, last)
        dropped |= inside & ((found["level"] < signal.level) | (found["cells"] < _FEWEST_CELLS_ON_CLUTTER))
        if signal.ridge:  # FM swings out of its band too
            first, last = max(2 * first - last - _SWING_BINS, 0), min(2 * last - first + _SWING_BINS, window.size)
        if not (near := meanwhile & _mostly_in(found, first, last) & ~dropped).any():
            continue
        usual = signal.clutter * window.floor.spectrum * window.floor.gain[during].max()
        total = window.power[:, first:last] @ np.ones(last - first, np.float32)
        deviation = np.median(np.abs(np.diff(total[during], append=total[during.start])))
        # A passband or an echo makes the power depend on the frequency, and so on what is sent.
        slow = np.sort(ndimage.uniform_filter1d(total[during], 4 * _FLANK_FRAMES))
        drift = slow[len(slow) // 3] - slow[len(slow) // 20]
        for index in np.flatnonzero(near):
            start, stop, low, high, level = found[index].item()[:5]
            band = slice(max(low, 0), high)
            claimed = window.power[start:stop, band].sum() / (stop - start) - usual[band].sum()
            if claimed > _SURE * (deviation * np.sqrt(1 / (stop - start) + 1 / _FLANK_FRAMES) + drift):
                flanks = total[max(start - 1 - _FLANK_FRAMES, 0) : max(start - 1, 0)], total[stop + 1 :][:_FLANK_FRAMES]
                beside = min((flank.mean() for flank in flanks if len(flank)), default=np.inf)
                added = np.sort(total[start:stop])[(stop - start) // 2] - beside
                dropped[index] = added < claimed / 2 < slow[len(slow) // 3]  # it cannot move more than it has
            else:  # too small to show in the total, so it could be the signal's own
                dropped[index] = inside[index] and level < _SURE * signal.level
    return dropped


def fragment(found: Candidates, window: Window) -> Flags:
    """A scrap in the time of a far larger and brighter signal: at its edge, or a product of the receiver's overload."""
    density = (found["level"] - 1) * window.floor.spectrum[_middle(found, window.size)]
    hidden = found["cells"] < _SURVIVING * _frames(found) * _bins(found)
    return _find_fragments(found, density, hidden, window.size, window.config)


@kernel
def _find_fragments(found: Candidates, density: Floats, hidden: Flags, size: int, config: DetectorConfig) -> Flags:
    dropped, share, ghost = np.zeros(len(found), np.bool_), ratio(config.fragment_db), ratio(config.ghost_db)
    for index in range(len(found)):
        box = found[index]
        for other in range(len(found)):
            host = found[other]
            width, frames = host["high"] - host["low"], host["stop"] - host["start"]
            apart, length = max(host["low"] - box["high"], box["low"] - host["high"]), box["stop"] - box["start"]
            outside = max(host["start"] - box["start"], box["stop"] - host["stop"])
            if outside > _EDGE_FRAMES + frames // 4:
                continue
            within, contrast = outside <= _EDGE_FRAMES, density[index] / density[other]
            dropped[index] |= hidden[index] and within and other < index
            if contrast > 0.25 or contrast * box["cells"] > share * host["cells"]:
                continue
            # A transmitter's carrier rises before its packet, and fades after it.
            ramp = contrast < share and apart <= _EDGE_BINS
            # Only a link on the next channel is both wide and bright, as DroneID is beside its drone's video.
            neighbour = contrast > share and box["high"] - box["low"] > max(width / 3, _WIDEST_SCRAP_BINS)
            edge = within and apart <= _EDGE_BINS + width // 8 and not (neighbour and 2 * length < frames)
            edge |= within and contrast < share / 2 and apart <= width // 2  # the splatter of its symbols' edges
            edge |= within and contrast < share / 2 and box["level"] < FAINT_LEVEL and 8 * width < size  # sidebands
            click = within and length <= _EDGE_FRAMES
            # Another link's packets are shorter than that, or lie farther off.
            product = contrast < ghost and (apart < 4 * width or 2 * length > frames or not host["continuous"])
            dropped[index] |= product or click or ((ramp or edge) and not host["continuous"])
    return dropped


FILTERS: dict[str, Callable[[Candidates, Window], Flags]] = {
    each.__name__: each for each in (faint, noise_burst, impulse, spur, sideband, clutter, fragment)
}
