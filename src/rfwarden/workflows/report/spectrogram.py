"""A report's spectrogram: a picture of fixed size from a stream of any length, with a box on each burst.

The template sets the axes' numbers and the emitters' tags as text around and over the picture, so that they keep their
size on a narrow screen, and the browser sets users' labels in any script.
"""

import base64
import io
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.recordings import Recording
from rfwarden.scan.pipeline import Detection, Stream
from rfwarden.workflows.report.page import FrequencyUnit

_COLUMNS = 1000
_ROWS = 256
# A maximum over single frames would lift the noise above weak bursts.
_AVERAGED_FRAMES = 8
# A long, fast recording is sampled in time, so that its picture costs less than its scan. Longer bursts than this show.
_LONGEST_SKIP_S = 250e-6
_FEWEST_GROUPS = 16  # of a column, if any are skipped
_CONTRAST_DB = (15, 50)
# The picture's least size in pixels, on each side of the style sheet's breakpoint.
_WIDE, _NARROW = (980, 340), (290, 300)
_MARGIN = 1.5  # pixels around a burst, so that the outline does not hide it
_TAG_HEIGHT = 17
_TAG_CHARACTERS = 28
MOST_TAGGED = 30
_TRIED_BOXES = 25  # of an emitter, for its tag
_MOST_TICKS = 6
_HAIR = 1e-9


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
        """Return a grey JPEG as a data URL."""
        file = io.BytesIO()
        Image.fromarray(self.shades()).save(file, "jpeg", quality=70)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    def png(self, size: tuple[int, int]) -> bytes:
        """Return a PNG in colour, of this width and height."""
        image = Image.fromarray(self.shades()).resize(size, Image.Resampling.BOX).point(lambda shade: shade // 8)
        image.putpalette(colormaps["magma"](np.linspace(0, 1, 32), bytes=True)[:, :3].tobytes())
        file = io.BytesIO()
        image.save(file, "png")
        return file.getvalue()

    def shades(self) -> NDArray[np.uint8]:
        """Return the levels as (rows, columns) shades of grey, in which the noise is nearly black."""
        levels, is_lit = self.levels_db(), self._power.any(axis=1)
        lit = levels[:, is_lit] if is_lit.any() else levels  # gaps say nothing of the noise
        top = float(np.quantile(lit, 0.9995))
        floor = float(np.quantile(np.median(lit, axis=1), 0.25))
        # A recording with no noise has no floor to speak of.
        floor = max(floor, top - 2 * _CONTRAST_DB[1])
        span = float(np.clip(top - floor, *_CONTRAST_DB))
        return np.interp(levels, (floor - 0.08 * span, floor + 1.15 * span), (0, 255)).astype(np.uint8)


def whole_view(recording: Recording) -> View:
    stream = Stream.of(recording)
    half_hz = stream.sample_rate_hz / 2
    return View(0.0, recording.span_s, stream.offset_hz - half_hz, stream.offset_hz + half_hz)


def draw_views(recording: Recording, views: Iterable[View]) -> dict[View, Spectrogram]:
    """Return the spectrogram of each view, from one pass over the recording."""
    stream = Stream.of(recording)
    spectrograms = {view: Spectrogram(view, stream.sample_rate_hz, stream.offset_hz) for view in views}
    for start_s, blocks in stream.runs():
        for spectrogram in spectrograms.values():
            spectrogram.skip_to(recording.time_at(round(start_s * recording.sample_rate_hz)))
        for block in blocks:
            for spectrogram in spectrograms.values():
                spectrogram.feed(block)
    return spectrograms


@dataclass(frozen=True)
class Key:
    """An emitter's name and colour in the legend."""

    name: str
    style: str
    """Classes of the style sheet."""
    tracks: tuple[int, ...] = ()
    """Their numbers, as the JSON gives them."""


@dataclass(frozen=True)
class Rectangle:
    """A rectangle in shares of the picture, from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    def meets(self, other: "Rectangle") -> bool:
        across, down = other.x - self.x, other.y - self.y
        is_across = _HAIR - other.width < across < self.width - _HAIR
        return is_across and _HAIR - other.height < down < self.height - _HAIR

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
    """A track's number, and perhaps its name, beside one of its boxes."""

    at: Rectangle
    text: str
    style: str


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[tuple[float, str]]
    """Each one's share of the way from the low end, and its number."""


@dataclass(frozen=True)
class Panel:
    """All that the template needs to show one view."""

    view: View
    picture: str
    time: Axis
    frequency: Axis
    boxes: list[Box]
    tags: list[Tag]
    small_tags: list[Tag]
    """For a narrow screen, with the numbers alone."""
    bracket: tuple[float, float] | None
    """The start and the length of an enlarged view's time, as shares of this one's."""


def lay_out(
    view: View,
    picture: str,
    centre_hz: float | None,
    detections: Sequence[Detection],
    keys: Mapping[int | None, Key],
    unit: FrequencyUnit,
    enlarged: View | None = None,
) -> Panel:
    """Return the panel of a view. `keys` is by track, and earlier detections are the first to get a tag.

    Without `centre_hz`, the frequency axis shows offsets.
    """
    boxes, times_s, (across, down) = [], (view.start_s, view.end_s), np.divide(_MARGIN, _WIDE)
    for detection in detections:
        burst = detection.burst
        left, right = np.interp((burst.start_s, burst.end_s), times_s, (0, 1))
        top, bottom = np.interp((burst.high_hz, burst.low_hz), (view.low_hz, view.high_hz), (1, 0))
        at = Rectangle(left - across, top - down, right - left + 2 * across, bottom - top + 2 * down)
        boxes.append(Box(at, keys[detection.track], detection))
    time_unit, unit_s = ("s", 1.0) if view.end_s >= 1 else ("ms", 1e-3) if view.end_s >= 1e-3 else ("µs", 1e-6)
    time = _axis(f"Time ({time_unit})", view.start_s / unit_s, view.end_s / unit_s)
    band = np.add((view.low_hz, view.high_hz), centre_hz or 0) / unit.size_hz
    frequency = _axis(f"{'Offset' if centre_hz is None else 'Frequency'} ({unit.name})", *band)
    ends = np.interp((enlarged.start_s, enlarged.end_s), times_s, (0, 1)) if enlarged else None
    bracket = None if ends is None else (ends[0], ends[1] - ends[0])
    return Panel(view, picture, time, frequency, boxes, _tags(boxes, _WIDE), _tags(boxes, _NARROW), bracket)


def _axis(title: str, low: float, high: float) -> Axis:
    values = np.array(MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10]).tick_values(low, high))
    decimals = max(-math.floor(math.log10(values[1] - values[0]) + 1e-6), 0)
    shares = (values - low) / (high - low)
    ticks = [(share, f"{value:z.{decimals}f}") for share, value in zip(shares, values, strict=True)]
    return Axis(title, [(share, text) for share, text in ticks if -_HAIR < share < 1 + _HAIR])


