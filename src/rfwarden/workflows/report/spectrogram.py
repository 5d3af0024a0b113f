"""A report's spectrogram: a picture of fixed size from a stream of any length, with a labelled box on each burst.

Matplotlib draws the axes. The picture, boxes and labels are laid over them by the template, so that the picture is a
small JPEG, a box has a tooltip, and the browser sets users' labels in any script.
"""

import base64
import io
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.page import plotting, to_svg

_COLUMNS = 1000
_ROWS = 256
# A maximum over single frames would lift the noise above weak bursts.
_AVERAGED_FRAMES = 8
# A long, fast recording is sampled in time, so that its picture costs less than its scan. Longer bursts than this show.
_LONGEST_SKIP_S = 250e-6
_FEWEST_GROUPS = 16  # of a column, if any are skipped
_CONTRAST_DB = (15, 50)
_SIZE = (1056, 390)  # pixels
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 1040, 8, 348
_SECONDS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}
_HERTZ = {"MHz": 1e6, "kHz": 1e3, "Hz": 1.0}
_MARGIN = 1.5  # around a burst, so that the outline does not hide it
_TAG_HEIGHT = 16
_TAG_CHARACTERS = 28
_TAGS_EACH = 2


@dataclass(frozen=True)
class View:
    """A part of a recording. Frequencies are offsets from its centre."""

    start_s: float
    end_s: float
    low_hz: float
    high_hz: float