def _tags(boxes: Sequence[Box], size: tuple[int, int]) -> list[Tag]:
    """Return a tag for each emitter, and one for each of its further tracks that has room, in a picture of this size.

    A tag never covers another. It covers an outline only if its emitter would otherwise have none.
    """
    by_track = defaultdict[int | None, list[Box]](list)
    for box in boxes:
        by_track[box.detection.track].append(box)
    firsts = {own[0].key: own for own in reversed(by_track.values())}
    tags: list[Tag] = []
    for own in list(reversed(firsts.values()))[:MOST_TAGGED]:
        text = _tag_text(own[0], size)
        spots = [spot for box in own[:_TRIED_BOXES] for spot in _spots(box.at, text, size)]
        clear = (spot for spot in spots if _is_clear(spot, boxes))
        rows = range(1, size[1] // _TAG_HEIGHT)
        moved = (replace(spots[0], y=spots[0].y + way * row * spots[0].height) for row in rows for way in (1, -1))
        if spot := _first_free(chain(clear, spots, moved), tags):
            tags.append(Tag(spot, text, own[0].key.style))
    for own in [each for each in by_track.values() if each is not firsts[each[0].key]][:MOST_TAGGED]:
        text = f"#{own[0].detection.track}"
        if spot := _first_free((spot for spot in _spots(own[0].at, text, size) if _is_clear(spot, boxes)), tags):
            tags.append(Tag(spot, text, own[0].key.style))
    return tags


def _tag_text(box: Box, size: tuple[int, int]) -> str:
    text = f"#{box.detection.track}" + f" {box.key.name}" * (size == _WIDE)
    return text if len(text) <= _TAG_CHARACTERS else f"{text[: _TAG_CHARACTERS - 1]}…"


def _spots(box: Rectangle, text: str, size: tuple[int, int]) -> list[Rectangle]:
    """Return the places to try for a tag: above the box, below it, and just inside it."""
    width, height = (_text_width(text) + 8) / size[0], _TAG_HEIGHT / size[1]
    lefts = (min(max(x, 0), 1 - width) for x in (box.x, box.x + box.width - width))
    tops = [y for y in (box.y - height, box.y + box.height) if 0 <= y <= 1 - height]
    return [Rectangle(x, y, width, height) for x in lefts for y in (*tops, min(max(box.y, 0), 1 - height))]


def _is_clear(spot: Rectangle, boxes: Sequence[Box]) -> bool:
    """Say whether a spot touches no outline. Inside a box a tag would seem to name it, unless that is a backdrop."""
    return not any(spot.meets(box.at) and not (box.at.width > 1 / 3 and box.at.holds(spot)) for box in boxes)


def _first_free(spots: Iterable[Rectangle], tags: Sequence[Tag]) -> Rectangle | None:
    inside = (spot for spot in spots if 0 <= spot.y <= 1 - spot.height)
    return next((spot for spot in inside if not any(spot.meets(tag.at) for tag in tags)), None)


def _text_width(text: str) -> float:
    """Return the width in pixels of this text in the tags' 12-pixel monospaced font."""
    return sum(12.5 if unicodedata.east_asian_width(character) in "WF" else 7.3 for character in text)