class Spectrogram:
    """A max-hold spectrogram: a column holds the highest power of its stretch, so that short bursts still show."""

    def __init__(self, view: View, sample_rate_hz: float, offset_hz: float = 0.0) -> None:
        """Start an empty picture of this view. `offset_hz` is where the middle of the stream's band lies."""
        self._rate_hz = sample_rate_hz
        self._first = round(view.start_s * sample_rate_hz)
        self._count = max(round(view.end_s * sample_rate_hz) - self._first, 1)
        wanted = _ROWS * sample_rate_hz / (view.high_hz - view.low_hz)
        # A short view shares its few samples between time and frequency.
        self._size = 1 << max(round(math.log2(min(wanted, math.sqrt(self._count * wanted / _COLUMNS) * 2))), 3)
        self._window = np.hanning(self._size + 2)[1:-1].astype(np.complex64)
        self._group = self._size * min(max(self._count // (self._size * _COLUMNS), 1), _AVERAGED_FRAMES)
        self._groups = max(self._count // self._group, 1)
        most = min(int(_LONGEST_SKIP_S * sample_rate_hz / self._group), self._groups // (_FEWEST_GROUPS * _COLUMNS))
        self._step = max(most, 1)
        self._power = np.zeros((min(self._groups, _COLUMNS), self._size), np.float32)
        edges = (np.array([view.low_hz, view.high_hz]) - offset_hz) / sample_rate_hz + 0.5
        self._rows = slice(math.floor(edges[0] * self._size + 0.5), math.ceil(edges[1] * self._size + 0.5))
        self._held: Samples = np.empty(0, np.complex64)
        self._seen = self._done = 0

    def skip_to(self, time_s: float) -> None:
        """Leave a gap dark: the next samples begin at this time."""
        self._seen, self._held = round(time_s * self._rate_hz), self._held[:0]
        self._done = max(self._seen - self._first, 0) // self._group

    def feed(self, block: Samples) -> None:
        """Take the next samples of the whole stream."""
        first = self._first - self._seen
        self._seen += len(block)
        block = block[max(first, 0) : max(first + self._count, 0)]
        held = np.concatenate((self._held, block)) if len(self._held) else block
        groups, skipped = len(held) // self._group, -self._done % self._step
        self._held = held[groups * self._group :]
        if groups > skipped:
            frames = held[: groups * self._group].reshape(groups, -1, self._size)[skipped :: self._step]
            parts = fft.fft(frames * self._window, overwrite_x=True).view(np.float32)
            squares = np.einsum("gfk,gfk->gk", parts, parts)
            power = (squares[:, ::2] + squares[:, 1::2]) / frames.shape[1]
            columns = (self._done + np.arange(skipped, groups, self._step)) * len(self._power) // self._groups
            reached, starts = np.unique(columns, return_index=True)
            self._power[reached] = np.maximum(self._power[reached], np.maximum.reduceat(power, starts))
        self._done += groups

    def levels_db(self) -> Floats:
        """Return the (rows, columns) levels in dB, with the highest frequency first."""
        return 10 * np.log10(fft.fftshift(self._power, axes=1)[:, self._rows].T[::-1] + 1e-30)

    def data_url(self) -> str:
        """Return a grey JPEG, in which the noise is nearly black, as a data URL."""
        file = io.BytesIO()
        Image.fromarray(self._shades()).save(file, "jpeg", quality=70)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    def png(self, size: tuple[int, int]) -> bytes:
        """Return a PNG in colour, of this width and height."""
        image = Image.fromarray(self._shades()).resize(size, Image.Resampling.BOX).point(lambda shade: shade // 8)
        image.putpalette(colormaps["magma"](np.linspace(0, 1, 32), bytes=True)[:, :3].tobytes())
        file = io.BytesIO()
        image.save(file, "png")
        return file.getvalue()

    def _shades(self) -> NDArray[np.uint8]:
        levels, is_lit = self.levels_db(), self._power.any(axis=1)
        lit = levels[:, is_lit] if is_lit.any() else levels  # gaps say nothing of the noise
        top = float(np.quantile(lit, 0.9995))
        floor = float(np.quantile(np.median(lit, axis=1), 0.25))
        # A recording with no noise has no floor to speak of.
        floor = max(floor, top - 2 * _CONTRAST_DB[1])
        span = float(np.clip(top - floor, *_CONTRAST_DB))
        return np.interp(levels, (floor - 0.08 * span, floor + 1.15 * span), (0, 255)).astype(np.uint8)


@dataclass(frozen=True)
class Key:
    """An emitter's name and colour in the legend."""

    name: str
    style: str
    """Classes of the style sheet."""


@dataclass(frozen=True)
class Rectangle:
    """A rectangle in the SVG's pixels, with y downward."""

    x: float
    y: float
    width: float
    height: float

    def meets(self, other: "Rectangle") -> bool:
        return -other.width < other.x - self.x < self.width and -other.height < other.y - self.y < self.height

    def holds(self, other: "Rectangle") -> bool:
        return 0 <= other.x - self.x <= self.width - other.width and 0 <= other.y - self.y <= self.height - other.height


@dataclass(frozen=True)
class Box:
    """The outline of one burst."""

    at: Rectangle
    key: Key
    detection: Detection


@dataclass(frozen=True)
class Tag:
    """An emitter's name beside one of its boxes."""

    at: Rectangle
    text: str
    style: str


@dataclass(frozen=True)
class Panel:
    """All that the template needs to show one view."""

    view: View
    picture: str
    axes: str
    boxes: list[Box]
    tags: list[Tag]
    size = _SIZE
    frame = Rectangle(_LEFT, _TOP, _RIGHT - _LEFT, _BOTTOM - _TOP)


def lay_out(
    view: View,
    picture: str,
    centre_hz: float | None,
    detections: Sequence[Detection],
    keys: Mapping[int | None, Key],
    enlarged: View | None = None,
) -> Panel:
    """Return the panel of a view. `keys` is by track, and earlier detections are the first to get a label.

    Without `centre_hz`, the frequency axis shows offsets. A bracket above the picture marks the time of `enlarged`.
    """
    boxes = []
    for detection in detections:
        burst = detection.burst
        left, right = np.interp((burst.start_s, burst.end_s), (view.start_s, view.end_s), (_LEFT, _RIGHT))
        top, bottom = np.interp((burst.high_hz, burst.low_hz), (view.low_hz, view.high_hz), (_BOTTOM, _TOP))
        at = Rectangle(left - _MARGIN, top - _MARGIN, right - left + 2 * _MARGIN, bottom - top + 2 * _MARGIN)
        boxes.append(Box(at, keys[detection.track], detection))
    return Panel(view, picture, _draw_axes(view, centre_hz, enlarged), boxes, _tags(boxes))


@lru_cache(maxsize=8)  # the recordings of a folder often have the same axes
def _draw_axes(view: View, centre_hz: float | None, enlarged: View | None) -> str:
    band_hz = np.add((view.low_hz, view.high_hz), centre_hz or 0)
    time_unit, unit_s = _unit(view.end_s, _SECONDS)
    frequency_unit, unit_hz = _unit(np.abs(band_hz).max(), _HERTZ)
    with plotting(_SIZE, astuple(Panel.frame)) as axes:
        axes.set(xlim=(view.start_s / unit_s, view.end_s / unit_s), ylim=band_hz / unit_hz)
        axes.set_xlabel(f"Time ({time_unit})")
        axes.set_ylabel(f"{'Offset' if centre_hz is None else 'Frequency'} ({frequency_unit})")
        axes.locator_params(steps=[1, 2, 5, 10])
        # Fixed places keep the titles inside the figure, whatever the ticks' width.
        axes.xaxis.set_label_coords(0.5, -0.08)
        axes.yaxis.set_label_coords(-0.061, 0.5)
        if enlarged:
            times = np.repeat((enlarged.start_s, enlarged.end_s), 2) / unit_s
            axes.plot(times, (1, 1.018, 1.018, 1), "k", transform=axes.get_xaxis_transform(), clip_on=False)
        return to_svg(axes)


def _unit(value: float, units: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and size of the largest unit that the value reaches, or else of the smallest."""
    return next((each for each in units.items() if value >= each[1]), list(units.items())[-1])


def _tags(boxes: Sequence[Box]) -> list[Tag]:
    """Return labels for a few boxes of each emitter, where they touch no other label and no other outline."""
    frame = Panel.frame
    tags: list[Tag] = []
    placed: Counter[Key] = Counter()
    for box in boxes:
        if placed[box.key] == _TAGS_EACH:
            continue
        name = box.key.name
        text = name if len(name) <= _TAG_CHARACTERS else f"{name[: _TAG_CHARACTERS - 1]}…"
        for spot in _spots(box.at, _text_width(text) + 8):
            # Inside another box a label would seem to name that one, unless it is a mere backdrop.
            others = (
                other.at
                for other in boxes
                if other is not box and not (other.at.width > frame.width / 3 and other.at.holds(spot))
            )
            if frame.holds(spot) and not any(map(spot.meets, (*(tag.at for tag in tags), *others))):
                tags.append(Tag(spot, text, box.key.style))
                placed[box.key] += 1
                break
    return tags


def _spots(box: Rectangle, width: float) -> list[Rectangle]:
    """Return the places to try for a label: above the box, below it, and just inside a large one."""
    heights = [box.y - _TAG_HEIGHT, box.y + box.height]
    if box.width > width and box.height > 2 * _TAG_HEIGHT:
        heights.append(max(box.y, _TOP))
    lefts = (max(box.x, _LEFT), min(box.x + box.width, _RIGHT) - width)
    return [Rectangle(x, y, width, _TAG_HEIGHT) for y in heights for x in lefts]


def _text_width(text: str) -> float:
    """Return the width in pixels of this text in the labels' 11-pixel monospaced font."""
    return sum(11.5 if unicodedata.east_asian_width(character) in "WF" else 6.7 for character in text)
